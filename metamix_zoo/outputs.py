"""The one rule for a file that a command writes for the user.

A command replaces only its own earlier output of the same kind. Anything else needs --overwrite.
"""

import re
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TextIO

from metamix_zoo.errors import ZooError
from metamix_zoo.files import check_writable, writing

IsOwn = Callable[[Path], bool]  # whether an existing file is an earlier output of the same kind

_START_BYTES = 4096


def is_standard_output(path: Path | None) -> bool:
    return str(path) in ("-", "/dev/stdout")


def starts_with(start: str | re.Pattern[str]) -> IsOwn:
    """Knows an output by its first characters."""
    pattern = re.compile(re.escape(start)) if isinstance(start, str) else start

    def is_own(path: Path) -> bool:
        with path.open(encoding="utf-8-sig", errors="replace") as file:
            return bool(pattern.match(file.read(_START_BYTES)))

    return is_own


def check_output(path: Path, is_own: IsOwn, overwrite: bool = False) -> None:
    """Refuse a path that cannot or must not be written. Call it before the work, not after."""
    if is_standard_output(path):
        return
    check_writable(path)
    if not overwrite and path.is_file() and path.stat().st_size and not is_own(path):
        raise ZooError(
            f"{path} exists and is not an earlier output of the same kind; "
            "write elsewhere, or replace it with --overwrite"
        )


@contextmanager
def open_output(path: Path, encoding: str = "utf-8") -> Iterator[TextIO]:
    """Standard output for `-`, else a file that appears only once it is whole."""
    if is_standard_output(path):
        yield sys.stdout
        return
    with writing(path) as target, target.open("w", encoding=encoding, newline="") as file:
        yield file
