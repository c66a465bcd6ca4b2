"""`train`."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

import metamix_zoo
from metamix_zoo.cli.options import (
    Assignments,
    Compile,
    DataDir,
    Device,
    MaxSteps,
    Plugins,
    Quiet,
    Seed,
    TimeLimit,
)
from metamix_zoo.data.tree import is_output
from metamix_zoo.errors import ZooError
from metamix_zoo.recipe.compose import load_recipe, parse_overrides
from metamix_zoo.recipe.parts import is_recipe_name

_FOLDER_RECIPE = "hardmix_plus_folder"


def train(
    recipe: Annotated[
        str,
        Argument(
            metavar="RECIPE",
            help="A name from `list`, a TOML file from `show`, or a folder of class folders.",
        ),
    ],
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
    compile: Compile = None,
    tensorboard: Annotated[
        bool, Option("--tensorboard", help="Also log to RUN/tensorboard.")
    ] = False,
    plugins: Plugins = None,
    quiet: Quiet = False,
) -> None:
    """Train a recipe. The same command resumes the run."""
    if (folder := Path(recipe).expanduser()).is_dir() and not is_recipe_name(recipe):
        if data_dir is not None or is_output(path.name for path in folder.iterdir()):
            raise ZooError(
                f"{recipe} is a folder; to resume a run repeat its command, and to train on your "
                "images give their folder either as RECIPE or as --data-dir"
            )
        recipe, data_dir = _FOLDER_RECIPE, folder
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
        tensorboard=tensorboard,
        quiet=quiet,
    )
