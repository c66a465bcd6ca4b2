"""What users get back: a timm network, with its class names, tasks and recipe."""

from functools import cached_property
from pathlib import Path
from typing import Any, Self

import torch
from torch import Tensor, nn

from metamix_zoo.data.tasks import TaskMap
from metamix_zoo.documents import Config, Header
from metamix_zoo.errors import ZooError
from metamix_zoo.files import Document
from metamix_zoo.models.architecture import Architecture
from metamix_zoo.models.classifier import Classifier
from metamix_zoo.recipe import registry
from metamix_zoo.recipe.schema import Recipe
from metamix_zoo.zoo.index import IndexEntry

_KEEP_THE_WEIGHTS_MEANING = {"drop_rate", "drop_path_rate", "drop_block_rate", "output_stride"}


class ZooModel(Classifier):
    """Takes N x 3 x H x W floats in [0, 1] and returns Class-IL logits."""

    config: Config
    header: Header  # of the weights file, which is in `folder`
    folder: Path | None
    parts: dict[str, dict[str, Tensor]]  # what the augmentation published, as state dicts
    pretrained_cfg: Document

    @classmethod
    def from_config(cls, config: Config, **options: Any) -> Self:
        """With random weights. `options` are timm's."""
        for key in options:
            if key not in _KEEP_THE_WEIGHTS_MEANING and not key.endswith("drop_rate"):
                raise ZooError(f"metamix-zoo models do not support {key}={options[key]!r}")
        model = cls.build(Architecture(**config["model_args"]), config["num_classes"], **options)
        model.config, model.header, model.folder, model.parts = config, {}, None, {}
        architecture, _, tag = model.name.partition(".")
        layers = {key: model.pretrained_cfg.get(key) for key in ("first_conv", "classifier")}
        names = {"architecture": architecture, "tag": tag}
        vars(model)["default_cfg"] = model.pretrained_cfg = layers | timm_config(config) | names
        model.class_names = config["label_names"]
        return model

    @property
    def architecture(self) -> Architecture:
        return Architecture(**self.config["model_args"])

    @property
    def recipe(self) -> Recipe:
        return Recipe.from_document(self.config["recipe"])

    @property
    def name(self) -> str:
        return self.recipe.name

    @property
    def class_names(self) -> list[str]:
        """They are kept on the head, so a new head has none."""
        return getattr(self.classifier_layer, "class_names", [])

    @class_names.setter
    def class_names(self, names: list[str]) -> None:
        self.classifier_layer.class_names = self.pretrained_cfg["label_names"] = names

    @property
    def tasks(self) -> TaskMap:
        """The class ids of each task met so far."""
        seen = self.seen.tolist()
        return [task for task in self.config["tasks"] if self.has_own_head and seen[task[0]]]

    @cached_property
    def mixer(self) -> nn.Module | None:
        """The LSTM of `metamix` or `hardmix`. It plays no part in prediction."""
        settings = self.recipe.augmentation
        if "mixer" not in self.parts or not registry.is_ours("augmentation", settings["name"]):
            return None
        with torch.random.fork_rng(devices=[]):
            mixer = registry.build("augmentation", settings, self).mixer
        mixer.load_state_dict(self.parts["mixer"])
        return mixer.eval()

    def task_classes(self, task: int) -> list[int]:
        tasks = self.tasks
        if not tasks:
            raise ZooError("this model has a new head, and so no tasks")
        if not 0 <= task < len(tasks):
            raise ZooError(f"there is no task {task}; this model has tasks 0 to {len(tasks) - 1}")
        return tasks[task]

    def task_logits(self, images: Tensor, task: int) -> Tensor:
        """Task-IL logits: minus infinity outside the classes of `tasks[task]`."""
        outside = torch.ones_like(self.seen)
        outside[self.task_classes(task)] = False
        return self(images).masked_fill(outside, -torch.inf)

    def reset_classifier(self, num_classes: int, *arguments: Any, **options: Any) -> None:
        super().reset_classifier(num_classes, *arguments, **options)
        self.class_names = []

    def change_head(self, num_classes: int, global_pool: str | None) -> None:
        """As in timm's `create_model`, the trained classifier stays if it still fits."""
        head, seen = self.classifier_layer, self.seen
        (place,) = (name for name, module in self.named_modules() if module is head)
        self.reset_classifier(num_classes, *([] if global_pool is None else [global_pool]))
        if num_classes and self.classifier_layer.weight.shape == head.weight.shape:
            self.set_submodule(place, head)
            self.seen, self.class_names = seen, head.class_names


def timm_config(stored: Config | IndexEntry) -> Document:
    """The `pretrained_cfg` of a config or of an entry of the index."""
    items = stored["pretrained_cfg"].items()
    return {key: tuple(value) if isinstance(value, list) else value for key, value in items}
