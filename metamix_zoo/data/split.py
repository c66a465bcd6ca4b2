"""Labelled images in memory or memory-mapped, with an order that does not depend on their files."""

import hashlib
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import torch
from torch import Tensor


@dataclass(frozen=True)
class Split:
    images: Tensor  # N x 3 x H x W, uint8
    labels: Tensor  # N, int64

    def __len__(self) -> int:
        return len(self.labels)

    @cached_property
    def _digests(self) -> np.ndarray:
        digests = [
            hashlib.sha256(image.tobytes() + label.to_bytes(4, "little")).digest()[:16]
            for image, label in zip(self.images.numpy(), self.labels.tolist(), strict=True)
        ]
        return np.array(digests, dtype="S16")

    @cached_property
    def order(self) -> Tensor:
        """Rows in an order set by their content, in which the classes take turns.

        So any layout of the same data gives the same run, and any prefix is a balanced sample.
        """
        by_content = torch.from_numpy(np.argsort(self._digests, kind="stable"))
        return by_content[rank_in_class(self.labels[by_content]).argsort(stable=True)]

    @property
    def fingerprint(self) -> str:
        return hashlib.sha256(np.sort(self._digests).tobytes()).hexdigest()[:16]


@dataclass(frozen=True)
class Dataset:
    name: str
    classes: tuple[str, ...]
    train: Split
    test: Split


@dataclass(frozen=True)
class Selection:
    """Some rows of a split, without a copy of their images."""

    split: Split
    rows: Tensor

    def __len__(self) -> int:
        return len(self.rows)

    def __getitem__(self, kept: slice | Tensor) -> "Selection":
        return Selection(self.split, self.rows[kept])

    @property
    def images(self) -> Tensor:
        return self.split.images[self.rows]

    @property
    def labels(self) -> Tensor:
        return self.split.labels[self.rows]

    def of_classes(self, classes: list[int]) -> "Selection":
        return self[torch.isin(self.labels, torch.tensor(classes))]


def everything(split: Split) -> Selection:
    return Selection(split, split.order)


def hold_out(selection: Selection, fraction: float) -> tuple[Selection, Selection]:
    """The rest, and the last `fraction` of each class: at least one image, unless it is zero."""
    labels = selection.labels
    sizes = labels.bincount()[labels]
    held_sizes = (sizes * fraction).round().clamp(min=1 if fraction else 0)
    held = rank_in_class(labels) >= sizes - held_sizes
    return selection[~held], selection[held]


def rank_in_class(labels: Tensor) -> Tensor:
    """For each row, how many earlier rows have its label."""
    grouped, rows = labels.sort(stable=True)
    ranks = torch.arange(len(labels)) - torch.searchsorted(grouped, grouped)
    return torch.empty_like(ranks).index_put_((rows,), ranks)
