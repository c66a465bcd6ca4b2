"""Adversarial training with projected gradient descent (Madry et al., 2018)."""

import torch
from torch import Tensor
from torch.nn import functional as F

from metamix_zoo.augment.base import Augmentation, Batch, score_versions
from metamix_zoo.models.resnet import ResNet18
from metamix_zoo.randomness import Random


class AdversarialTraining(Augmentation):
    def __init__(self, network: ResNet18, radius: float, step_size: float, steps: int) -> None:
        super().__init__(network)
        self.radius, self.step_size, self.steps = radius / 255, step_size / 255, steps

    def transform(self, network: ResNet18, batch: Batch, random: Random) -> Tensor:
        clean = batch.images / 255
        lowest, highest = (clean - self.radius).clamp(min=0), (clean + self.radius).clamp(max=1)
        start = self.radius * (2 * random.uniform(*clean.shape) - 1)
        attacked = (clean + start).clamp(lowest, highest)
        for _ in range(self.steps):
            attacked.requires_grad_()
            loss = F.cross_entropy(score_versions(network, batch, attacked[None])[0], batch.labels)
            (gradient,) = torch.autograd.grad(loss, attacked)
            attacked = (attacked.detach() + self.step_size * gradient.sign()).clamp(lowest, highest)
        return attacked
