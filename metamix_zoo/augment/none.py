"""No augmentation beyond the learner's crop and flip."""

from metamix_zoo.augment.base import Augmentation, Batch, Outcome, score_with_unlabelled
from metamix_zoo.models.network import Network
from metamix_zoo.randomness import Random
from metamix_zoo.recipe.registry import register_augmentation


@register_augmentation("none")
class NoAugmentation(Augmentation):
    def forward(self, network: Network, batch: Batch, random: Random) -> Outcome:
        logits, unlabelled_logits = score_with_unlabelled(network, batch, batch.images[None] / 255)
        return Outcome(logits[0], unlabelled_logits)
