"""Arguments and options that several commands share."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from metamix_zoo.recipe.plugins import load_plugins

Plugins = Annotated[
    list[str] | None,
    Option(
        "--plugin",
        metavar="MODULE_OR_FILE",
        help="Python code that registers your own parts.",
        callback=lambda sources: load_plugins(sources or ()),
    ),
]
RecipeName = Annotated[
    str, Argument(metavar="RECIPE", help="A name from `list`, or a TOML file from `show`.")
]
ModelName = Annotated[str, Argument(metavar="MODEL", help="A zoo name, a run folder or a Hub id.")]
Assignments = Annotated[
    list[str] | None,
    Option("--set", metavar="KEY=VALUE", help="Change a setting, such as train.lr=0.1."),
]
Seed = Annotated[int | None, Option(help="Short for --set train.seed=N.", metavar="N")]
DataDir = Annotated[
    Path | None, Option(help="Where the data is. Default: $METAMIX_ZOO_DATA, else the Hub.")
]
Corruptions = Annotated[
    str, Option(help="all, validation, none, or families and names, such as noise,fog.")
]
Severities = Annotated[str, Option(help="all, or such as 3, 1,3,5 or 1-3.")]
Device = Annotated[str, Option(help="auto, cpu, cuda or cuda:N.")]
TimeLimit = Annotated[
    float | None, Option(min=0, metavar="SECONDS", help="Save and pause after this long.")
]
MaxSteps = Annotated[int | None, Option(min=0, help="Save and pause at this step of the run.")]
Quiet = Annotated[bool, Option("--quiet", "-q", help="Show no progress.")]
Compile = Annotated[bool | None, Option(help="Compile the step. Default: in long runs on a GPU.")]
Overwrite = Annotated[
    bool, Option("--overwrite", help="Replace a file that is not an earlier output of this kind.")
]
