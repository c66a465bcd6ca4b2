"""Catching a model that expects other input scaling than it is given.

Clean accuracy hardly shows this: a robust model loses a little there, and far more under fog.
The loss does, when the same images are compared under both scalings.
"""

import math
import warnings
from dataclasses import replace

import torch
from torch import Tensor
from torch.nn import functional as F

from metamix_zoo.data.split import Selection
from metamix_zoo.errors import ZooError
from metamix_zoo.evaluation.adapter import ExternalClassifier, PerChannel
from metamix_zoo.evaluation.scoring import batches

# CIFAR's statistics are near enough to ImageNet's to be caught by them.
_USUAL_SCALINGS: dict[str, tuple[PerChannel, PerChannel]] = {
    "mean=0, std=1": (0, 1),
    "mean=(0.485, 0.456, 0.406), std=(0.229, 0.224, 0.225)": (
        (0.485, 0.456, 0.406),
        (0.229, 0.224, 0.225),
    ),
    "mean=0.5, std=0.5": (0.5, 0.5),
    "mean=(0.5, 0.48, 0.44), std=1": ((0.5, 0.48, 0.44), 1),
    "mean=0, std=1/255": (0, 1 / 255),
}
_STEP, _MOST_IMAGES = 250, 2000
_SURE, _LIKELY = 3, 1.5  # standard errors
_TIE = 0.01  # of the loss
_TELLING_GAIN = 0.1  # of accuracy
_HIGHEST_LOSS = 30
_REMEDY = (
    "The model is given (x - mean) / std for RGB x in [0, 1]. Pass the mean and std that it was "
    "trained with (--mean, --std), which are 0 and 1 if it takes x itself, or check_scaling=False "
    "(--no-check-scaling) to score it as it is"
)


class _Trial:
    """A model's answers under one scaling, on as many of the images as have been needed."""

    def __init__(
        self, classifier: ExternalClassifier, images: Selection, classes: list[int]
    ) -> None:
        self._classifier, self._classes = classifier, torch.tensor(classes)
        self._batches = batches(images, _STEP, torch.device("cpu"))
        self._logits = torch.empty(0, len(classes))
        self._columns = torch.empty(0, dtype=torch.long)

    @torch.inference_mode()
    def grow(self) -> None:
        images, labels = next(self._batches)
        logits = self._classifier(images)[:, self._classes].float()
        self._logits = torch.cat([self._logits, logits])
        self._columns = torch.cat(
            [self._columns, (labels[:, None] == self._classes).nonzero()[:, 1]]
        )
        self.accuracy = float((self._logits.argmax(1) == self._columns).float().mean())
        # At the best temperature, since a scaling that only changes the confidence is no better.
        losses = (self._losses_at(scale) for scale in torch.logspace(-3, 3, 121))
        self.losses = min(losses, key=torch.mean)

    def try_to_grow(self) -> bool:
        """False if the model checks its input, and rejects this scaling."""
        try:
            with warnings.catch_warnings(action="ignore"):
                self.grow()
        except ZooError:
            return False
        return True

    def _losses_at(self, scale: Tensor) -> Tensor:
        losses = F.cross_entropy(self._logits * scale, self._columns, reduction="none")
        return losses.nan_to_num(_HIGHEST_LOSS).clamp(max=_HIGHEST_LOSS)


def check_input_scaling(
    classifier: ExternalClassifier, images: Selection, classes: list[int], *, stated: bool
) -> None:
    """Stop if the model is at chance, or if it does better under another usual scaling.

    A scaling that was not `stated` has to prove itself: any real gain of another one stops it.
    """
    images = images.of_classes(classes)[: _STEP if stated else _MOST_IMAGES]
    given = _Trial(classifier, images, classes)
    rivals = {
        words: _Trial(replace(classifier, mean=mean, std=std), images, classes)
        for words, (mean, std) in _USUAL_SCALINGS.items()
        if (mean, std) != (classifier.mean, classifier.std)
    }
    chance = 1 / len(classes)
    for start in range(0, len(images), _STEP):
        given.grow()
        rivals = {words: rival for words, rival in rivals.items() if rival.try_to_grow()}
        count = min(start + _STEP, len(images))
        margin = 3 * math.sqrt(chance * (1 - chance) / count)
        ranked = sorted(rivals.items(), key=lambda item: item[1].losses.mean())
        for words, rival in ranked:
            gains = given.losses - rival.losses
            gain, error = float(gains.mean()), float(gains.std(correction=0)) / math.sqrt(count)
            tie = _TIE * float(given.losses.mean()) + 1e-6
            if stated:
                is_better = rival.accuracy > given.accuracy + max(_TELLING_GAIN, margin)
            else:
                is_better = gain > max(tie, error * (_SURE if count < len(images) else _LIKELY))
            if is_better:
                # The sample shows that the given one is wrong, but not which is right.
                others = "; ".join(
                    f"{other.losses.mean():.2f} and {other.accuracy:.1%} with {name}"
                    for name, other in ranked
                    if other is rival or other.losses.mean() < given.losses.mean()
                )
                raise ZooError(
                    f"the model expects other input scaling: on {count:,} clean images it has a "
                    f"loss of {given.losses.mean():.2f} and scores {given.accuracy:.1%} as given, "
                    f"but {others}. {_REMEDY}"
                )
            if gain + _SURE * error < tie:
                del rivals[words]
        if not rivals and given.accuracy > chance + margin:
            return
    if len(images) and given.accuracy < min(chance + margin, 1):
        raise ZooError(
            f"the clean score, {given.accuracy:.1%}, is at chance: the model probably expects "
            f"other input scaling, or orders its classes differently. {_REMEDY}"
        )
