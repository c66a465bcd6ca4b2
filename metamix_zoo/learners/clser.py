"""CLS-ER (Arani et al., 2022)."""

import copy

import torch
from torch import Tensor
from torch.nn import functional as F

from metamix_zoo.augment.base import Batch, Outcome
from metamix_zoo.data.split import Selection
from metamix_zoo.learners.base import Augment, Learner
from metamix_zoo.models.resnet import ResNet18
from metamix_zoo.randomness import Random
from metamix_zoo.recipe.schema import TrainSettings


class ComplementaryLearningSystem(Learner):
    updates: Tensor

    def __init__(
        self,
        network: ResNet18,
        settings: TrainSettings,
        buffer_size: int,
        consistency: float,
        decay: float,
        stable_rate: float,
        plastic_rate: float,
    ) -> None:
        super().__init__(network, settings, buffer_size)
        self.consistency, self.decay = consistency, decay
        self.stable_rate, self.plastic_rate = stable_rate, plastic_rate
        self.stable = copy.deepcopy(network).requires_grad_(False)
        self.plastic = copy.deepcopy(network).requires_grad_(False)
        self.register_buffer("updates", torch.tensor(0))

    @property
    def model(self) -> ResNet18:
        return self.stable

    def step(
        self, images: Tensor, labels: Tensor, augment: Augment, random: Random
    ) -> tuple[Tensor, Outcome]:
        stream = self.crop(images, random.fork("stream"))
        drawn, drawn_labels, _ = self.replay(images, labels, random.fork("labelled draw"))
        targets = self._targets(drawn, drawn_labels)
        all_labels = torch.cat([labels, drawn_labels])
        outcome = augment(Batch(torch.cat([stream, drawn]), all_labels, (len(all_labels),), drawn))
        replay_loss = self.consistency * F.mse_loss(outcome.unlabelled_logits, targets)
        loss = F.cross_entropy(outcome.logits, all_labels) + outcome.penalty
        loss = loss + (self.buffer.offered > 0) * replay_loss
        self.optimizer.descend(self.network, loss)
        self.buffer.offer(random.fork("offer"), images=images, labels=labels)
        self._average(random.fork("average"))
        return loss, outcome

    def rebuild(self, images: Selection, offered: int, random: Random) -> None:
        super().rebuild(images, offered, random)
        self.updates.fill_(offered)  # long past the warm-up of the averages

    def _targets(self, images: Tensor, labels: Tensor) -> Tensor:
        """For each image, the logits of the averaged network that is surer of its label."""
        _, stable = self.stable.run_groups(images / 255, (len(images),))
        _, plastic = self.plastic.run_groups(images / 255, (len(images),))
        lead = (stable.softmax(1) - plastic.softmax(1)).gather(1, labels[:, None])
        return torch.where(lead > 0, stable, plastic)

    @torch.no_grad()
    def _average(self, random: Random) -> None:
        self.updates.add_(1)
        share = (1 / (self.updates + 1)).clamp(min=1 - self.decay)
        for average, rate in ((self.stable, self.stable_rate), (self.plastic, self.plastic_rate)):
            weight = share * (random.uniform() < rate)
            for own, working in zip(average.parameters(), self.network.parameters(), strict=True):
                own.lerp_(working, weight)
