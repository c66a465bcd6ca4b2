"""`eval`."""

from pathlib import Path
from typing import Annotated

from typer import Option

import metamix_zoo
from metamix_zoo.cli.options import Corruptions, DataDir, Device, ModelName, Quiet, Severities
from metamix_zoo.files import check_writable, write_document
from metamix_zoo.zoo.index import DEFAULT_MODEL, full_name


def evaluate(
    model: ModelName = DEFAULT_MODEL,
    corruptions: Corruptions = "all",
    severities: Severities = "all",
    data_dir: DataDir = None,
    released_dir: Annotated[
        Path | None, Option(help="Use the released CIFAR-C arrays in this folder.")
    ] = None,
    split: Annotated[
        str, Option(help="test, validation, or auto: validation if the run held one out.")
    ] = "auto",
    limit: Annotated[
        int | None, Option(min=1, help="Score a balanced sample of this size.")
    ] = None,
    seed: Annotated[int, Option(help="Of the generated corruptions.")] = 0,
    backward_transfer: Annotated[
        bool,
        Option("--backward-transfer", help="Also under corruptions; needs train --keep-tasks."),
    ] = False,
    json: Annotated[
        Path | None, Option(help="The results file. Default: in RUN/results, or here.")
    ] = None,
    batch_size: Annotated[int | None, Option(min=1)] = None,
    device: Device = "auto",
    precision: Annotated[str, Option(help="auto, float32, bfloat16 or float16.")] = "auto",
    quiet: Quiet = False,
) -> None:
    """Score a model on clean and corrupted images."""
    from rich import print as print_table

    from metamix_zoo.evaluation.results import file_name
    from metamix_zoo.evaluation.tables import results_heading, results_table
    from metamix_zoo.zoo.checkpoint import RESULTS

    loaded = metamix_zoo.create_model(model)
    run = Path(model).expanduser()
    in_run = not full_name(model) and run.is_dir()
    folder, prefix = (run / RESULTS, "") if in_run else (Path(), Path(f"{loaded.name}-").name)
    check_writable(json or folder / "results.json")
    results = metamix_zoo.evaluate(
        loaded,
        corruptions=corruptions,
        severities=severities,
        data_dir=data_dir,
        released_dir=released_dir,
        split=split,
        limit=limit,
        seed=seed,
        backward_transfer=backward_transfer,
        batch_size=batch_size,
        device=device,
        precision=precision,
        quiet=quiet,
    )
    print(results_heading(results))
    print_table(results_table(results))
    path = json or folder / f"{prefix}{file_name(results)}"
    write_document(path, results)
    print(f"Results are in {path}")
