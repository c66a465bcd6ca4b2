"""Continual-learning metrics from an accuracy matrix.

Row i holds the accuracy on tasks 0..i after learning task i. What is undefined is None.
"""

from metamix_zoo.evaluation.scoring import mean_of_known
from metamix_zoo.files import Document

Matrix = list[list[float | None]]


def summarise(matrix: Matrix) -> Document:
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
    known = ([value for value in column if value is not None] for column in columns)
    return [history for history in known if len(history) > 1]
