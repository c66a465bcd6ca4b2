"""What every learner has: a network, an optimiser and, if it replays, a buffer."""

from collections.abc import Callable
from typing import Any, ClassVar

import torch
from torch import Tensor, nn

from metamix_zoo.augment.base import Batch, Outcome
from metamix_zoo.augment.crop import crop_and_flip
from metamix_zoo.data.extension import Corrections
from metamix_zoo.data.split import Selection
from metamix_zoo.learners.buffer import Reservoir
from metamix_zoo.learners.optimizer import Optimizer
from metamix_zoo.models.network import Network
from metamix_zoo.randomness import Random
from metamix_zoo.recipe.schema import TrainSettings

Augment = Callable[[Batch], Outcome]

_MEASURED_NEW, _MEASURED_STORED = 256, 512


class Learner(nn.Module):
    """Override `step`. Keep all state in parameters and buffers, which a run saves."""

    class Settings:
        """Its fields, each with a type and a default, are the recipe's keys `learner.*`.

        With a field `buffer_size`, the learner has a `buffer`.
        """

    capturable: ClassVar[bool] = True  # its shapes are fixed, and it reads no value on the host
    fixed_settings: ClassVar[tuple[str, ...]] = ()  # its state depends on them: `extend` keeps them
    all_tasks_at_once: ClassVar[bool] = False

    def __init__(
        self, network: Network, train: TrainSettings, settings: Any, **stored: Tensor
    ) -> None:
        """`stored` has one example row for each buffer column besides images and labels."""
        super().__init__()
        self.network, self.settings = network, settings
        self.optimizer = Optimizer(network, train)
        self.crop_padding = train.crop_padding
        self.replays = hasattr(settings, "buffer_size")
        if self.replays:
            size = network.preprocess.image_size
            image, label = torch.zeros(3, size, size, dtype=torch.uint8), torch.tensor(0)
            self.buffer = Reservoir(settings.buffer_size, images=image, labels=label, **stored)

    @property
    def model(self) -> Network:
        """The network that is evaluated and published."""
        return self.network

    def step(self, images: Tensor, labels: Tensor, augment: Augment, random: Random) -> Tensor:
        """Learn from one batch of raw uint8 stream images, and return the loss."""
        raise NotImplementedError

    def begin_task(self, classes: list[int]) -> None:
        """Called outside the step with the stream's classes; again when a run resumes."""

    def measure_inputs(self, images: Selection) -> None:
        """Called outside the step, once, with the training images of a task that is to begin."""
        if self.optimizer.whitening is None:
            return
        new = images[torch.arange(_MEASURED_NEW) * len(images) // _MEASURED_NEW].images
        stored = [self.buffer.filled("images")[:_MEASURED_STORED]] if self.replays else []
        sample = torch.cat([*stored, new.to(self.network.seen.device)])
        self.optimizer.whitening.measure(self.network, sample)

    def end_task(self, images: Selection) -> None:
        """Called outside the step, with the task's training images, before it is scored."""

    def classes_added(self, known: int) -> None:
        """The state is that of a run with `known` classes; anything for the others is zero."""

    def correct_labels(self, corrections: Corrections) -> None:
        """An extension gives some images other labels, so forget the older ones."""
        if self.replays:
            images, labels = map(self.buffer.filled, ("images", "labels"))
            labels.copy_(corrections.labels_for(images, labels))

    def rebuild(self, images: Selection, offered: int, random: Random) -> None:
        """Make up for the lost state of a trained network, from all that it trained on."""
        if not self.replays:
            return
        slots = torch.arange(self.buffer.capacity) % len(images)
        sample = images[random.permutation(len(images))[slots]]
        self.buffer.get_buffer("images").copy_(sample.images)
        self.buffer.get_buffer("labels").copy_(sample.labels)
        self.buffer.offered.fill_(max(offered, self.buffer.capacity))

    def crop(self, images: Tensor, random: Random) -> Tensor:
        return crop_and_flip(images, self.crop_padding, random)

    def replay(self, images: Tensor, labels: Tensor, random: Random) -> tuple[Tensor, ...]:
        """The cropped images, the labels and the slots of a draw as large as the stream's batch.

        In a run's first step the buffer is empty, and the stream's batch stands in for the draw.
        """
        slots = self.buffer.draw(len(labels), random)
        filled = self.buffer.offered > 0
        drawn = torch.where(filled, self.buffer.get_buffer("images")[slots], images)
        drawn_labels = torch.where(filled, self.buffer.get_buffer("labels")[slots], labels)
        return self.crop(drawn, random), drawn_labels, slots
