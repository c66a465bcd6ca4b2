"""Decoded images, written to disk once and memory-mapped from then on."""

import hashlib
import os
from collections.abc import Callable, Iterable
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from metamix_zoo.files import replacing

_DECODER_VERSION = 1


def cache_folder() -> Path:
    default = Path(os.environ.get("XDG_CACHE_HOME") or "~/.cache") / "metamix-zoo"
    return Path(os.environ.get("METAMIX_ZOO_CACHE") or default).expanduser()


def stamp(file: Path) -> str:
    """Changes whenever the file does."""
    status = file.stat()
    return f"{file.absolute()} {status.st_size} {status.st_mtime_ns} {status.st_ctime_ns}"


def cached_images(
    sources: Iterable[str], count: int, size: int, decode: Callable[[], Iterable[np.ndarray]]
) -> Tensor:
    """The `count` images that `decode` yields. It runs again only when `sources` change."""
    key = hashlib.sha256(f"{_DECODER_VERSION} {count} {size}".encode())
    for source in sources:
        key.update(ascii(source).encode())
    path = cache_folder() / f"{key.hexdigest()[:32]}.uint8"
    shape = (count, 3, size, size)
    if not path.is_file() or path.stat().st_size != np.prod(shape):
        write_pixels(path, decode())
    return map_pixels(path, shape)


def write_pixels(path: Path, images: Iterable[np.ndarray]) -> None:
    with replacing(path) as partial, partial.open("wb") as file:
        for image in images:
            file.write(image.tobytes())


def map_pixels(path: Path, shape: tuple[int, ...]) -> Tensor:
    return torch.from_numpy(np.memmap(path, np.uint8, "c", shape=shape))
