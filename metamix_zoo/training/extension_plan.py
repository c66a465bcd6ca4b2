"""The recipe, data and task map of a run that extends another."""

from collections.abc import Mapping
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import torch

from metamix_zoo.data.extension import extended_data
from metamix_zoo.data.migration import old_run_dataset
from metamix_zoo.data.tasks import classes_in
from metamix_zoo.documents import Matrix, Parent, Scenario, read_history
from metamix_zoo.errors import ZooError
from metamix_zoo.recipe.compose import load_recipe
from metamix_zoo.recipe.registry import find
from metamix_zoo.recipe.schema import OWN_DATA, DataSettings, Recipe
from metamix_zoo.training.parent_run import ParentRun
from metamix_zoo.training.run import Plan
from metamix_zoo.training.schedule import Schedule
from metamix_zoo.zoo.checkpoint import HISTORY, make_config
from metamix_zoo.zoo.model import ZooModel

# What the inherited tensors are shaped or filled by.
_INHERITED = (
    "protocol",
    "data.",
    "model.",
    "train.optimizer",
    "train.whiten",
    "learner.name",
    "learner.buffer_size",
    "augmentation.name",
)


def plan_extension(
    model: ZooModel,
    folder: Path | str,
    out: Path,
    overrides: Mapping[str, Any],
    data_dir: Path | str | None,
    device: torch.device,
) -> Plan:
    fixed = [
        f"{kind}.{key}"
        for kind in ("learner", "augmentation")
        for key in find(kind, getattr(model.recipe, kind)["name"]).code.fixed_settings
    ]
    for key in overrides:
        if key.startswith(_INHERITED) or key in fixed:
            raise ZooError(f"{key} comes from the earlier run and cannot change in an extension")
    parent = ParentRun(model, data_dir)
    dataset, corrections = old_run_dataset(out, folder), None
    if dataset is None:
        dataset, corrections = extended_data(folder, model.class_names, parent.test, parent.trained)
    learned = set(classes_in(model.tasks))
    added = sorted(set(dataset.train.row_labels.tolist()) - learned)
    tasks = [*model.tasks, added] if added else model.tasks
    recipe = _recipe(model, [[dataset.classes[c] for c in task] for task in tasks], overrides)
    schedule = Schedule(recipe, dataset, extends=True)
    config = make_config(recipe, dataset, tasks, model.config)
    config["extends"] = Parent(
        name=model.name, sha256=model.header["sha256"], overrides=dict(overrides)
    )
    return Plan(
        recipe,
        config,
        schedule,
        partial(parent.grown_state, recipe, len(dataset.classes), corrections, device),
        _earlier_rows(model, schedule.first_task),
    )


def _recipe(model: ZooModel, tasks: list[list[str]], overrides: Mapping[str, Any]) -> Recipe:
    earlier = model.recipe
    settings: dict[str, float] = {}
    recipe = replace(earlier, data=DataSettings(OWN_DATA, earlier.data.size, tasks))
    if earlier.data.name != OWN_DATA:
        # A benchmark's schedule is made for thousands of images a task.
        usual = load_recipe(recipe.name).train
        settings["train.min_task_steps"] = usual.min_task_steps
        if earlier.train.head_lr_factor == 1:  # any other was chosen for this model's train.lr
            settings["train.head_lr_factor"] = usual.head_lr_factor
    return load_recipe(recipe, {**settings, **overrides})


def _earlier_rows(model: ZooModel, count: int) -> dict[Scenario, Matrix]:
    """Rows that were scored on other images than the test set do not carry over."""
    assert model.folder is not None
    path = model.folder / HISTORY
    if path.is_file() and (history := read_history(path))["scored_on"] == "test":
        return {name: matrix[:count] for name, matrix in history["accuracy_matrix"].items()}
    return {}
