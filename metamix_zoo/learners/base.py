"""What every replay learner has: a network, an optimiser and a buffer."""

from collections.abc import Callable

import torch
from torch import Tensor, nn

from metamix_zoo.augment.base import Batch, Outcome
from metamix_zoo.augment.crop import crop_and_flip
from metamix_zoo.data.split import Selection
from metamix_zoo.learners.buffer import Reservoir
from metamix_zoo.learners.optimizer import Optimizer
from metamix_zoo.models.resnet import ResNet18
from metamix_zoo.randomness import Random
from metamix_zoo.recipe.schema import TrainSettings

Augment = Callable[[Batch], Outcome]

_MEASURED_NEW, _MEASURED_STORED = 256, 512


class Learner(nn.Module):
    """`step` must keep its shapes fixed and never read a tensor's value on the host."""

    def __init__(
        self, network: ResNet18, settings: TrainSettings, buffer_size: int, **stored: Tensor
    ) -> None:
        """`stored` has one example row for each buffer column besides images and labels."""
        super().__init__()
        self.network = network
        self.optimizer = Optimizer(network, settings)
        self.crop_padding = settings.crop_padding
        size = network.preprocess.image_size
        image = torch.zeros(3, size, size, dtype=torch.uint8)
        self.buffer = Reservoir(buffer_size, images=image, labels=torch.tensor(0), **stored)

    @property
    def model(self) -> ResNet18:
        """The network that is evaluated and published."""
        return self.network

    def step(
        self, images: Tensor, labels: Tensor, augment: Augment, random: Random
    ) -> tuple[Tensor, Outcome]:
        """Learn from one batch of raw stream images. Returns the loss and `augment`'s outcome."""
        raise NotImplementedError

    def begin_task(self, classes: list[int]) -> None:
        """Called outside the step with the stream's classes; again when a run resumes."""
        self.model.seen[classes] = True

    def measure_inputs(self, images: Selection) -> None:
        """Called outside the step, once, with the training images of a task that is to begin."""
        if self.optimizer.whitening is None:
            return
        stored = self.buffer.filled("images")[:_MEASURED_STORED]
        new = images[torch.arange(_MEASURED_NEW) * len(images) // _MEASURED_NEW].images
        self.optimizer.whitening.measure(self.network, torch.cat([stored, new.to(stored.device)]))

    def end_task(self, images: Selection) -> None:
        """Called outside the step, with the task's training images, before it is scored."""

    def classes_added(self, known: int) -> None:
        """The state is that of a run with `known` classes; anything for the others is zero."""

    def rebuild(self, images: Selection, offered: int, random: Random) -> None:
        """Make up for the lost state of a trained network, from all that it trained on."""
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
