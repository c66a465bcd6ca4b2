"""Training a recipe."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import torch

from metamix_zoo.devices import pick_device
from metamix_zoo.progress import Reporter
from metamix_zoo.recipe.compose import load_recipe
from metamix_zoo.recipe.schema import Recipe
from metamix_zoo.training.loop import RunOptions, TrainResult, execute
from metamix_zoo.training.plan import plan_run
from metamix_zoo.training.run_folder import check_usable, default_folder
from metamix_zoo.training.stopping import StopRequests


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
