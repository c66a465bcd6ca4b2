"""One training step of any recipe, as a module whose state_dict is the whole state of a run."""

import importlib
import inspect
from collections.abc import Callable
from typing import Any, TypeVar

import torch
from torch import Tensor, nn

from metamix_zoo.augment.base import Augmentation, Batch, Outcome
from metamix_zoo.files import Document
from metamix_zoo.learners.base import Learner
from metamix_zoo.models.pretrained import new_network
from metamix_zoo.models.resnet import ResNet18
from metamix_zoo.randomness import Random
from metamix_zoo.recipe.schema import Recipe

Part = TypeVar("Part")


class TrainingStep(nn.Module):
    key: Tensor
    count: Tensor
    log_totals: Tensor

    def __init__(self, recipe: Recipe, network: ResNet18) -> None:
        super().__init__()
        self.learner = _build(Learner, recipe.learner, network, recipe.train)
        self.augmentation = _build(Augmentation, recipe.augmentation, network)
        self.logged_names = ("loss", *self.augmentation.logged_names)
        self.register_buffer("key", Random.from_seed(recipe.train.seed).fork("steps").key)
        self.register_buffer("count", torch.tensor(0))
        self.register_buffer("log_totals", torch.zeros(len(self.logged_names)))

    def forward(self, images: Tensor, labels: Tensor) -> None:
        random = Random(self.key).fork(self.count)

        def augment(batch: Batch) -> Outcome:
            return self.augmentation(self.learner.network, batch, random.fork("augment"))

        loss, outcome = self.learner.step(images, labels, augment, random)
        if outcome.after_update is not None:
            outcome.after_update()
        logged = [] if outcome.logged is None else [outcome.logged]
        self.log_totals.add_(torch.cat([loss.detach()[None], *logged]))
        self.count.add_(1)

    def place(self, device: torch.device, precision: torch.dtype) -> "TrainingStep":
        for module in self.modules():
            if isinstance(module, ResNet18):
                module.precision = precision
        return self.to(device)


def new_step(
    recipe: Recipe, num_classes: int, prepare: Callable[[ResNet18], object] | None = None
) -> TrainingStep:
    """Seeded, on the CPU, and with no class met. `prepare` may load weights into the network."""
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(recipe.train.seed)
        network = new_network(recipe, num_classes)
        network.seen.fill_(False)
        if prepare is not None:
            prepare(network)
        return TrainingStep(recipe, network)


def _build(base: type[Part], settings: Document, *arguments: Any) -> Part:
    """The subclass of `base` in the file beside it that the settings name."""
    module = importlib.import_module(f"{base.__module__.rpartition('.')[0]}.{settings['name']}")
    (defined,) = (
        member
        for _, member in inspect.getmembers(module, inspect.isclass)
        if issubclass(member, base) and member.__module__ == module.__name__
    )
    return defined(*arguments, **{key: value for key, value in settings.items() if key != "name"})
