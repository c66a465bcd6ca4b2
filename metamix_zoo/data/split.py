"""Labelled images in memory or memory-mapped, with an order that does not depend on their files."""

import hashlib
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import torch
from torch import Tensor

from metamix_zoo.documents import ImageHashes

IDENTITY, DIGEST = "S8", "S16"


def with_label(pixels: "hashlib._Hash", label: int) -> bytes:
    labelled = pixels.copy()
    labelled.update(label.to_bytes(4, "little"))
    return labelled.digest()[:16]


@dataclass(frozen=True)
class Split:
    images: Tensor  # N x 3 x H x W, uint8
    labels: Tensor  # N, int64
    subset: Tensor | None = None  # the rows that belong to it, if it shares its arrays

    def __len__(self) -> int:
        return len(self.rows)

    @property
    def rows(self) -> Tensor:
        return torch.arange(len(self.labels)) if self.subset is None else self.subset

    @property
    def row_labels(self) -> np.ndarray:
        return self.labels[self.rows].numpy()

    @cached_property
    def _hashes(self) -> np.ndarray:
        images, labels = self.images.numpy(), self.labels.tolist()
        hashes = []
        for row in self.rows.tolist():
            pixels = hashlib.sha256(np.ascontiguousarray(images[row]).data)
            hashes.append((pixels.digest()[:8], with_label(pixels, labels[row])))
        return np.array(hashes, dtype=[("identity", IDENTITY), ("digest", DIGEST)])

    @property
    def identities(self) -> np.ndarray:
        """A hash of the pixels of each of `rows`: the same for an image under any label."""
        return self._hashes["identity"]

    @property
    def digests(self) -> np.ndarray:
        """A hash of the pixels and the label of each of `rows`."""
        return self._hashes["digest"]

    def where(self, kept: np.ndarray) -> "Split":
        """Those of `rows` that a mask keeps, without hashing them again."""
        part = Split(self.images, self.labels, self.rows[torch.from_numpy(kept)])
        vars(part)["_hashes"] = self._hashes[kept]
        return part

    @cached_property
    def order(self) -> Tensor:
        """Rows in an order set by their content, in which the classes take turns.

        So any layout of the same data gives the same run, and any prefix is a balanced sample.
        """
        by_content = self.rows[np.argsort(self.digests, kind="stable")]
        return by_content[rank_in_class(self.labels[by_content]).argsort(stable=True)]

    @property
    def fingerprint(self) -> str:
        return hashlib.sha256(np.sort(self.digests).tobytes()).hexdigest()[:16]


@dataclass(frozen=True)
class Dataset:
    name: str
    classes: tuple[str, ...]
    train: Split
    test: Split
    notes: tuple[str, ...] = ()  # lines to show before training: what was found and left out
    trained_images: ImageHashes | None = None  # for the config of a run on a user's folder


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
