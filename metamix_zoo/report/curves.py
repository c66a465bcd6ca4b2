"""Which plots a report has, and the numbers behind them: a row's seeds, pooled."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from itertools import groupby, product
from string import digits

from metamix_zoo.documents import Matrix, Scenario
from metamix_zoo.evaluation.metrics import summarise
from metamix_zoo.evaluation.results import averaged_names
from metamix_zoo.evaluation.scoring import mean_of_known
from metamix_zoo.evaluation.terminal import SCENARIO_TITLES
from metamix_zoo.recipe.flat import differences
from metamix_zoo.report.classes import Confusion
from metamix_zoo.report.grouping import Estimate, Group, Row, label, show_value
from metamix_zoo.report.plots import Curve, HeatMap, LinePlot, Plot
from metamix_zoo.report.result import CLEAN, PARENT

_OVER_TASKS = {
    "average_accuracy": ("clean accuracy on the tasks so far", "accuracy, %"),
    "forgetting": ("forgetting over tasks", "mean fall from the best, points"),
}


def comparison_plots(rows: list[Row]) -> Iterator[Plot]:
    for scenario, title in SCENARIO_TITLES.items():
        if rows[0].results[0].conditions.corruptions:
            yield severity_plot(rows, scenario)
        for metric, (about, unit) in _OVER_TASKS.items():
            curves = {row.label: over_tasks(row, scenario, metric) for row in rows}
            if any(max(curve, default=1) > 1 for curve in curves.values()):
                yield LinePlot(f"{title} {about}", "after task", unit, curves)


def sweep_plots(group: Group, groups: list[Group]) -> Iterator[Plot]:
    """Accuracy against each setting in which rows of one recipe differ.

    Each size of buffer has a group of its own, so the first such group plots the rows of all.
    """
    related = [
        g for g in groups if g.conditions.with_any_buffer() == group.conditions.with_any_buffer()
    ]
    if related[0] is not group:
        return
    rows = {row.results[0].path: row for g in related for row in g.rows if row.results[0].recipe}
    by_name = defaultdict(list)
    for row in rows.values():
        by_name[row.results[0].name].append(row)
    series: dict[str, dict[str, dict[str, Row]]] = defaultdict(lambda: defaultdict(dict))
    order = {}
    for namesakes in by_name.values():
        settings = [row.results[0].settings for row in namesakes]
        swept = sorted({key for each in settings for key in differences(each, settings[0])})
        for key, (row, own) in product(swept, zip(namesakes, settings, strict=True)):
            line = label(row.results[0], {other: own.get(other) for other in swept if other != key})
            value, tick = own.get(key), show_value(own.get(key))
            series[key][line][tick] = row
            order[tick] = value if isinstance(value, int | float) else 0, tick
    series.pop(PARENT, None)
    for (key, found), (scenario, title) in product(series.items(), SCENARIO_TITLES.items()):
        if lines := {line: points for line, points in found.items() if len(points) > 1}:
            ticks = sorted(
                {tick for points in lines.values() for tick in points}, key=order.__getitem__
            )
            curves: dict[str, Curve] = {
                line: {
                    x: points[tick].score(scenario, group.headline)
                    for x, tick in enumerate(ticks)
                    if tick in points
                }
                for line, points in lines.items()
            }
            accuracy = f"{group.headline.capitalize()} {title} accuracy"
            yield LinePlot(f"{accuracy} by {key}", key, f"{accuracy}, %", curves, ticks=ticks)


def row_plots(row: Row) -> Iterator[Plot]:
    conditions = row.results[0].conditions
    for scenario, title in SCENARIO_TITLES.items():
        if (matrix := accuracy_matrix(row, scenario)) and len(matrix[-1]) > 1:
            about = f"{title} accuracy matrix (clean {row.histories[0]['scored_on']} images)"
            tasks = [str(task + 1) for task in range(len(matrix[-1]))]
            learned = [str(len(line)) for line in matrix]
            yield HeatMap(about, "on task", "after task", tasks, learned, matrix)
        if matrix := _mean_matrix(result.by_severity[scenario].values() for result in row.results):
            about = f"{title} accuracy by corruption and severity"
            names = [name.replace("_", " ") for name in conditions.corruptions]
            yield HeatMap(about, "severity", "", [*map(str, conditions.severities)], names, matrix)
    if confusion := Confusion.of(row):
        yield confusion.plot()
    for history in row.histories[:1]:
        logged = [name for name, values in history["log"].items() if values and name != "step"]
        ends = [end for end in history["task_ends"] if end < history["steps"]]
        # Numbered series, such as w1 to w3, share a plot.
        for stem, names_of_stem in groupby(logged, lambda name: name.rstrip(digits)):
            curves = {name: over_steps(row, name) for name in names_of_stem}
            yield LinePlot(f"{stem} in training", "step (dotted: a task ends)", stem, curves, ends)


def severity_plot(rows: Iterable[Row], scenario: Scenario) -> LinePlot:
    title, curves = SCENARIO_TITLES[scenario], {r.label: by_severity(r, scenario) for r in rows}
    return LinePlot(
        f"{title} accuracy by severity", "severity (0: clean)", f"{title} accuracy, %", curves
    )


def by_severity(row: Row, scenario: str) -> Curve:
    points: list[tuple[int, float | None]] = []
    for result in row.results:
        points.append((0, result.scores[scenario][CLEAN]))
        names = averaged_names(result.conditions.corruptions)
        levels = zip(*(result.by_severity[scenario][name] for name in names), strict=True)
        points += zip(result.conditions.severities, map(mean_of_known, levels), strict=True)
    return _pooled(points)


def over_tasks(row: Row, scenario: Scenario, metric: str) -> Curve:
    """A metric of the accuracy matrix as it stood after each task."""
    matrices = [history["accuracy_matrix"][scenario] for history in row.histories]
    return _pooled(
        (len(line), summarise(matrix[:count])[metric])
        for matrix in matrices
        for count, line in enumerate(matrix, 1)
    )


def over_steps(row: Row, logged: str) -> Curve:
    logs = [history["log"] for history in row.histories if logged in history["log"]]
    return _pooled(point for log in logs for point in zip(log["step"], log[logged], strict=True))


def accuracy_matrix(row: Row, scenario: Scenario) -> Matrix:
    return _mean_matrix(history["accuracy_matrix"][scenario] for history in row.histories)


def _mean_matrix(matrices: Iterable[Iterable[Iterable[float | None]]]) -> Matrix:
    return [
        [mean_of_known(seeds) for seeds in zip(*lines, strict=True)]
        for lines in zip(*matrices, strict=True)
    ]


def _pooled(points: Iterable[tuple[float, float | None]]) -> Curve:
    values = defaultdict(list)
    for x, y in points:
        if y is not None:
            values[x].append(y)
    return {x: Estimate.of(values[x]) for x in sorted(values)}
