"""No augmentation beyond the learner's crop and flip."""

from torch import Tensor

from metamix_zoo.augment.base import Augmentation, Batch
from metamix_zoo.models.resnet import ResNet18
from metamix_zoo.randomness import Random


class NoAugmentation(Augmentation):
    def transform(self, network: ResNet18, batch: Batch, random: Random) -> Tensor:
        return batch.images / 255
