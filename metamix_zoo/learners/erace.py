"""ER-ACE: experience replay with an asymmetric cross-entropy (Caccia et al., 2022)."""

import torch
from torch import Tensor
from torch.nn import functional as F

from metamix_zoo.augment.base import Batch
from metamix_zoo.learners.base import Augment, Learner
from metamix_zoo.randomness import Random
from metamix_zoo.recipe.registry import register_learner


@register_learner("erace")
class AsymmetricExperienceReplay(Learner):
    class Settings:
        buffer_size: int = 500

    def step(self, images: Tensor, labels: Tensor, augment: Augment, random: Random) -> Tensor:
        """The stream competes among the classes in its batch, the draw among all that were met."""
        drawn, drawn_labels, _ = self.replay(images, labels, random)
        met = self.network.seen
        present = (labels[:, None] == torch.arange(len(met), device=met.device)).any(0)
        batch = Batch(
            torch.cat([self.crop(images, random), drawn]),
            torch.cat([labels, drawn_labels]),
            groups=(len(labels), len(labels)),
            candidates=torch.stack([present, met]).repeat_interleave(len(labels), 0),
        )
        outcome = augment(batch)
        losses = F.cross_entropy(batch.narrow(outcome.logits), batch.labels, reduction="none")
        stream_loss, drawn_loss = (half.mean() for half in losses.chunk(2))
        loss = stream_loss + (self.buffer.offered > 0) * drawn_loss + outcome.penalty
        self.optimizer.descend(self.network, loss)
        self.buffer.offer(random, images=images, labels=labels)
        return loss
