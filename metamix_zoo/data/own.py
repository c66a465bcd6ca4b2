"""A user's folder of images as a data set in which no image is twice."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import numpy as np

from metamix_zoo.data import notes
from metamix_zoo.data.folders import read_files
from metamix_zoo.data.layout import ClassFolders, Layout, Purpose, find_layout
from metamix_zoo.data.split import Dataset, Split, everything, hold_out
from metamix_zoo.data.trained import TrainedImages
from metamix_zoo.errors import ZooError
from metamix_zoo.recipe.schema import OWN_DATA
from metamix_zoo.text import listed, printable

TEST_SHARE = 0.2
_MOST_CONFLICTS_NAMED = 20


@dataclass(frozen=True)
class OwnFolder:
    layout: Layout
    classes: tuple[str, ...]  # the known ones, then the folder's new ones
    size: int
    files: dict[Path, int]  # with their labels; those of the test split are first
    test_files: int

    def read(self, *, as_stored: bool = False) -> Split:
        """A row for each of `files`."""
        # Scoring reads the test split alone, which must not replace the whole in the cache.
        origin = self.layout.root.path / ("" if self.layout.train else "test")
        return read_files(origin, self.files, self.size, as_stored=as_stored)

    @cached_property
    def _copies(self) -> tuple[Split, np.ndarray, np.ndarray]:
        """Every file, the row of the first with its pixels, and whether their labels differ."""
        every = self.read()
        _, first, group = np.unique(every.identities, return_index=True, return_inverse=True)
        labels, first = every.row_labels, first[group]
        return every, first, np.isin(first, first[labels != labels[first]])

    @cached_property
    def images(self) -> Split:
        """Each image once, unless it is in two classes: which is right, only its owner knows."""
        every, first, disputed = self._copies
        return every.where((first == np.arange(len(first))) & ~disputed)

    def stored_images(self) -> Split:
        """The rows of `images`, without their colour profiles."""
        every = self.read(as_stored=True)
        return Split(every.images, every.labels, self.images.rows)

    def to_test(self, free: np.ndarray) -> np.ndarray:
        """Which of the `free` images to test on: the folder's test split, or else a fifth."""
        rows, labels = self.images.rows.numpy(), self.images.row_labels
        if self.layout.test:
            return free & (rows < self.test_files)
        several = np.bincount(labels[free], minlength=len(self.classes))[labels] > 1
        held = hold_out(everything(self.images.where(free & several)), TEST_SHARE)[1]
        return np.isin(rows, held.rows.numpy())

    def check_sizes(self, train: Split, labels: Sequence[int]) -> None:
        """Each of these classes needs an image to train on and, unless it has a split, to test."""
        trained, present = set(train.row_labels.tolist()), self.images.row_labels
        sizes = np.bincount(present, minlength=len(self.classes))
        least = 1 if self.layout.test else 2
        if small := [repr(self.classes[c]) for c in labels if c not in trained or sizes[c] < least]:
            conflicts = f"; {found}" if (found := self._conflicts()) else ""
            raise ZooError(
                f"class {listed(small)} is too small to split: it needs at least 2 different "
                f"images, one to train on and one to test{conflicts}"
            )

    def describe(self, train: Split | None, test: Split, *more: str) -> tuple[str, ...]:
        lines = notes.counts(self.layout, self.classes, train, test) + notes.left_out(self.layout)
        _, first, disputed = self._copies
        if copies := len(first) - len(self.images) - disputed.sum():
            lines.append(f"Left out: further copies of an image ({copies:,})")
        if conflicts := self._conflicts():
            lines.append(f"Left out: {conflicts}")
        return tuple(map(printable, [*lines, *more]))

    def _conflicts(self) -> str:
        _, first, disputed = self._copies
        files, groups = list(self.files), dict[int, list[str]]()
        for row in np.flatnonzero(disputed):
            name = files[row].relative_to(self.layout.root.path).as_posix()
            groups.setdefault(first[row], []).append(name)
        named = listed([listed(g, 3, " = ") for g in groups.values()], _MOST_CONFLICTS_NAMED)
        return f"images that are in two classes ({len(groups):,}): {named}" if groups else ""

    def as_dataset(self) -> Dataset:
        tested = self.to_test(np.ones(len(self.images), bool))
        train, test = self.images.where(~tested), self.images.where(tested)
        self.check_sizes(train, range(len(self.classes)))
        if not len(test):
            raise ZooError(f"no image is left to test on; {self._conflicts()}")
        record = TrainedImages.of(train).record(self.classes)
        return Dataset(OWN_DATA, self.classes, train, test, self.describe(train, test), record)


def read_own_folder(
    folder: Path | str, size: int, known: Sequence[str] = (), purpose: Purpose = "train"
) -> OwnFolder:
    return with_layout(find_layout(folder, known, purpose), size, known)


def with_layout(layout: Layout, size: int, known: Sequence[str]) -> OwnFolder:
    classes = tuple(dict.fromkeys([*known, *layout.train, *layout.test]))
    ids = {name: label for label, name in enumerate(classes)}

    def labelled(split: ClassFolders) -> dict[Path, int]:
        return {file: ids[name] for name, folder in split.items() for file in folder.all_images()}

    test = labelled(layout.test)
    return OwnFolder(layout, classes, size, test | labelled(layout.train), len(test))
