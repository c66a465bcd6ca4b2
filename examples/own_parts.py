"""A learner, an augmentation and a data set of your own.

metamix-zoo train cutout_my_er_stripes.demo --plugin examples/own_parts.py --set augmentation.side=6
"""

import torch
from torch.nn import functional as F

from metamix_zoo import (
    Augmentation,
    Batch,
    Learner,
    register_augmentation,
    register_dataset,
    register_learner,
    setting,
)


@register_learner("my_er")
class ExperienceReplay(Learner):
    class Settings:
        buffer_size: int = 500
        label_smoothing: float = setting(0.0, ge=0, le=1)

    def step(self, images, labels, augment, random):
        drawn, drawn_labels, _ = self.replay(images, labels, random)
        both = torch.cat([self.crop(images, random), drawn]), torch.cat([labels, drawn_labels])
        outcome = augment(Batch(*both))
        smoothing = self.settings.label_smoothing
        loss = F.cross_entropy(outcome.logits, both[1], label_smoothing=smoothing) + outcome.penalty
        self.optimizer.descend(self.network, loss)
        self.buffer.offer(random, images=images, labels=labels)
        return loss


@register_augmentation("cutout")
class Cutout(Augmentation):
    """Greys out one square of each image (DeVries and Taylor, 2017)."""

    class Settings:
        side: int = setting(8, ge=1)

    def transform(self, network, batch, random):
        count, _, size, _ = batch.images.shape
        positions = torch.arange(size, device=batch.images.device)
        rows, columns = (
            positions - size * random.uniform(2, count, 1)
        ).abs() < self.settings.side / 2
        return (batch.images / 255).masked_fill(
            rows[:, None, :, None] & columns[:, None, None], 0.5
        )


@register_dataset("stripes", size=16, tasks=2)
def stripes(folder, size, *, noise: float = 0.2):
    """`folder` is --data-dir. A torchvision data set can stand for either list of examples."""
    generator = torch.Generator().manual_seed(0)
    fine, wide = ((torch.arange(size) // width % 2).expand(3, size, size) for width in (2, 4))
    patterns = [fine, fine.mT, wide, wide.mT]

    def examples(count):
        for label in torch.arange(count) % len(patterns):
            grain = torch.rand(3, size, size, generator=generator)
            yield (1 - noise) * patterns[label] + noise * grain, label

    names = ["fine upright", "fine level", "wide upright", "wide level"]
    return names, examples(1200), examples(100)
