"""The numbers behind the pictures: a row's seeds, pooled."""

from collections import defaultdict
from collections.abc import Iterable

from metamix_zoo.evaluation.metrics import Matrix, summarise
from metamix_zoo.evaluation.results import averaged_names
from metamix_zoo.evaluation.scoring import mean_of_known
from metamix_zoo.report.entry import CLEAN
from metamix_zoo.report.grouping import Estimate, Row

Curve = dict[int, Estimate]


def by_severity(row: Row, scenario: str) -> Curve:
    """Robust accuracy at each severity; severity 0 is the clean images."""
    points: list[tuple[int, float | None]] = []
    for entry in row.entries:
        points.append((0, entry.scores[scenario][CLEAN]))
        names = averaged_names(entry.conditions.corruptions)
        levels = zip(*(entry.by_severity[scenario][name] for name in names), strict=True)
        points += zip(entry.conditions.severities, map(mean_of_known, levels), strict=True)
    return _pooled(points)


def over_tasks(row: Row, scenario: str, metric: str) -> Curve:
    """A metric of the accuracy matrix as it stood after each task."""
    matrices = [history["accuracy_matrix"][scenario] for history in row.histories]
    return _pooled(
        (tasks, summarise(matrix[:tasks])[metric])
        for matrix in matrices
        for tasks in range(1, len(matrix) + 1)
    )


def over_steps(row: Row, logged: str) -> Curve:
    logs = [history["log"] for history in row.histories if logged in history["log"]]
    return _pooled(point for log in logs for point in zip(log["step"], log[logged], strict=True))


def accuracy_matrix(row: Row, scenario: str) -> Matrix:
    return _mean_matrix([history["accuracy_matrix"][scenario] for history in row.histories])


def severity_matrix(row: Row, scenario: str) -> Matrix:
    """A line for each corruption, a column for each severity."""
    return _mean_matrix([entry.by_severity[scenario].values() for entry in row.entries])


def _mean_matrix(matrices: Iterable[Iterable[Iterable[float | None]]]) -> Matrix:
    return [
        [mean_of_known(seeds) for seeds in zip(*lines, strict=True)]
        for lines in zip(*matrices, strict=True)
    ]


def _pooled(points: Iterable[tuple[int, float | None]]) -> Curve:
    values = defaultdict(list)
    for x, y in points:
        if y is not None:
            values[x].append(y)
    return {x: Estimate.of(values[x]) for x in sorted(values)}
