"""Training a recipe."""

from collections.abc import Mapping
from functools import partial
from pathlib import Path
from typing import Any

import torch

from metamix_zoo.data.datasets import load_dataset
from metamix_zoo.data.migration import old_run_dataset
from metamix_zoo.devices import pick_device
from metamix_zoo.documents import read_config
from metamix_zoo.errors import ZooError
from metamix_zoo.models.architecture import Architecture
from metamix_zoo.progress import Reporter
from metamix_zoo.recipe.compose import load_recipe
from metamix_zoo.recipe.schema import Recipe
from metamix_zoo.training.loop import RunOptions, TrainResult, execute
from metamix_zoo.training.run import Plan
from metamix_zoo.training.run_folder import check_usable, default_folder
from metamix_zoo.training.schedule import Schedule
from metamix_zoo.training.step import new_step
from metamix_zoo.training.stopping import StopRequests
from metamix_zoo.zoo.backbones import describe_network, load_backbone
from metamix_zoo.zoo.checkpoint import CONFIG, make_config


def train(
    recipe: Recipe | str | Path,
    out: Path | str | None = None,
    *,
    overrides: Mapping[str, Any] | None = None,
    data_dir: Path | str | None = None,
    device: str | torch.device = "auto",
    max_steps: int | None = None,
    time_limit: float | None = None,
    keep_tasks: bool = False,
    compile: bool | None = None,
    tensorboard: bool = False,
    quiet: bool = False,
) -> TrainResult:
    """Train a recipe in the folder `out`, or go on with the run that is there.

    `max_steps` (a total) and `time_limit` (seconds) pause the run and leave a loadable model.
    Ctrl-C and SIGTERM take their usual effect once the run is saved. `compile` is on by default
    in long runs on a GPU.
    """
    stop, reporter = StopRequests(time_limit), Reporter(quiet)
    options = RunOptions(
        pick_device(device), max_steps, keep_tasks, compile, tensorboard, stop, reporter
    )
    recipe = load_recipe(recipe, overrides)
    folder = default_folder(recipe) if out is None else Path(out).expanduser()
    check_usable(folder, recipe)
    return execute(plan_run(recipe, data_dir, folder), folder, options)


def plan_run(recipe: Recipe, data_dir: Path | str | None, folder: Path) -> Plan:
    # A run keeps the backbone that it began with, wherever the Hub's branch has moved.
    begun = (folder / CONFIG).is_file()
    network = read_config(folder / CONFIG) if begun else describe_network(recipe)
    data = recipe.data
    dataset = old_run_dataset(folder, data_dir) or load_dataset(
        data.name, data_dir, data.size, data.own
    )
    if len(dataset.classes) < 2:
        raise ZooError(f"{dataset.classes[0]!r} is the only class; a classifier needs at least two")
    schedule = Schedule(recipe, dataset)

    config = make_config(recipe, dataset, schedule.tasks, network)
    prepare = (
        partial(load_backbone, recipe=recipe, config=config) if recipe.model.pretrained else None
    )
    architecture = Architecture(**config["model_args"])
    first_state = partial(new_step, recipe, len(dataset.classes), architecture, prepare)
    return Plan(recipe, config, schedule, first_state)
