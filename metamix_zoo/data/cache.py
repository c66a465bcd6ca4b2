"""Decoded images, written to disk once and memory-mapped from then on."""

import hashlib
import os
import re
import tempfile
import time
from collections.abc import Callable, Iterable
from contextlib import suppress
from pathlib import Path

import numpy as np
import torch
from filelock import FileLock
from torch import Tensor

from metamix_zoo.files import PARTIAL_SUFFIX, replacing

_DECODER_VERSION = 2
_UNUSED_SECONDS = 30 * 24 * 3600
# Half of a name says where the images are from, and half which state their files were in.
_ENTRY = re.compile(r"\.?(?P<origin>[0-9a-f]{16})[0-9a-f]{16}\.uint8.*")


def cache_folder() -> Path:
    default = Path(os.environ.get("XDG_CACHE_HOME") or "~/.cache") / "metamix-zoo"
    return Path(os.environ.get("METAMIX_ZOO_CACHE") or default).expanduser()


def cached_images(
    origin: object,
    files: Iterable[Path],
    count: int,
    size: int,
    decode: Callable[[], Iterable[np.ndarray]],
) -> Tensor:
    """The `count` images that `decode` yields. It runs again only when `files` change.

    Each `origin` has one entry at each size, which the next one replaces.
    """
    folder, shape = cache_folder(), (count, 3, size, size)
    prefix = _key([origin, size])
    path = folder / f"{prefix}{_key([_DECODER_VERSION, count, *map(_stamp, files)])}.uint8"

    def is_whole() -> bool:
        return path.is_file() and path.stat().st_size == np.prod(shape)

    with suppress(OSError):  # the cache may be read-only
        os.utime(path)
    _tidy(folder, prefix, path)
    if not is_whole():
        folder.mkdir(parents=True, exist_ok=True)
        with _lock(folder, prefix):
            if not is_whole():
                write_pixels(path, decode())
    return map_pixels(path, shape)


def _key(parts: list[object]) -> str:
    return hashlib.sha256(ascii(parts).encode()).hexdigest()[:16]


def _stamp(file: Path) -> str:
    """Changes whenever the file does."""
    with suppress(OSError):  # decoding names the file
        status = file.stat()
        return f"{file.absolute()} {status.st_size} {status.st_mtime_ns} {status.st_ctime_ns}"
    return ""


def _lock(folder: Path, origin: str) -> FileLock:
    """Held while an entry is written. The system releases it if the writer is killed."""
    return FileLock(folder / f"{origin}.lock")


def _tidy(folder: Path, origin: str, current: Path) -> None:
    """Remove the entries that `current` replaces, those long unused, and what a kill left."""
    for path in folder.glob("*.uint8*"):
        if path == current or not (entry := _ENTRY.fullmatch(path.name)):
            continue
        with suppress(OSError):  # another process is writing it, or has removed it
            if path.suffix == PARTIAL_SUFFIX:
                with _lock(folder, entry["origin"]).acquire(blocking=False):
                    path.unlink()
            elif entry["origin"] == origin or time.time() - path.stat().st_mtime > _UNUSED_SECONDS:
                path.unlink()


def scratch_images(images: Iterable[np.ndarray], shape: tuple[int, ...]) -> Tensor:
    """Mapped from a file without a name, which is gone with the process."""
    cache_folder().mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryFile(dir=cache_folder()) as file:
        file.writelines(image.tobytes() for image in images)
        file.flush()
        return torch.from_numpy(np.memmap(file, np.uint8, "c", shape=shape))


def write_pixels(path: Path, images: Iterable[np.ndarray]) -> None:
    with replacing(path) as partial, partial.open("wb") as file:
        file.writelines(image.tobytes() for image in images)


def map_pixels(path: Path, shape: tuple[int, ...]) -> Tensor:
    return torch.from_numpy(np.memmap(path, np.uint8, "c", shape=shape))
