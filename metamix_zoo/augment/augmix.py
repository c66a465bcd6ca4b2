"""AugMix (Hendrycks et al., 2020)."""

import torch
from torch import Tensor

from metamix_zoo.augment.base import Augmentation, Batch, Outcome, score_with_unlabelled
from metamix_zoo.augment.mixing import jensen_shannon, mix, random_weights, view_chains
from metamix_zoo.models.resnet import ResNet18
from metamix_zoo.randomness import Random


class AugMix(Augmentation):
    def __init__(self, network: ResNet18, js_weight: float) -> None:
        super().__init__(network)
        self.js_weight = js_weight

    def forward(self, network: ResNet18, batch: Batch, random: Random) -> Outcome:
        versions = torch.cat([batch.images[None] / 255, augmix_views(batch.images, random)])
        logits, unlabelled_logits = score_with_unlabelled(network, batch, versions)
        penalty = self.js_weight * jensen_shannon(batch.narrow(logits))
        return Outcome(logits[0], unlabelled_logits, penalty)


def augmix_views(images: Tensor, random: Random) -> Tensor:
    """VIEWS x N views, each with its own w and m."""
    w, m = random_weights(len(images), random)
    return mix(images, view_chains(images, random).images, w, m)
