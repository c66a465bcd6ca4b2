"""Atomic writes, and JSON documents that carry a format version."""

import json
import os
from collections.abc import Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager, nullcontext
from pathlib import Path
from typing import Any

from metamix_zoo.errors import ZooError

Document = dict[str, Any]  # JSON or TOML of no fixed shape; documents.py has the others

# Raise this with any change to what is stored, and migrate what older releases wrote.
FORMAT_VERSION = 4
PARTIAL_SUFFIX = ".partial"


@contextmanager
def replacing(path: Path, *, durable: bool = True) -> Iterator[Path]:
    """Yield a scratch path that replaces `path` once it is whole and, if `durable`, on disk."""
    path = path.resolve()
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_name(f".{path.name}.{os.getpid()}{PARTIAL_SUFFIX}")
    try:
        yield partial
        if durable:
            with partial.open("rb+") as written:
                os.fsync(written.fileno())
        partial.replace(path)
    except OSError as error:
        raise ZooError(f"cannot write {path}: {error.strerror or error}") from error
    finally:
        partial.unlink(missing_ok=True)


def check_writable(path: Path) -> None:
    """Fail now, not after the work whose result goes to `path`."""
    if path.is_dir():
        raise ZooError(f"{path} is a folder; name a file")
    nearest = next(folder for folder in path.absolute().parents if folder.exists())
    if not _is_stream(path) and not (nearest.is_dir() and os.access(nearest, os.W_OK)):
        raise ZooError(f"cannot write {path}: {nearest} is not a writable folder")


def _is_stream(path: Path) -> bool:
    return path.is_char_device() or path.is_fifo()


def writing(path: Path) -> AbstractContextManager[Path]:
    """Like `replacing`, but a pipe or a terminal is written to as it is."""
    return nullcontext(path) if _is_stream(path) else replacing(path)


def write_bytes(path: Path, content: bytes) -> None:
    with writing(path) as target:
        target.write_bytes(content)


def write_document(path: Path, document: Mapping[str, Any]) -> None:
    versioned = {"format_version": FORMAT_VERSION, **document}
    text = json.dumps(versioned, indent=1, ensure_ascii=False, allow_nan=False)
    write_bytes(path, f"{text}\n".encode())


def read_document(path: Path) -> Document:
    try:
        document = json.loads(path.read_bytes())
    except ValueError as error:
        raise ZooError(f"{path} is damaged or is not JSON ({error}); fetch it again") from error
    check_version(document, path)
    return document


def check_version(document: object, source: Path | str) -> None:
    version = document.get("format_version") if isinstance(document, dict) else None
    if not isinstance(version, int):
        raise ZooError(f"{source} has no format_version, so metamix-zoo did not write it")
    if version > FORMAT_VERSION:
        raise ZooError(
            f"{source} has format version {version}, and this release reads up to "
            f"{FORMAT_VERSION}; upgrade metamix-zoo"
        )
