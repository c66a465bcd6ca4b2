"""What is being scored: a zoo model, which knows its data and tasks, or anyone's model."""

import copy
from collections.abc import Sequence
from contextlib import AbstractContextManager
from pathlib import Path
from typing import Any

import torch
from torch import nn

from metamix_zoo.data.datasets import load_dataset
from metamix_zoo.data.split import Dataset, Selection, everything, hold_out
from metamix_zoo.data.tasks import TaskMap, build_task_map
from metamix_zoo.devices import pick_device
from metamix_zoo.errors import ZooError, unknown
from metamix_zoo.evaluation.foreign import Model, PerChannel, as_classifier, home_of, in_eval_mode
from metamix_zoo.evaluation.model_data import scoring_data, training_data
from metamix_zoo.evaluation.scoring import Classifier
from metamix_zoo.files import Document, read_document
from metamix_zoo.models.inference import InferenceNetwork
from metamix_zoo.recipe.compose import load_recipe
from metamix_zoo.zoo.checkpoint import HISTORY, is_as_stored
from metamix_zoo.zoo.model import ZooModel

Tasks = int | Sequence[int] | Sequence[Sequence[int | str]]

_SPLITS = ("auto", "test", "validation")
_PRECISIONS = ("auto", "float32", "bfloat16", "float16")


def _plain(value: Any) -> Any:
    """NumPy and torch values as Python's, at any depth."""
    if hasattr(value, "tolist"):
        return value.tolist()
    return value if isinstance(value, int | str) else [_plain(item) for item in value]


class Subject:
    def __init__(self, model: Model, device: str | torch.device, precision: str) -> None:
        if precision not in _PRECISIONS:
            raise unknown("precision", precision, _PRECISIONS)
        self.zoo = model if isinstance(model, ZooModel) else None
        # A zoo model that has been changed since it was loaded is scored like anyone's.
        self.stored = model if is_as_stored(model) else None
        if self.stored:
            self.device = pick_device(device)
            default = "float16" if self.device.type == "cuda" else "float32"
            self.precision = getattr(torch, default if precision == "auto" else precision)
        else:
            home = home_of(model)
            self.device = home[0] if device == "auto" else pick_device(device)
            self.precision = home[1] if precision == "auto" else getattr(torch, precision)
            if isinstance(model, nn.Module) and home != (self.device, self.precision):
                model = copy.deepcopy(model).to(self.device, self.precision)
        self.model = model

    def load_data(
        self, name: str | None, data_dir: Path | str | None, split: str
    ) -> tuple[Dataset, str, Selection]:
        """The data set, and the name and images of the split to score.

        `auto` is the validation split of a run that held one out, else the test set.
        """
        if split not in _SPLITS:
            raise unknown("split", split, _SPLITS)
        held = self.zoo.recipe.data.validation if self.zoo else 0
        if split == "validation" and not held:
            raise ZooError("this model held no images out; train with --set data.validation=0.1")
        if self.zoo is None:
            if name is None:
                raise ZooError("name the data set to score this model on, such as 'cifar100'")
            dataset = load_dataset(name, data_dir)
        elif name not in (None, learned := self.zoo.recipe.data.name):
            raise ZooError(f"{self.zoo.name} learned {learned}, so it cannot score on {name}")
        elif held and split != "test":
            dataset = training_data(self.zoo, data_dir)
            return dataset, "validation", hold_out(everything(dataset.train), held)[1]
        else:
            dataset = scoring_data(self.zoo, data_dir)
        return dataset, "test", everything(dataset.test)

    def task_map(self, dataset: Dataset, tasks: Tasks | None) -> TaskMap:
        if tasks is None and self.zoo:
            return self.zoo.tasks
        if tasks is None:
            return build_task_map(
                dataset.classes, load_recipe(f"none_der_{dataset.name}").data.tasks
            )
        return build_task_map(dataset.classes, _plain(tasks))

    def classifier(self, tasks: TaskMap, mean: PerChannel, std: PerChannel) -> Classifier:
        if self.zoo and (mean, std) != (0, 1):
            raise ZooError("a zoo model normalises its input itself; leave out mean and std")
        if self.stored:
            return InferenceNetwork(self.stored, self.device, self.precision)
        return as_classifier(self.model, tasks, mean, std)

    def in_eval_mode(self) -> AbstractContextManager[None]:
        return in_eval_mode(self.model)

    def describe(self) -> Document:
        if self.stored is None:
            return {"name": type(self.model).__name__}
        config, header = self.stored.config, self.stored.header
        return {
            "name": self.stored.name,
            **{key: header[key] for key in ("sha256", "steps", "total_steps")},
            "recipe": config["recipe"],
            "trained_on": config["data"],
        }

    def training_summary(self) -> Document | None:
        """What the run measured while it trained, if that is of these very weights."""
        folder = self.stored.folder if self.stored else None
        if self.stored is None or folder is None or not (folder / HISTORY).is_file():
            return None
        history = read_document(folder / HISTORY)
        if history["steps"] != self.stored.header["steps"]:
            return None
        return {key: history[key] for key in ("scored_on", "metrics", "seconds", "hardware")}
