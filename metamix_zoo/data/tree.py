"""Finding the image files below a folder."""

import os
import unicodedata
from collections import deque
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path

from metamix_zoo.errors import ZooError

IMAGE_SUFFIXES = frozenset(
    {".avif", ".bmp", ".gif", ".heic", ".heif", ".hif", ".jfif", ".jp2", ".jpe", ".jpeg", ".jpg"}
    | {".mpo", ".pbm", ".pgm", ".png", ".pnm", ".ppm", ".tif", ".tiff", ".webp"}
)
_CLUTTER = {"__macosx", "@eadir", "$recycle.bin", "thumbs.db", "desktop.ini"}
_OUTPUTS = ({"config.json", ".lock"}, {"config.json", "model.safetensors"}, {"report.html"})


@dataclass(eq=False)
class Folder:
    path: Path
    images: list[Path] = field(default_factory=list)  # its own
    other_files: list[Path] = field(default_factory=list)
    subfolders: list["Folder"] = field(default_factory=list)
    skipped: str = ""  # why it was not entered

    @cached_property
    def name(self) -> str:
        """In Unicode's composed form: macOS spells accents differently from other systems."""
        return unicodedata.normalize("NFC", os.fsencode(self.path.name).decode(errors="replace"))

    @cached_property
    def count(self) -> int:
        """Of the images at any depth."""
        return len(self.images) + sum(folder.count for folder in self.subfolders)

    @property
    def children(self) -> list["Folder"]:
        """The subfolders that have images."""
        return [folder for folder in self.subfolders if folder.count]

    def walk(self) -> Iterator["Folder"]:
        yield self
        for folder in self.subfolders:
            yield from folder.walk()

    def all_images(self) -> list[Path]:
        return [image for folder in self.walk() for image in folder.images]


def is_image_name(name: str) -> bool:
    return not _is_clutter(name) and name[name.rfind(".") :].lower() in IMAGE_SUFFIXES


def is_output(file_names: Iterable[str]) -> bool:
    """Whether a folder with these files is a run, a model or a report."""
    return any(map(set(file_names).issuperset, _OUTPUTS))


def _is_clutter(name: str) -> bool:
    return name.startswith(".") or name.lower() in _CLUTTER


def scan(path: Path) -> Folder:
    root = Folder(path)
    deque(_fill(root), maxlen=0)
    return root


def image_files(path: Path) -> Iterator[Path]:
    """The images below a folder, in a fixed order, one subfolder in memory at a time."""
    for folder in _fill(Folder(path)):
        yield from folder.images
        folder.images, folder.other_files = [], []


def _fill(root: Folder) -> Iterator[Folder]:
    """Each real folder once. Links come last, so a folder counts where it really is."""
    waiting, top = deque([root]), root.path.resolve()
    entered: set[Path] = set()
    while waiting:
        folder = waiting.popleft()
        real = folder.path.resolve()
        if real in entered or real in top.parents:
            folder.skipped = "a link to a folder that is read elsewhere, or to one above"
            continue
        entered.add(real)
        with os.scandir(folder.path) as listing:
            entries = sorted(listing, key=lambda entry: entry.name)
        if folder is not root and is_output(entry.name for entry in entries):
            folder.skipped = "a run or a report"
            continue
        inside: list[Folder] = []
        for entry in entries:
            if _is_clutter(entry.name):
                continue
            path, is_link = folder.path / entry.name, entry.is_symlink()
            if path.is_dir() if is_link else entry.is_dir():
                folder.subfolders.append(Folder(path))
                (waiting if is_link else inside).append(folder.subfolders[-1])
            elif is_image_name(entry.name) and (is_link or entry.is_file()):
                folder.images.append(path)
            else:
                folder.other_files.append(path)
        waiting.extendleft(reversed(inside))
        yield folder


def subfolders(path: Path) -> dict[str, Path]:
    """By name, in order."""
    found: dict[str, Path] = {}
    for inner in path.iterdir():
        if inner.is_dir() and not _is_clutter(inner.name):
            name = Folder(inner).name
            if found.setdefault(name, inner) != inner:
                raise ZooError(f"{path} has two folders named {name!r}; merge them")
    return dict(sorted(found.items()))
