"""Backward transfer under corruptions, from the models that a run kept after each task."""

from collections.abc import Sequence
from pathlib import Path

import torch

from metamix_zoo.documents import Scenario, Score
from metamix_zoo.errors import ZooError
from metamix_zoo.evaluation.benchmark import Benchmark, Setting
from metamix_zoo.evaluation.metrics import backward_transfer
from metamix_zoo.evaluation.results import average
from metamix_zoo.evaluation.scoring import SCENARIOS, without_images
from metamix_zoo.models.inference import InferenceNetwork
from metamix_zoo.zoo.checkpoint import WEIGHTS, load_model, task_folder
from metamix_zoo.zoo.model import ZooModel


def kept_models(model: ZooModel | None) -> list[Path]:
    """The folder of the model after each task but the last."""
    if model is not None and model.folder is not None:
        folders = [task_folder(model.folder, task) for task in range(len(model.tasks) - 1)]
        if all((folder / WEIGHTS).is_file() for folder in folders):
            return folders
    raise ZooError(
        "backward transfer under corruptions needs the model after each task, which `train "
        "--keep-tasks` keeps; joint training and extensions have none"
    )


def robust_backward_transfer(
    kept: Sequence[Path],
    final: Score,
    benchmark: Benchmark,
    settings: Sequence[Setting],
    precision: torch.dtype,
) -> dict[Scenario, float | None]:
    """Each task is scored once more, by the model that had just learned it."""
    rows = []
    for folder in kept:
        model = load_model(folder)
        classify, tasks = InferenceNetwork(model, benchmark.device, precision), model.tasks
        if final["by_task"]["images"][len(tasks) - 1]:
            scores = [benchmark.score(classify, tasks, setting, tasks[-1]) for setting in settings]
            rows.append(average(scores)["by_task"])
        else:
            rows.append(without_images(len(tasks)))
    return {
        scenario: backward_transfer([row[scenario] for row in (*rows, final["by_task"])])
        for scenario in SCENARIOS
    }
