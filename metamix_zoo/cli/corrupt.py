"""`corrupt`."""

import sys
from pathlib import Path
from typing import Annotated

from typer import Argument, Exit, Option

from metamix_zoo.cli.options import Corruptions, Overwrite, Quiet, Severities
from metamix_zoo.corruptions.names import select, select_severities
from metamix_zoo.errors import ZooError
from metamix_zoo.text import printable


def corrupt(
    folder: Annotated[Path, Argument(metavar="FOLDER", help="Any folder of images.")],
    out: Annotated[Path, Option(metavar="DIR", help="A new or empty folder.")],
    corruptions: Corruptions = "all",
    severities: Severities = "3",
    seed: int = 0,
    overwrite: Overwrite = False,
    quiet: Quiet = False,
) -> None:
    """Write corrupted copies of a folder of images."""
    names, levels = select(corruptions), select_severities(severities)
    if not names:
        raise ZooError("name at least one corruption")
    from metamix_zoo.evaluation.corrupted_copies import corrupt_folder
    from metamix_zoo.progress import Reporter

    count, unreadable = corrupt_folder(
        folder.expanduser(), out.expanduser(), names, levels, seed, Reporter(quiet), overwrite
    )
    for message in unreadable:
        print(f"Error: {printable(message)}", file=sys.stderr)
    where = printable(str(out / "CORRUPTION" / "SEVERITY"))
    print(f"Wrote {count:,} images in {len(names) * len(levels)} settings to {where}")
    if unreadable:
        raise Exit(1)
