"""The page's pictures: plots that compare a group's rows, and each row's own."""

from collections.abc import Iterator, Sequence

from metamix_zoo.corruptions.names import TEST, VALIDATION
from metamix_zoo.evaluation.metrics import Matrix
from metamix_zoo.evaluation.tables import SCENARIO_TITLES, percent
from metamix_zoo.report import curves, gallery
from metamix_zoo.report.curves import Curve
from metamix_zoo.report.grouping import Group, Row
from metamix_zoo.report.markup import Html, image, tag
from metamix_zoo.report.plots import line_plot, line_styles

_OVER_TASKS = {
    "average_accuracy": ("clean accuracy on the tasks so far", "accuracy, %"),
    "forgetting": ("forgetting over tasks", "mean fall from the best, points"),
}


def comparison_plots(group: Group) -> Iterator[Html]:
    for scenario, title in SCENARIO_TITLES.items():
        if group.conditions.corruptions:
            lines = [curves.by_severity(row, scenario) for row in group.rows]
            yield _plot(
                f"{title} accuracy by severity", lines, "severity (0: clean)", "accuracy, %"
            )
        for metric, (about, unit) in _OVER_TASKS.items():
            if any(lines := [curves.over_tasks(row, scenario, metric) for row in group.rows]):
                yield _plot(f"{title} {about}", lines, "after task", unit)


def row_pictures(row: Row) -> Iterator[Html]:
    conditions = row.entries[0].conditions
    for scenario, title in SCENARIO_TITLES.items():
        if matrix := curves.accuracy_matrix(row, scenario):
            tasks = [str(task + 1) for task in range(len(matrix))]
            caption = f"{title} accuracy matrix (clean {row.histories[0]['scored_on']} images)"
            yield _heat_map(caption, "on task", tasks, [f"after {task}" for task in tasks], matrix)
    for scenario, title in SCENARIO_TITLES.items():
        if matrix := curves.severity_matrix(row, scenario):
            names = [name.replace("_", " ") for name in conditions.corruptions]
            levels = [str(level) for level in conditions.severities]
            caption = f"{title} accuracy by corruption and severity"
            yield _heat_map(caption, "severity", levels, names, matrix)
    if m := curves.over_steps(row, "m"):
        history = row.histories[0]
        ends = [end for end in history["task_ends"] if end < max(m)]
        chains = [name for name in history["log"] if name[0] == "w" and name[1:].isdecimal()]
        w = [curves.over_steps(row, name) for name in chains]
        step = "step (dotted: a task ends)"
        yield _plot("The mixer's m: the share of the clean image", [m], step, "m", ends)
        yield _plot("The mixer's w: the weight of each chain", w, step, "w", ends, chains)


def corruption_gallery() -> Iterator[Html]:
    for name in (*TEST, *VALIDATION):
        title = name.replace("_", " ") + (" (validation)" if name in VALIDATION else "")
        picture = image(gallery.strip(name), "png", f"A house under {title}")
        yield tag("figure", tag("figcaption", title), picture)


def legend(labels: Sequence[str]) -> Html:
    items = (
        tag("li", tag("i", style=f"border-top: 3px {dash} {colour}"), label)
        for label, (colour, dash) in zip(labels, line_styles(len(labels)), strict=True)
    )
    return tag("ul", items, class_="legend")


def _plot(
    caption: str,
    lines: Sequence[Curve],
    x_label: str,
    y_label: str,
    dividers: Sequence[int] = (),
    labels: Sequence[str] = (),
) -> Html:
    picture = image(line_plot(lines, x_label, y_label, dividers), "svg+xml", caption)
    return tag("figure", tag("figcaption", caption), picture, legend(labels) if labels else "")


def _heat_map(
    caption: str, corner: str, columns: Sequence[str], names: Sequence[str], matrix: Matrix
) -> Html:
    head = tag("tr", tag("th", corner), (tag("th", column, scope="col") for column in columns))
    body = (
        tag("tr", tag("th", name, scope="row"), map(_heat_cell, line))
        for name, line in zip(names, matrix, strict=True)
    )
    table = tag("table", head, body, class_="heat")
    return tag("figure", tag("figcaption", caption), tag("div", table, class_="scroll"))


def _heat_cell(accuracy: float | None) -> Html:
    """One scale, 0 to 100, for every map, so that they can be compared by eye."""
    lightness = 98 - 0.68 * (accuracy or 0)
    ink = "#fff" if lightness < 48 else "#111"
    style = f"background:hsl(208 70% {lightness:.0f}%);color:{ink}"
    return tag("td", percent(accuracy, 0), style=style, title=percent(accuracy))
