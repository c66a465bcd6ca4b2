"""MaxUp (Gong et al., 2021): train on the augmented copy with the highest loss."""

import torch
from torch import Tensor

from metamix_zoo.augment.base import Augmentation, Batch, score_versions
from metamix_zoo.augment.operations import random_chains
from metamix_zoo.models.resnet import ResNet18
from metamix_zoo.randomness import Random


class MaxUp(Augmentation):
    def __init__(self, network: ResNet18, copies: int) -> None:
        super().__init__(network)
        self.copies = copies

    def transform(self, network: ResNet18, batch: Batch, random: Random) -> Tensor:
        copies = random_chains(batch.images, self.copies, random) / 255
        each = torch.arange(len(batch.labels), device=copies.device)
        with torch.no_grad():
            losses = -score_versions(network, batch, copies).log_softmax(2)[:, each, batch.labels]
        return copies[losses.argmax(0), each]
