"""Continual-learning metrics from an accuracy matrix. What is undefined is None."""

from metamix_zoo.documents import Matrix, Metrics
from metamix_zoo.evaluation.scoring import known, mean_of_known


def summarise(matrix: Matrix) -> Metrics:
    return {
        "average_accuracy": mean_of_known(matrix[-1]) if matrix else None,
        "backward_transfer": backward_transfer(matrix),
        "forgetting": forgetting(matrix),
    }


def backward_transfer(matrix: Matrix) -> float | None:
    """The mean change on each earlier task since it was learned."""
    return mean_of_known(history[-1] - history[0] for history in _histories(matrix))


def forgetting(matrix: Matrix) -> float | None:
    """The mean fall on each earlier task from its best before the last task."""
    return mean_of_known(max(history[:-1]) - history[-1] for history in _histories(matrix))


def _histories(matrix: Matrix) -> list[list[float]]:
    columns = ([row[task] for row in matrix[task:]] for task in range(len(matrix) - 1))
    return [history for history in map(known, columns) if len(history) > 1]
