"""RandAugment (Cubuk et al., 2020) over the nine operations."""

import torch
from torch import Tensor

from metamix_zoo.augment.base import Augmentation, Batch
from metamix_zoo.augment.operations import COUNT, TOP_LEVEL, apply_in_turn
from metamix_zoo.models.resnet import ResNet18
from metamix_zoo.randomness import Random


class RandAugment(Augmentation):
    def __init__(self, network: ResNet18, operations: int, magnitude: float) -> None:
        super().__init__(network)
        self.operations, self.level = operations, TOP_LEVEL * magnitude / 30

    def transform(self, network: ResNet18, batch: Batch, random: Random) -> Tensor:
        choice, direction = random.uniform(2, self.operations, len(batch.images))
        levels = torch.where(direction < 0.5, -self.level, self.level)
        return apply_in_turn(batch.images, (choice * COUNT).long(), levels) / 255
