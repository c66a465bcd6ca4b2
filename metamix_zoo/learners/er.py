"""Experience replay with a reservoir (Chaudhry et al., 2019)."""

import torch
from torch import Tensor
from torch.nn import functional as F

from metamix_zoo.augment.base import Batch
from metamix_zoo.learners.base import Augment, Learner
from metamix_zoo.randomness import Random
from metamix_zoo.recipe.registry import register_learner


@register_learner("er")
class ExperienceReplay(Learner):
    class Settings:
        buffer_size: int = 500

    def step(self, images: Tensor, labels: Tensor, augment: Augment, random: Random) -> Tensor:
        drawn, drawn_labels, _ = self.replay(images, labels, random)
        batch = Batch(
            torch.cat([self.crop(images, random), drawn]), torch.cat([labels, drawn_labels])
        )
        outcome = augment(batch)
        loss = F.cross_entropy(outcome.logits, batch.labels) + outcome.penalty
        self.optimizer.descend(self.network, loss)
        self.buffer.offer(random, images=images, labels=labels)
        return loss
