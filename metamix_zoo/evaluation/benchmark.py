"""The images of one evaluation, clean or corrupted, a batch at a time."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

import torch
from torch import Tensor

from metamix_zoo.corruptions.generate import corrupt
from metamix_zoo.data.split import Selection
from metamix_zoo.data.tasks import TaskMap, classes_in
from metamix_zoo.devices import exact_float32
from metamix_zoo.documents import Score
from metamix_zoo.evaluation.released import ReleasedArrays
from metamix_zoo.evaluation.scoring import AccuracyMeter, Batches, Classify, batches, measure

Setting = tuple[str, int]  # a corruption and a severity


@dataclass
class Benchmark:
    images: Selection
    limit: int | None
    released: ReleasedArrays | None
    seed: int
    batch_size: int
    device: torch.device

    def score(
        self,
        classify: Classify,
        tasks: TaskMap,
        setting: Setting | None = None,
        classes: list[int] | None = None,
    ) -> Score:
        return self.measure(classify, tasks, setting, classes).scores()

    def measure(
        self,
        classify: Classify,
        tasks: TaskMap,
        setting: Setting | None = None,
        classes: list[int] | None = None,
    ) -> AccuracyMeter:
        """On the images of `classes` (by default all in `tasks`), clean or corrupted."""
        data = self._clean() if setting is None else self._corrupted(*setting)
        kept = torch.tensor(classes or classes_in(tasks))
        # Filtering comes last, so an image is corrupted alike whichever classes are scored.
        if self.released or not torch.isin(self.images.labels, kept).all():
            data = _only(kept.to(self.device), data)
        with exact_float32(self.device):
            return measure(classify, data, tasks)

    def _clean(self) -> Batches:
        if self.device.type == "cpu":
            return batches(self.images[: self.limit], self.batch_size, self.device)
        return self._on_gpu

    @cached_property
    def _on_gpu(self) -> list[tuple[Tensor, Tensor]]:
        return list(batches(self.images[: self.limit], self.batch_size, self.device))

    def _corrupted(self, name: str, severity: int) -> Iterator[tuple[Tensor, Tensor]]:
        if self.released:
            for images, labels in self.released.batches(
                name, severity, self.limit, self.batch_size
            ):
                yield images.to(self.device), labels.to(self.device)
            return
        for number, (images, labels) in enumerate(self._clean()):
            first = number * self.batch_size
            yield corrupt(images, name, severity, seed=self.seed, first_index=first), labels


def _only(classes: Tensor, data: Batches) -> Iterator[tuple[Tensor, Tensor]]:
    for images, labels in data:
        kept = torch.isin(labels, classes)
        if kept.any():
            yield images[kept], labels[kept]
