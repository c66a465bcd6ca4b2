"""`train`."""

from pathlib import Path
from typing import Annotated

from typer import Option

import metamix_zoo
from metamix_zoo.cli.options import (
    Assignments,
    DataDir,
    Device,
    MaxSteps,
    Quiet,
    RecipeName,
    Seed,
    TimeLimit,
)
from metamix_zoo.recipe.compose import load_recipe, parse_overrides


def train(
    recipe: RecipeName,
    data_dir: DataDir = None,
    out: Annotated[
        Path | None, Option(help="The run's folder. Default: runs/RECIPE-seedN.")
    ] = None,
    seed: Seed = None,
    assignments: Assignments = None,
    max_steps: MaxSteps = None,
    time_limit: TimeLimit = None,
    keep_tasks: Annotated[
        bool, Option("--keep-tasks", help="Keep the model after each task.")
    ] = False,
    device: Device = "auto",
    compile: Annotated[
        bool | None, Option(help="Compile the step. Default: on a GPU only.")
    ] = None,
    quiet: Quiet = False,
) -> None:
    """Train a recipe. The same command resumes the run."""
    settings = load_recipe(recipe, parse_overrides(assignments or [], seed))
    metamix_zoo.train(
        settings,
        out,
        data_dir=data_dir,
        device=device,
        max_steps=max_steps,
        time_limit=time_limit,
        keep_tasks=keep_tasks,
        compile=compile,
        quiet=quiet,
    )
