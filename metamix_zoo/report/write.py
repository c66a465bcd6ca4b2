"""Writing a report's files."""

import re
from collections.abc import Callable, Iterable, Sequence
from itertools import chain
from pathlib import Path

from metamix_zoo.files import write_bytes
from metamix_zoo.outputs import check_output, starts_with
from metamix_zoo.report import tables
from metamix_zoo.report.curves import comparison_plots, row_plots, sweep_plots
from metamix_zoo.report.grouping import Group, group_results
from metamix_zoo.report.page import PAGE_START, page
from metamix_zoo.report.plots import Plot
from metamix_zoo.report.sources import FoundResults
from metamix_zoo.text import printable

PAGE = "report.html"
_PLOTS = "plots"
_PLOT_FORMATS = ("png", "pdf")
_TABLE_FILES = {
    "tables.md": (tables.MARKDOWN_START, tables.markdown),
    "tables.csv": (tables.CSV_START, tables.comma_separated),
    "tables.tex": (tables.LATEX_START, tables.latex),
}


def write_report(
    sources: Sequence[str | Path],
    out: Path,
    say: Callable[[str], None] | None = None,
    *,
    overwrite: bool = False,
) -> Path:
    """Write the page, the tables and the plots into the folder `out`, and return the page's path.

    A source is a run, a folder of runs, a zoo name or a results file. The page lists what was
    left out and why, and `say` is told the same.
    """
    out = out.expanduser()
    check_output(out / PAGE, starts_with(PAGE_START), overwrite)
    for name, (start, _) in _TABLE_FILES.items():
        check_output(out / name, starts_with(start), overwrite)
    found = FoundResults(sources)
    groups, repeats = group_results(found.results)
    left_out, all_tables, plots = (
        found.left_out + repeats,
        tables.make_tables(groups),
        _plots(groups),
    )
    names = {
        tuple(f"{stem}.{format}" for format in _PLOT_FORMATS): plot
        for named in plots.values()
        for stem, plot in named.items()
    }
    for name in chain(*names):
        check_output(out / name, _is_own_plot, overwrite)

    files = {name: render(all_tables).encode() for name, (_, render) in _TABLE_FILES.items()}
    for paths, plot in names.items():
        files.update(zip(paths, plot.render(*_PLOT_FORMATS), strict=True))
    write_bytes(out / PAGE, page(groups, all_tables, left_out, plots, files).encode())
    for name, content in files.items():
        write_bytes(out / name, content)
    # An earlier report's other plots would pass for this one's.
    for path in (out / _PLOTS).glob("[1-9]*.[0-9]*-*"):
        if f"{_PLOTS}/{path.name}" not in files and path.is_file() and _is_own_plot(path):
            path.unlink()
    if say:
        for line in left_out:
            say(printable(f"Left out: {line}"))
    return out / PAGE


def _plots(groups: list[Group]) -> dict[tuple[int, int], dict[str, Plot]]:
    plots = {}
    for section, group in enumerate(groups, 1):
        of_all = [*sweep_plots(group, groups), *comparison_plots(group.rows)]
        plots[section, 0] = _named(f"{section}.0", of_all)
        for number, row in enumerate(group.rows, 1):
            plots[section, number] = _named(f"{section}.{number} {row.label[:60]}", row_plots(row))
    return plots


def _named(prefix: str, plots: Iterable[Plot]) -> dict[str, Plot]:
    words = re.compile(r"[\w.]+", re.ASCII).findall
    return {f"{_PLOTS}/{'-'.join(words(f'{prefix} {p.title}'.lower()))}": p for p in plots}


def _is_own_plot(path: Path) -> bool:
    return path.suffix[1:] in _PLOT_FORMATS and tables.SIGNATURE.encode() in path.read_bytes()
