"""RandAugment (Cubuk et al., 2020) over the nine operations."""

import torch
from torch import Tensor

from metamix_zoo.augment.base import Augmentation, Batch
from metamix_zoo.augment.operations import COUNT, TOP_LEVEL, apply_in_turn
from metamix_zoo.models.network import Network
from metamix_zoo.randomness import Random
from metamix_zoo.recipe.registry import register_augmentation
from metamix_zoo.recipe.schema import setting


@register_augmentation("ra")
class RandAugment(Augmentation):
    class Settings:
        operations: int = setting(2, ge=1, le=10)
        magnitude: float = setting(14.0, ge=0, le=30)

    def transform(self, network: Network, batch: Batch, random: Random) -> Tensor:
        choice, direction = random.uniform(2, self.settings.operations, len(batch.images))
        level = TOP_LEVEL * self.settings.magnitude / 30
        levels = torch.where(direction < 0.5, -level, level)
        return apply_in_turn(batch.images, (choice * COUNT).long(), levels) / 255
