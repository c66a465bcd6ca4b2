"""AugMix (Hendrycks et al., 2020)."""

import torch
from torch import Tensor

from metamix_zoo.augment.base import Augmentation, Batch, Outcome, score_with_unlabelled
from metamix_zoo.augment.mixing import jensen_shannon, mix, random_weights, view_chains
from metamix_zoo.models.network import Network
from metamix_zoo.randomness import Random
from metamix_zoo.recipe.registry import register_augmentation
from metamix_zoo.recipe.schema import setting


@register_augmentation("augmix")
class AugMix(Augmentation):
    class Settings:
        js_weight: float = setting(12.0, ge=0)

    def forward(self, network: Network, batch: Batch, random: Random) -> Outcome:
        versions = torch.cat([batch.images[None] / 255, augmix_views(batch.images, random)])
        logits, unlabelled_logits = score_with_unlabelled(network, batch, versions)
        penalty = self.settings.js_weight * jensen_shannon(batch.narrow(logits))
        return Outcome(logits[0], unlabelled_logits, penalty)


def augmix_views(images: Tensor, random: Random) -> Tensor:
    """VIEWS x N views, each with its own w and m."""
    w, m = random_weights(len(images), random)
    return mix(images, view_chains(images, random).images, w, m)
