"""What users get back: the network, with its class names, tasks, recipe and mixer."""

from pathlib import Path

import torch
from torch import Tensor

from metamix_zoo.augment.mixer import Mixer
from metamix_zoo.data.tasks import TaskMap
from metamix_zoo.errors import ZooError
from metamix_zoo.files import Document
from metamix_zoo.models.resnet import ResNet18
from metamix_zoo.recipe.schema import Recipe


class ZooModel(ResNet18):
    """Takes N x 3 x H x W floats in [0, 1] and returns Class-IL logits."""

    mixer: Mixer | None = None

    def __init__(self, config: Document) -> None:
        super().__init__(config["num_classes"], **config["model_args"])
        self.config = config
        self.header: Document = {}  # of the weights file, which is in `folder`
        self.folder: Path | None = None
        self.name: str = config["name"]
        self.class_names: list[str] = config["label_names"]

    @property
    def recipe(self) -> Recipe:
        return Recipe.from_document(self.config["recipe"])

    @property
    def tasks(self) -> TaskMap:
        """The class ids of each task met so far."""
        seen = self.seen.tolist()
        return [task for task in self.config["tasks"] if seen[task[0]]]

    def task_classes(self, task: int) -> list[int]:
        tasks = self.tasks
        if not 0 <= task < len(tasks):
            raise ZooError(f"there is no task {task}; this model has tasks 0 to {len(tasks) - 1}")
        return tasks[task]

    def task_logits(self, images: Tensor, task: int) -> Tensor:
        """Task-IL logits: minus infinity outside the classes of `tasks[task]`."""
        outside = torch.ones_like(self.seen)
        outside[self.task_classes(task)] = False
        return self(images).masked_fill(outside, -torch.inf)

    def attach_mixer(self, mixer: Mixer) -> None:
        # Not as a submodule, so that the state_dict stays a plain ResNet's.
        self.__dict__["mixer"] = mixer
