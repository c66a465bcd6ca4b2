"""The report as one HTML page that loads nothing and runs no script."""

import re
from collections.abc import Iterator, Sequence
from pathlib import Path

from metamix_zoo import __version__
from metamix_zoo.evaluation.tables import SCENARIO_TITLES
from metamix_zoo.report import gallery
from metamix_zoo.report.captions import cautions, facts, heading
from metamix_zoo.report.entry import CLEAN, ROBUST
from metamix_zoo.report.formats import SIGNATURE, figure
from metamix_zoo.report.grouping import Group, Row
from metamix_zoo.report.markup import Html, tag
from metamix_zoo.report.pictures import comparison_plots, corruption_gallery, legend, row_pictures
from metamix_zoo.report.table import LEGEND, Cell, Table, column_title

PAGE_START = f"<!doctype html><!-- {SIGNATURE} -->"
_MOST_OPEN_ROWS = 2
_TITLE = "Corruption robustness in continual learning"


def page(groups: Sequence[Group], tables: Sequence[Table], left_out: Sequence[str]) -> str:
    head = tag(
        "head",
        tag("meta", charset="utf-8"),
        tag("meta", name="viewport", content="width=device-width, initial-scale=1"),
        tag("title", _TITLE),
        tag("link", rel="icon", href="data:,"),
        tag("style", Html(Path(__file__).with_name("page.css").read_text("utf-8"))),
    )
    sections = (
        _section(number, group, [table for table in tables if table.group is group])
        for number, group in enumerate(groups, 1)
    )
    body = tag(
        "body",
        _header(groups, len(left_out)),
        sections,
        _gallery(),
        _left_out(left_out) if left_out else "",
        tag("footer", f"{SIGNATURE}, version {__version__}"),
    )
    return f"{PAGE_START}\n{tag('html', head, body, lang='en')}\n"


def _header(groups: Sequence[Group], left_out: int) -> Html:
    links = [(f"#group-{n}", f"{n}. {heading(group)}") for n, group in enumerate(groups, 1)]
    links.append(("#gallery", "The corruptions"))
    if left_out:
        links.append(("#left-out", f"Left out ({left_out})"))
    about = (
        f"{LEGEND} Class-IL chooses among all the classes learned, Task-IL among those of the "
        "image's own task. Each section holds results that were measured alike; figures in "
        "different sections are not comparable."
    )
    nav = tag("nav", (tag("a", text, href=target) for target, text in links))
    return tag("header", tag("h1", _TITLE), tag("p", about, class_="note"), nav)


def _section(number: int, group: Group, tables: Sequence[Table]) -> Html:
    warnings = " ".join(cautions(group))
    return tag(
        "section",
        tag("h2", f"{number}. {heading(group)}"),
        tag("p", warnings, class_="caution") if warnings else "",
        tag("p", " ".join(facts(group)), class_="note"),
        _overview(group, tables),
        (part for table in tables if group.conditions.corruptions for part in _table(table)),
        _comparison(group),
        (_details(row, is_open=len(group.rows) <= _MOST_OPEN_ROWS) for row in group.rows),
        id=f"group-{number}",
    )


def _overview(group: Group, tables: Sequence[Table]) -> Html:
    kinds = (ROBUST, CLEAN) if group.conditions.corruptions else (CLEAN,)
    families = [(SCENARIO_TITLES[table.scenario], len(kinds)) for table in tables]
    rows = [(row, [table.cell(row, k) for table in tables for k in kinds]) for row in group.rows]
    return _figures(families, [kind.capitalize() for kind in kinds] * len(tables), rows, "overview")


def _table(table: Table) -> Iterator[Html]:
    yield tag("h3", f"Table {table.number}. {SCENARIO_TITLES[table.scenario]} by corruption")
    yield tag("p", "Scroll sideways for the other corruptions.", class_="note narrow-only")
    rows = [(row, table.cells(row)) for row in table.group.rows]
    yield _figures(table.families, [*map(column_title, table.columns)], rows, "full")


def _figures(
    families: Sequence[tuple[str, int]],
    titles: Sequence[str],
    rows: Sequence[tuple[Row, list[Cell]]],
    kind: str,
) -> Html:
    spans = (tag("th", title, colspan=span, class_="family") for title, span in families)
    head = tag(
        "thead",
        tag("tr", tag("th", "Method", rowspan=2, class_="method"), tag("td"), spans),
        tag("tr", (tag("th", title, scope="col") for title in ("Seeds", *titles))),
    )
    lines = (
        tag(
            "tr",
            tag("th", _breakable(row.label), scope="row", class_="method"),
            tag("td", str(len(row.entries))),
            (tag("td", Html(figure(cell, "<b>{}</b>", "<small>±{}</small>"))) for cell in cells),
        )
        for row, cells in rows
    )
    table = tag("table", head, tag("tbody", lines), class_=f"figures {kind}")
    return tag("div", table, class_="scroll", tabindex=0)


def _breakable(label: str) -> Iterator[str]:
    """A narrow screen should break a name between its parts, not inside "cifar100"."""
    for part in re.split(r"(?<=_)|(?=\.[a-z])", label):
        yield from (part, tag("wbr"))


def _comparison(group: Group) -> list[Html]:
    if not (plots := list(comparison_plots(group))):
        return []
    return [
        tag("h3", "Severity and forgetting"),
        legend([row.label for row in group.rows]),
        tag("div", plots, class_="grid"),
    ]


def _details(row: Row, is_open: bool) -> Html | str:
    if not (pictures := list(row_pictures(row))):
        return ""
    seeds = sorted(entry.seed for entry in row.entries if entry.seed is not None)
    about = f" seed{'s' * (len(seeds) > 1)} {', '.join(map(str, seeds))}" if seeds else ""
    return tag(
        "details",
        tag("summary", row.label, tag("span", about, class_="note")),
        tag("div", pictures, class_="grid pairs"),
        **({"open": ""} if is_open else {}),
    )


def _gallery() -> Html:
    about = f"A drawn {gallery.SIZE} px image: clean, then at severities 1 to 5."
    return tag(
        "section",
        tag("h2", "The corruptions"),
        tag("p", about, class_="note"),
        tag("div", corruption_gallery(), class_="grid gallery"),
        id="gallery",
    )


def _left_out(lines: Sequence[str]) -> Html:
    items = tag("ul", (tag("li", line) for line in lines))
    return tag("section", tag("h2", "Left out"), items, id="left-out")
