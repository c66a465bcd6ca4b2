"""The report as one HTML page that loads nothing and runs no script."""

import re
from base64 import b64encode
from collections.abc import Mapping, Sequence

from jinja2 import Environment, PackageLoader, StrictUndefined

from metamix_zoo import __version__
from metamix_zoo.corruptions.names import TEST, VALIDATION
from metamix_zoo.evaluation.terminal import SCENARIO_TITLES
from metamix_zoo.report import captions, classes, gallery
from metamix_zoo.report.grouping import Group
from metamix_zoo.report.plots import Plot
from metamix_zoo.report.tables import LEGEND, SIGNATURE, Table
from metamix_zoo.text import printable

PAGE_START = f"<!doctype html><!-- {SIGNATURE} -->"

_TEMPLATES = Environment(
    loader=PackageLoader(__package__, "."),
    autoescape=True,
    undefined=StrictUndefined,
    trim_blocks=True,
    finalize=lambda value: printable(value) if type(value) is str else value,
)
_TEMPLATES.filters["png"] = lambda content: f"data:image/png;base64,{b64encode(content).decode()}"
# A narrow screen should break a name between its parts, not inside "cifar100".
_TEMPLATES.filters["name_parts"] = re.compile(r"(?<=_)|(?=\.[a-z])").split


def page(
    groups: Sequence[Group],
    tables: Sequence[Table],
    left_out: Sequence[str],
    plots: Mapping[tuple[int, int], Mapping[str, Plot]],
    files: Mapping[str, bytes],
) -> str:
    """`plots` are by section and row (0: all its rows), then by their name in `files`."""
    return PAGE_START + _TEMPLATES.get_template("page.html").render(
        groups=groups,
        tables=tables,
        left_out=left_out,
        captions=captions,
        classes=classes,
        plots=plots,
        files=files,
        gallery={name: gallery.strip(name) for name in (*TEST, *VALIDATION)},
        validation=VALIDATION,
        scenarios=SCENARIO_TITLES,
        legend=LEGEND,
        footer=f"{SIGNATURE}, version {__version__}",
    )
