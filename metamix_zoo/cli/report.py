"""`report`."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from metamix_zoo.cli.options import Overwrite, Plugins
from metamix_zoo.progress import Reporter
from metamix_zoo.text import printable


def report(
    sources: Annotated[
        list[str],
        Argument(metavar="RUN...", help="Runs, folders of runs, zoo names or results files."),
    ],
    out: Annotated[Path, Option(help="The folder for the page, tables and plots.")] = Path(
        "report"
    ),
    overwrite: Overwrite = False,
    plugins: Plugins = None,
) -> None:
    """Compare runs: an HTML page, tables as Markdown, CSV and LaTeX, and plots."""
    from metamix_zoo.report.write import write_report

    page = write_report(sources, out, Reporter().say, overwrite=overwrite)
    print(printable(f"The report is {page}; its tables and plots are beside it"))
