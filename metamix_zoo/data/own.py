"""A user's folder of class folders, with or without train/ and test/, as a data set."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import torch

from metamix_zoo.data.folders import is_image_name, read_class_folders, subfolders
from metamix_zoo.data.split import Dataset, Split, everything, hold_out
from metamix_zoo.errors import ZooError
from metamix_zoo.recipe.schema import OWN_DATA

TEST_SHARE = 0.2
_TRAIN_NAMES = ("train", "training")
_TEST_NAMES = ("test", "testing", "val", "valid", "validation")


@dataclass(frozen=True)
class OwnFolder:
    """Labels index `classes`: the `known` ones, then the folder's new ones."""

    classes: tuple[str, ...]
    images: Split
    test: Split | None  # if the folder has a split of its own

    def as_dataset(self) -> Dataset:
        """No image is in both splits. A missing test split is held out, by content."""
        train, test = self.images, self.test
        if test is None:
            train, test = (part.as_split() for part in hold_out(everything(train), TEST_SHARE))
        train = train.without(test.digests)
        trained = set(train.labels[train.rows].tolist())
        if left_out := sorted(set(self.images.labels.tolist()) - trained):
            raise ZooError(
                f"class {self.classes[left_out[0]]!r} is too small to split: it needs at least 2 "
                "different images, one to train on and one to test"
            )
        return Dataset(OWN_DATA, self.classes, train, test)


def read_own_folder(folder: Path | str, size: int, known: Sequence[str] = ()) -> OwnFolder:
    folder = Path(folder).expanduser()
    if not folder.is_dir():
        raise ZooError(f"there is no folder {folder}")
    train_folder, test_folder = _split_folders(folder)
    present = tuple(subfolders(train_folder))
    if not present:
        raise ZooError(f"{folder} has no class folders; put each class's images in one of its own")
    classes = tuple(dict.fromkeys([*known, *present]))
    ids = torch.tensor([classes.index(name) for name in present])

    def read(where: Path) -> Split:
        split = read_class_folders(where, present, size)
        return Split(split.images, ids[split.labels])

    return OwnFolder(classes, read(train_folder), read(test_folder) if test_folder else None)


def _split_folders(folder: Path) -> tuple[Path, Path | None]:
    inside = {name.lower(): path for name, path in subfolders(folder).items()}
    train = next((inside[name] for name in _TRAIN_NAMES if name in inside), None)
    # A folder train/ with images of its own is the class of that name.
    if train is None or any(is_image_name(path.name) for path in train.iterdir()):
        return folder, None
    test = next((inside[name] for name in _TEST_NAMES if name in inside), None)
    if test is None and len(inside) > 1:
        other = next(path.name for path in inside.values() if path != train)
        raise ZooError(
            f"{folder} has {train.name}/ beside {other}/, and no test/; rename the test split to "
            f"test/, or pass {train} itself"
        )
    return train, test
