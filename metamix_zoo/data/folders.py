"""Image files as a split."""

from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import torch

from metamix_zoo.data.cache import cached_images
from metamix_zoo.data.images import read_image
from metamix_zoo.data.split import Split
from metamix_zoo.data.tree import image_files, subfolders
from metamix_zoo.errors import ZooError
from metamix_zoo.text import listed

_DECODE_AHEAD = 256
_MOST_NAMED = 100


def read_class_folders(folder: Path, classes: Sequence[str], size: int) -> Split:
    """A benchmark's images in `folder`/CLASS, labelled by their position in `classes`."""
    present = subfolders(folder)
    for name in sorted(present.keys() ^ set(classes)):
        if name in present:
            raise ZooError(f"class {name!r} is in {folder} but has no training images")
        raise ZooError(f"{folder} has no folder for class {name!r}")
    labels: dict[Path, int] = {}
    for label, name in enumerate(classes):
        if not (found := list(image_files(present[name]))):
            raise ZooError(f"class {name!r} has no images in {present[name]}")
        labels |= dict.fromkeys(found, label)
    return read_files(folder, labels, size, as_stored=True)


def read_files(folder: Path, labels: dict[Path, int], size: int, *, as_stored: bool) -> Split:
    """A row for each file in `labels`. Every one that cannot be read is named in one error."""
    files = list(labels)
    origin = str(folder.resolve()), as_stored
    images = cached_images(origin, files, len(files), size, lambda: _decode(files, size, as_stored))
    return Split(images, torch.tensor(list(labels.values())))


def _decode(files: Sequence[Path], size: int, as_stored: bool) -> Iterator[np.ndarray]:
    def read(file: Path) -> np.ndarray | str:
        try:
            return np.ascontiguousarray(read_image(file, size, as_stored=as_stored))
        except ZooError as error:
            return str(error)

    errors = []
    with ThreadPoolExecutor(torch.get_num_threads()) as pool:
        for start in range(0, len(files), _DECODE_AHEAD):
            for result in pool.map(read, files[start : start + _DECODE_AHEAD]):
                if isinstance(result, str):
                    errors.append(result)
                elif not errors:
                    yield result
    if len(errors) == 1:
        raise ZooError(errors[0])
    if errors:
        named = listed([error.removeprefix("cannot read ") for error in errors], _MOST_NAMED, " | ")
        raise ZooError(f"cannot read {len(errors):,} images; mend or remove them: {named}")
