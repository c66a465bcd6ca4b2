"""Where learners and augmentations meet: a `Batch` goes in and an `Outcome` comes back."""

from collections.abc import Callable
from dataclasses import dataclass

import torch
from torch import Tensor, nn

from metamix_zoo.models.resnet import ResNet18
from metamix_zoo.randomness import Random

_RULED_OUT = -1e4  # minus infinity would make a divergence undefined


@dataclass
class Batch:
    """What a learner wants scored in one step. Images are uint8, already cropped and flipped."""

    images: Tensor  # the stream's, then as many replayed ones
    labels: Tensor
    groups: tuple[int, ...]  # the sizes of the BatchNorm groups in `images`
    unlabelled: Tensor  # one more group, which is not augmented
    candidates: Tensor | None = None  # for each of `images`, the classes that its loss ranges over

    def narrow(self, logits: Tensor) -> Tensor:
        """Logits of versions of `images`, with no probability left outside of `candidates`.

        The learner leaves those free, so raising one would satisfy any consistency loss.
        """
        if self.candidates is None:
            return logits
        return logits.masked_fill(~self.candidates, _RULED_OUT)

    def part(self, rows: slice) -> "Batch":
        """Some of the labelled images, as one group."""
        images = self.images[rows]
        candidates = None if self.candidates is None else self.candidates[rows]
        return Batch(images, self.labels[rows], (len(images),), self.unlabelled, candidates)


@dataclass
class Outcome:
    logits: Tensor
    unlabelled_logits: Tensor
    penalty: Tensor | float = 0.0  # added to the learner's loss
    logged: Tensor | None = None  # one value for each name in `Augmentation.logged_names`
    after_update: Callable[[], None] | None = None  # called once the network has taken its step


class Augmentation(nn.Module):
    """Override `transform` to replace the labelled images, or `forward` to do more."""

    logged_names: tuple[str, ...] = ()

    def __init__(self, network: ResNet18) -> None:
        super().__init__()

    def transform(self, network: ResNet18, batch: Batch, random: Random) -> Tensor:
        """The images to train on, as floats on the scale of [0, 1]."""
        raise NotImplementedError

    def forward(self, network: ResNet18, batch: Batch, random: Random) -> Outcome:
        images = self.transform(network, batch, random)
        logits, unlabelled_logits = score_with_unlabelled(network, batch, images[None])
        return Outcome(logits[0], unlabelled_logits)


def score_versions(network: ResNet18, batch: Batch, versions: Tensor) -> Tensor:
    """Narrowed logits of V x N versions of the labelled images. No running statistics move."""
    groups = batch.groups * len(versions)
    _, logits = network.run_groups(versions.flatten(0, 1), groups, track=False)
    return batch.narrow(logits.unflatten(0, (len(versions), -1)))


def score_with_unlabelled(
    network: ResNet18, batch: Batch, versions: Tensor
) -> tuple[Tensor, Tensor]:
    """Logits of V x N versions of the labelled images and of the unlabelled ones, in one pass."""
    extra = len(batch.unlabelled)
    images = torch.cat([versions.flatten(0, 1), batch.unlabelled / 255])
    _, logits = network.run_groups(images, (*batch.groups * len(versions), extra))
    return logits[:-extra].unflatten(0, (len(versions), -1)), logits[-extra:]
