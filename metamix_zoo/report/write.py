"""Writing a report's files."""

from collections.abc import Callable, Sequence
from pathlib import Path

from metamix_zoo.errors import ZooError
from metamix_zoo.files import check_writable, write_bytes
from metamix_zoo.report import tables as formats
from metamix_zoo.report.grouping import group_results
from metamix_zoo.report.page import PAGE_START, page
from metamix_zoo.report.sources import Collection
from metamix_zoo.report.tables import make_tables
from metamix_zoo.text import printable

PAGE = "report.html"
_TABLE_FILES = {
    "tables.md": (formats.MARKDOWN_START, formats.markdown),
    "tables.csv": (formats.CSV_START, formats.comma_separated),
    "tables.tex": (formats.LATEX_START, formats.latex),
}


def write_report(
    sources: Sequence[str | Path], out: Path, say: Callable[[str], None] | None = None
) -> Path:
    """Write the page and the tables into the folder `out`, and return the page's path.

    A source is a run, a folder of runs, a zoo name or a results file. The page lists what was
    left out and why, and `say` is told the same.
    """
    out = out.expanduser()
    _check_replaceable(out / PAGE, PAGE_START)
    for name, (start, _) in _TABLE_FILES.items():
        _check_replaceable(out / name, start)
    found = Collection(sources)
    groups, repeats = group_results(found.results)
    left_out = found.left_out + repeats
    tables = make_tables(groups)
    texts = {name: render(tables) for name, (_, render) in _TABLE_FILES.items()}
    texts[PAGE] = page(groups, tables, left_out)
    for name, text in texts.items():
        write_bytes(out / name, text.encode())
    if say:
        for line in left_out:
            say(printable(f"Left out: {line}"))
    return out / PAGE


def _check_replaceable(path: Path, start: str) -> None:
    check_writable(path)
    if path.exists() and not path.read_bytes().startswith(start.encode()):
        raise ZooError(f"{path} is not from an earlier report; choose another folder with --out")
