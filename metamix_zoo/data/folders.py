"""Images in class folders."""

import os
import unicodedata
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import torch

from metamix_zoo.data.cache import cached_images, stamp
from metamix_zoo.data.images import read_image
from metamix_zoo.data.split import Split
from metamix_zoo.errors import ZooError

IMAGE_SUFFIXES = frozenset(
    {".avif", ".bmp", ".gif", ".heic", ".heif", ".jfif", ".jpe", ".jpeg", ".jpg"}
    | {".pgm", ".png", ".ppm", ".tif", ".tiff", ".webp"}
)
_DECODE_AHEAD = 256


def _is_clutter(name: str) -> bool:
    return name.startswith(".") or name in ("__MACOSX", "@eaDir")


def image_files(folder: Path) -> Iterator[Path]:
    """The images below a folder, in a fixed order, without hidden files and other clutter."""
    for parent, folders, files in os.walk(folder, onerror=_raise, followlinks=True):
        here = Path(parent).resolve()
        # A link to a folder above would never end.
        folders[:] = sorted(
            name
            for name in folders
            if not _is_clutter(name) and not here.is_relative_to((here / name).resolve())
        )
        files.sort()
        yield from (Path(parent, name) for name in files if is_image_name(name))


def is_image_name(name: str) -> bool:
    return not _is_clutter(name) and name[name.rfind(".") :].lower() in IMAGE_SUFFIXES


def _raise(error: OSError) -> None:
    raise error


def subfolders(folder: Path) -> dict[str, Path]:
    """By name, in Unicode's composed form: macOS spells accents differently from other systems."""
    found: dict[str, Path] = {}
    for path in folder.iterdir():
        if path.is_dir() and not _is_clutter(path.name):
            name = unicodedata.normalize("NFC", os.fsencode(path.name).decode(errors="replace"))
            if found.setdefault(name, path) != path:
                raise ZooError(f"{folder} has two folders named {name!r}; merge them")
    return dict(sorted(found.items()))


def read_class_folders(folder: Path, classes: Sequence[str], size: int) -> Split:
    """The images in `folder`/CLASS, labelled by their position in `classes`."""
    present = subfolders(folder)
    for name in sorted(present.keys() ^ set(classes)):
        if name in present:
            raise ZooError(f"class {name!r} is in {folder} but has no training images")
        raise ZooError(f"{folder} has no folder for class {name!r}")
    files: list[Path] = []
    labels: list[int] = []
    for label, name in enumerate(classes):
        found = list(image_files(present[name]))
        if not found:
            raise ZooError(f"class {name!r} has no images in {present[name]}")
        files += found
        labels += [label] * len(found)
    images = cached_images(map(stamp, files), len(files), size, lambda: decode_files(files, size))
    return Split(images, torch.tensor(labels))


def decode_files(files: Sequence[Path], size: int) -> Iterator[np.ndarray]:
    with ThreadPoolExecutor(torch.get_num_threads()) as pool:
        for start in range(0, len(files), _DECODE_AHEAD):
            chunk = files[start : start + _DECODE_AHEAD]
            yield from pool.map(lambda file: read_image(file, size), chunk)
