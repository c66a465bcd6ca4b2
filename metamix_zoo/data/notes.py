"""What to tell the owner of a folder about how it was read."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np

from metamix_zoo.data.layout import Layout
from metamix_zoo.data.split import Split
from metamix_zoo.data.tree import Folder
from metamix_zoo.text import listed


def counts(layout: Layout, classes: Sequence[str], train: Split | None, test: Split) -> list[str]:
    splits = {"test": test} if train is None else {"training": train, "test": test}
    sizes = np.stack([np.bincount(s.row_labels, minlength=len(classes)) for s in splits.values()])
    present = [
        f"{name} ({'/'.join(map(str, own))})"
        for name, own in zip(classes, sizes.T, strict=True)
        if own.any()
    ]
    totals = " and ".join(f"{len(split):,} {name}" for name, split in splits.items())
    if sources := sorted({str(folder.path.parent) for folder in layout.test.values()}):
        source = f" (from {listed(sources, 2)})"
    else:
        source = "" if train is None else " (held out by content)"
    return [
        f"{layout.root.path}: {totals} images{source}",
        f"Classes ({len(present):,}; {'/'.join(splits)} images): {', '.join(present)}",
    ]


def left_out(layout: Layout) -> list[str]:
    """A line for everything in the folder that is in neither split."""
    root = layout.root
    used = {*layout.train.values(), *layout.test.values()}
    lines: list[str] = []
    loose: list[Path] = []

    def within(path: Path) -> str:
        return path.relative_to(root.path).as_posix()

    def visit(folder: Folder) -> None:
        if folder in used:
            return
        if not used.isdisjoint(folder.walk()):
            loose.extend(folder.images)
            for inner in folder.subfolders:
                visit(inner)
        elif folder.count:
            is_labelled = any(len(inner.children) > 1 for inner in folder.walk())
            why = "it is not a split in use" if is_labelled else "it has no class folders"
            lines.append(f"{within(folder.path)}/ (images: {folder.count:,}), as {why}")
        elif not any(inner.skipped for inner in folder.walk()):
            lines.append(f"{within(folder.path)}/, as it has no images")

    visit(root)
    for why in sorted({folder.skipped for folder in root.walk()} - {""}):
        skipped = [f"{within(folder.path)}/" for folder in root.walk() if folder.skipped == why]
        lines.append(f"{listed(skipped)}, as {why}")
    others = [file for folder in root.walk() for file in folder.other_files]
    for what, files in (("images in no class folder", loose), ("files of other types", others)):
        if files:
            lines.append(f"{what} ({len(files):,}): {listed([within(file) for file in files])}")
    return [f"Left out: {line}" for line in lines]
