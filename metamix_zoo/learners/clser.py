"""CLS-ER (Arani et al., 2022)."""

import copy

import torch
from torch import Tensor
from torch.nn import functional as F

from metamix_zoo.augment.base import Batch
from metamix_zoo.data.split import Selection
from metamix_zoo.learners.base import Augment, Learner
from metamix_zoo.models.network import Network
from metamix_zoo.randomness import Random
from metamix_zoo.recipe.registry import register_learner
from metamix_zoo.recipe.schema import TrainSettings, setting


@register_learner("clser")
class ComplementaryLearningSystem(Learner):
    class Settings:
        buffer_size: int = 500
        consistency: float = setting(0.15, ge=0)
        decay: float = setting(0.999, ge=0, le=1)
        stable_rate: float = setting(0.1, ge=0, le=1)
        plastic_rate: float = setting(0.9, ge=0, le=1)

    updates: Tensor

    def __init__(self, network: Network, train: TrainSettings, settings: Settings) -> None:
        super().__init__(network, train, settings)
        self.stable = copy.deepcopy(network).requires_grad_(False)
        self.plastic = copy.deepcopy(network).requires_grad_(False)
        self.register_buffer("updates", torch.tensor(0))

    @property
    def model(self) -> Network:
        return self.stable

    def step(self, images: Tensor, labels: Tensor, augment: Augment, random: Random) -> Tensor:
        stream = self.crop(images, random.fork("stream"))
        drawn, drawn_labels, _ = self.replay(images, labels, random.fork("labelled draw"))
        targets = self._targets(drawn, drawn_labels)
        all_labels = torch.cat([labels, drawn_labels])
        outcome = augment(Batch(torch.cat([stream, drawn]), all_labels, unlabelled=drawn))
        replay_loss = self.settings.consistency * F.mse_loss(outcome.unlabelled_logits, targets)
        loss = F.cross_entropy(outcome.logits, all_labels) + outcome.penalty
        loss = loss + (self.buffer.offered > 0) * replay_loss
        self.optimizer.descend(self.network, loss)
        self.buffer.offer(random.fork("offer"), images=images, labels=labels)
        self._average(random.fork("average"))
        return loss

    def rebuild(self, images: Selection, offered: int, random: Random) -> None:
        super().rebuild(images, offered, random)
        self.updates.fill_(offered)  # long past the warm-up of the averages

    def _targets(self, images: Tensor, labels: Tensor) -> Tensor:
        """For each image, the logits of the averaged network that is surer of its label."""
        stable, plastic = self.stable(images / 255), self.plastic(images / 255)
        lead = (stable.softmax(1) - plastic.softmax(1)).gather(1, labels[:, None])
        return torch.where(lead > 0, stable, plastic)

    @torch.no_grad()
    def _average(self, random: Random) -> None:
        self.updates.add_(1)
        share = (1 / (self.updates + 1)).clamp(min=1 - self.settings.decay)
        rates = self.settings.stable_rate, self.settings.plastic_rate
        for average, rate in zip((self.stable, self.plastic), rates, strict=True):
            weight = share * (random.uniform() < rate)
            for own, working in zip(average.parameters(), self.network.parameters(), strict=True):
                own.lerp_(working, weight)
