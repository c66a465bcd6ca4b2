"""Plain fine-tuning, task after task: the lower bound of continual learning."""

from torch import Tensor
from torch.nn import functional as F

from metamix_zoo.augment.base import Batch
from metamix_zoo.learners.base import Augment, Learner
from metamix_zoo.randomness import Random
from metamix_zoo.recipe.registry import register_learner


@register_learner("finetune")
class FineTuning(Learner):
    def step(self, images: Tensor, labels: Tensor, augment: Augment, random: Random) -> Tensor:
        outcome = augment(Batch(self.crop(images, random), labels))
        loss = F.cross_entropy(outcome.logits, labels) + outcome.penalty
        self.optimizer.descend(self.network, loss)
        return loss
