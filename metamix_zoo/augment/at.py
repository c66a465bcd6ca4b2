"""Adversarial training with projected gradient descent (Madry et al., 2018)."""

import torch
from torch import Tensor
from torch.nn import functional as F

from metamix_zoo.augment.base import Augmentation, Batch, score_versions
from metamix_zoo.models.network import Network
from metamix_zoo.randomness import Random
from metamix_zoo.recipe.registry import register_augmentation
from metamix_zoo.recipe.schema import setting


@register_augmentation("at")
class AdversarialTraining(Augmentation):
    class Settings:
        radius: float = setting(8.0, ge=0, le=255)  # in levels out of 255, like the step size
        step_size: float = setting(2.0, ge=0, le=255)
        steps: int = setting(7, ge=1, le=100)

    def transform(self, network: Network, batch: Batch, random: Random) -> Tensor:
        radius, step_size = self.settings.radius / 255, self.settings.step_size / 255
        clean = batch.images / 255
        lowest, highest = (clean - radius).clamp(min=0), (clean + radius).clamp(max=1)
        start = radius * (2 * random.uniform(*clean.shape) - 1)
        attacked = (clean + start).clamp(lowest, highest)
        for _ in range(self.settings.steps):
            attacked.requires_grad_()
            loss = F.cross_entropy(score_versions(network, batch, attacked[None])[0], batch.labels)
            (gradient,) = torch.autograd.grad(loss, attacked)
            attacked = (attacked.detach() + step_size * gradient.sign()).clamp(lowest, highest)
        return attacked
