"""Where learners and augmentations meet: a `Batch` goes in and an `Outcome` comes back."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, ClassVar

import torch
from torch import Tensor, nn

from metamix_zoo.errors import ZooError
from metamix_zoo.models.network import Network
from metamix_zoo.randomness import Random

_RULED_OUT = -1e4  # minus infinity would make a divergence undefined


@dataclass
class Batch:
    """What a learner wants scored in one step. Images are uint8, already cropped and flipped."""

    images: Tensor  # the stream's, then any replayed ones
    labels: Tensor
    groups: tuple[int, ...] = ()  # the sizes of the BatchNorm groups in `images`; by default, one
    unlabelled: Tensor | None = None  # one more group, which is not augmented
    candidates: Tensor | None = None  # for each of `images`, the classes that its loss ranges over
    stream_size: int = 0  # how many of `images` are the stream's; the step fills it in

    def __post_init__(self) -> None:
        self.groups = self.groups or (len(self.images),)

    @property
    def stream_and_replay(self) -> tuple[slice, slice]:
        """Their rows. Where nothing is replayed, the stream stands in."""
        stream = slice(self.stream_size)
        replays = self.stream_size < len(self.images)
        return stream, slice(self.stream_size, None) if replays else stream

    def narrow(self, logits: Tensor) -> Tensor:
        """Logits of versions of `images`, with no probability left outside of `candidates`.

        The learner leaves those free, so raising one would satisfy any consistency loss.
        """
        if self.candidates is None:
            return logits
        return logits.masked_fill(~self.candidates, _RULED_OUT)

    def part(self, rows: slice) -> "Batch":
        """Some of the labelled images, as one group."""
        candidates = None if self.candidates is None else self.candidates[rows]
        return Batch(self.images[rows], self.labels[rows], candidates=candidates)


@dataclass
class Outcome:
    logits: Tensor
    unlabelled_logits: Tensor
    penalty: Tensor | float = 0.0  # added to the learner's loss
    clean: bool = True  # whether `logits` are of the batch's own images, not of altered ones
    logged: Tensor | None = None  # one value for each name in `Augmentation.logged_names`
    after_update: Callable[[], None] | None = None  # called once the network has taken its step


class Augmentation(nn.Module):
    """Override `transform` to replace the labelled images, or `forward` to do more."""

    class Settings:
        """Its fields, each with a type and a default, are the recipe's keys `augmentation.*`."""

    capturable: ClassVar[bool] = True  # its shapes are fixed, and it reads no value on the host
    fixed_settings: ClassVar[tuple[str, ...]] = ()  # its state depends on them: `extend` keeps them
    logged_names: ClassVar[tuple[str, ...]] = ()
    published: ClassVar[tuple[str, ...]] = ()  # submodules that are saved beside the model

    def __init__(self, network: Network, settings: Any) -> None:
        super().__init__()
        self.settings = settings
        self._checked = False

    def transform(self, network: Network, batch: Batch, random: Random) -> Tensor:
        """The images to train on, as floats on the scale of [0, 1]."""
        raise NotImplementedError

    def forward(self, network: Network, batch: Batch, random: Random) -> Outcome:
        images = self.transform(network, batch, random)
        if not (torch.compiler.is_compiling() or self._checked or images.is_meta):
            self._checked = True  # once, since it reads a value on the host
            if not images.is_floating_point() or images.mean() > 2:
                raise ZooError(
                    f"{type(self).__name__}.transform must return floats on the scale of [0, 1]; "
                    "batch.images is uint8, so divide by 255"
                )
        logits, unlabelled_logits = score_with_unlabelled(network, batch, images[None])
        return Outcome(logits[0], unlabelled_logits, clean=False)


def score_versions(network: Network, batch: Batch, versions: Tensor) -> Tensor:
    """Narrowed logits of V x N versions of the labelled images. No running statistics move."""
    groups = batch.groups * len(versions)
    _, logits = network.run_groups(versions.flatten(0, 1), groups, track=False)
    return batch.narrow(logits.unflatten(0, (len(versions), -1)))


def score_with_unlabelled(
    network: Network, batch: Batch, versions: Tensor
) -> tuple[Tensor, Tensor]:
    """Logits of V x N versions of the labelled images and of the unlabelled ones, in one pass."""
    images, groups = versions.flatten(0, 1), batch.groups * len(versions)
    labelled = len(images)
    if batch.unlabelled is not None and len(batch.unlabelled):
        images = torch.cat([images, batch.unlabelled / 255])
        groups = (*groups, len(batch.unlabelled))
    _, logits = network.run_groups(images, groups)
    return logits[:labelled].unflatten(0, (len(versions), -1)), logits[labelled:]
