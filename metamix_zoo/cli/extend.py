"""`extend`."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

import metamix_zoo
from metamix_zoo.cli.options import (
    Assignments,
    Compile,
    Device,
    MaxSteps,
    Plugins,
    Quiet,
    Seed,
    TimeLimit,
)
from metamix_zoo.recipe.compose import parse_overrides


def extend(
    run: Annotated[str, Argument(metavar="RUN", help="A finished run, a zoo name or a Hub id.")],
    folder: Annotated[Path, Argument(metavar="FOLDER", help="Class folders to learn.")],
    out: Annotated[Path, Option(metavar="RUN2", help="The new run's folder.")],
    data_dir: Annotated[
        Path | None, Option(help="RUN's own data, unless it is a whole run on a folder.")
    ] = None,
    seed: Seed = None,
    assignments: Assignments = None,
    max_steps: MaxSteps = None,
    time_limit: TimeLimit = None,
    device: Device = "auto",
    compile: Compile = None,
    plugins: Plugins = None,
    quiet: Quiet = False,
) -> None:
    """Add classes to a trained model, as a new run."""
    from rich import print as print_table

    from metamix_zoo.evaluation.comparison import comparison_table

    result = metamix_zoo.extend(
        run,
        folder,
        out,
        overrides=parse_overrides(assignments or [], seed),
        data_dir=data_dir,
        device=device,
        max_steps=max_steps,
        time_limit=time_limit,
        compile=compile,
        quiet=quiet,
    )
    if result.comparison:
        print_table(comparison_table(result.comparison))
