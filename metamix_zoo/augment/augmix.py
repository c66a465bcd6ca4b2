"""AugMix (Hendrycks et al., 2020)."""

import torch
from torch import Tensor

from metamix_zoo.augment.base import Augmentation, Batch, Outcome, score_with_unlabelled
from metamix_zoo.augment.mixing import CHAINS, VIEWS, jensen_shannon, mix, view_chains
from metamix_zoo.models.resnet import ResNet18
from metamix_zoo.randomness import Random


class AugMix(Augmentation):
    def __init__(self, network: ResNet18, js_weight: float) -> None:
        super().__init__(network)
        self.js_weight = js_weight

    def forward(self, network: ResNet18, batch: Batch, random: Random) -> Outcome:
        versions = torch.cat([batch.images[None] / 255, augmix_views(batch.images, random)])
        logits, unlabelled_logits = score_with_unlabelled(network, batch, versions)
        return Outcome(logits[0], unlabelled_logits, self.js_weight * jensen_shannon(logits))


def augmix_views(images: Tensor, random: Random) -> Tensor:
    """VIEWS x N views, each with its own w from Dirichlet(1) and m from Beta(1, 1)."""
    draws = random.uniform(CHAINS + 1, VIEWS, len(images))
    exponentials = -draws[1:].log()
    return mix(images, view_chains(images, random), exponentials / exponentials.sum(0), draws[0])
