"""Continual-learning metrics from an accuracy matrix, clean or under corruptions.

Row i holds the accuracy on tasks 0..i after learning task i. What is undefined is None.
"""

from collections.abc import Sequence
from pathlib import Path

import torch

from metamix_zoo.errors import ZooError
from metamix_zoo.evaluation.benchmark import Benchmark, Setting
from metamix_zoo.evaluation.results import average
from metamix_zoo.evaluation.scoring import SCENARIOS, mean_of_known
from metamix_zoo.files import Document
from metamix_zoo.models.inference import InferenceNetwork
from metamix_zoo.zoo.checkpoint import WEIGHTS, load_model, task_folder
from metamix_zoo.zoo.model import ZooModel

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


def kept_models(model: ZooModel | None) -> list[Path]:
    """The folder of the model after each task but the last."""
    if model is not None and model.folder is not None:
        folders = [task_folder(model.folder, task) for task in range(len(model.tasks) - 1)]
        if all((folder / WEIGHTS).is_file() for folder in folders):
            return folders
    raise ZooError(
        "backward transfer under corruptions needs a run that was trained with --keep-tasks"
    )


def robust_backward_transfer(
    kept: Sequence[Path],
    final: Document,
    benchmark: Benchmark,
    settings: Sequence[Setting],
    precision: torch.dtype,
) -> Document:
    """Each task is scored once more, by the model that had just learned it."""
    rows = []
    for folder in kept:
        model = load_model(folder)
        classify, tasks = InferenceNetwork(model, benchmark.device, precision), model.tasks
        if final["by_task"]["images"][len(tasks) - 1]:
            scores = [benchmark.score(classify, tasks, setting, tasks[-1]) for setting in settings]
            rows.append(average(scores)["by_task"])
        else:
            rows.append({scenario: [None] * len(tasks) for scenario in SCENARIOS})
    return {
        scenario: backward_transfer([row[scenario] for row in (*rows, final["by_task"])])
        for scenario in SCENARIOS
    }
