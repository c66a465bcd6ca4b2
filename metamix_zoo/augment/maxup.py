"""MaxUp (Gong et al., 2021): train on the augmented copy with the highest loss."""

import torch
from torch import Tensor

from metamix_zoo.augment.base import Augmentation, Batch, score_versions
from metamix_zoo.augment.operations import random_chains
from metamix_zoo.models.network import Network
from metamix_zoo.randomness import Random
from metamix_zoo.recipe.registry import register_augmentation
from metamix_zoo.recipe.schema import setting


@register_augmentation("maxup")
class MaxUp(Augmentation):
    class Settings:
        copies: int = setting(4, ge=1, le=16)

    def transform(self, network: Network, batch: Batch, random: Random) -> Tensor:
        copies = random_chains(batch.images, self.settings.copies, random) / 255
        each = torch.arange(len(batch.labels), device=copies.device)
        with torch.no_grad():
            losses = -score_versions(network, batch, copies).log_softmax(2)[:, each, batch.labels]
        return copies[losses.argmax(0), each]
