"""One training step of any recipe, as a module whose state_dict is the whole state of a run."""

from collections.abc import Callable
from dataclasses import replace

import torch
from torch import Tensor, nn

from metamix_zoo.augment.base import Augmentation, Batch, Outcome
from metamix_zoo.errors import ZooError
from metamix_zoo.learners.base import Learner
from metamix_zoo.models.architecture import Architecture
from metamix_zoo.models.network import Network
from metamix_zoo.randomness import Random
from metamix_zoo.recipe import registry
from metamix_zoo.recipe.schema import Recipe
from metamix_zoo.zoo.backbones import resnet18_of


class TrainingStep(nn.Module):
    key: Tensor
    count: Tensor
    log_totals: Tensor

    def __init__(self, recipe: Recipe, network: Network) -> None:
        super().__init__()
        self.learner: Learner = registry.build("learner", recipe.learner, network, recipe.train)
        self.augmentation: Augmentation = registry.build(
            "augmentation", recipe.augmentation, network
        )
        self.learner.optimizer.adopt(self.learner)
        self.capturable = self.learner.capturable and self.augmentation.capturable
        self.logged_names = ("loss", *self.augmentation.logged_names)
        self.register_buffer("key", Random.from_seed(recipe.train.seed).fork("steps").key)
        self.register_buffer("count", torch.tensor(0))
        self.register_buffer("log_totals", torch.zeros(len(self.logged_names)))

    def begin_task(self, classes: list[int]) -> None:
        for network in (self.learner.network, self.learner.model):
            network.seen[classes] = True
        self.learner.begin_task(classes)

    def forward(self, images: Tensor, labels: Tensor) -> None:
        random = Random(self.key).fork(self.count)

        outcomes: list[Outcome] = []

        def augment(batch: Batch) -> Outcome:
            batch = replace(batch, stream_size=min(len(labels), len(batch.labels)))
            own = random.fork(f"augment {len(outcomes)}" if outcomes else "augment")
            outcomes.append(self.augmentation(self.learner.network, batch, own))
            return outcomes[-1]

        loss = self.learner.step(images, labels, augment, random)
        if not isinstance(loss, Tensor) or loss.dim():
            raise ZooError(f"{type(self.learner).__name__}.step must return its loss, one number")
        self.log_totals[0].add_(loss.detach())
        for outcome in outcomes:
            if outcome.after_update is not None:
                outcome.after_update()
            if outcome.logged is not None:
                self.log_totals[1:].add_(outcome.logged.detach() / len(outcomes))
        self.count.add_(1)

    def place(self, device: torch.device, precision: torch.dtype) -> "TrainingStep":
        for module in self.modules():
            if isinstance(module, Network):
                module.precision = precision
        return self.to(device)

    def published_parts(self) -> dict[str, dict[str, Tensor]]:
        part = self.augmentation
        return {name: part.get_submodule(name).state_dict() for name in part.published}


def new_step(
    recipe: Recipe,
    num_classes: int,
    architecture: Architecture | None = None,
    prepare: Callable[[Network], object] | None = None,
) -> TrainingStep:
    """Seeded, on the CPU, and with no class met. `prepare` may load weights into the network."""
    architecture, frozen = architecture or resnet18_of(recipe), recipe.model.freezes_statistics
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(recipe.train.seed)
        network = Network.for_training(architecture, num_classes, freeze_statistics=frozen)
        network.seen.fill_(False)
        if prepare is not None:
            prepare(network)
        return TrainingStep(recipe, network)
