"""Writing a report's files."""

from collections.abc import Callable, Sequence
from pathlib import Path

from metamix_zoo.files import write_bytes
from metamix_zoo.outputs import check_output, starts_with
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
    sources: Sequence[str | Path],
    out: Path,
    say: Callable[[str], None] | None = None,
    *,
    overwrite: bool = False,
) -> Path:
    """Write the page and the tables into the folder `out`, and return the page's path.

    A source is a run, a folder of runs, a zoo name or a results file. The page lists what was
    left out and why, and `say` is told the same.
    """
    out = out.expanduser()
    check_output(out / PAGE, starts_with(PAGE_START), overwrite)
    for name, (start, _) in _TABLE_FILES.items():
        check_output(out / name, starts_with(start), overwrite)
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
