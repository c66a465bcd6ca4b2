"""`eval`."""

import sys
from contextlib import redirect_stdout, suppress
from fractions import Fraction
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

import metamix_zoo
from metamix_zoo.cli.options import (
    Corruptions,
    DataDir,
    Device,
    Overwrite,
    Plugins,
    Quiet,
    Severities,
)
from metamix_zoo.documents import Setup, read_results
from metamix_zoo.errors import ZooError
from metamix_zoo.outputs import check_output, is_standard_output
from metamix_zoo.text import printable
from metamix_zoo.zoo.index import DEFAULT_MODEL, full_name


def evaluate(
    model: Annotated[
        str,
        Argument(
            metavar="MODEL",
            help="A zoo name, a run folder or a Hub id; or anyone's model: hf-hub:ORG/NAME, "
            "a timm folder, FILE.onnx or my.module:function.",
        ),
    ] = DEFAULT_MODEL,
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
    dataset: Annotated[
        str | None, Option(help="For anyone's model: such as cifar100, or folder.")
    ] = None,
    mean: Annotated[
        str | None, Option(metavar="R,G,B", help="For anyone's model: it gets (x - mean) / std.")
    ] = None,
    std: Annotated[str | None, Option(metavar="R,G,B", help="x is in [0, 1].")] = None,
    check_scaling: Annotated[
        bool, Option(help="Stop if anyone's model seems to expect another mean and std.")
    ] = True,
    tasks: Annotated[
        int | None, Option(min=1, help="Split the classes into this many tasks, in order.")
    ] = None,
    json: Annotated[
        Path | None,
        Option(help="The results file; - is standard output. Default: in RUN/results, or here."),
    ] = None,
    overwrite: Overwrite = False,
    batch_size: Annotated[int | None, Option(min=1)] = None,
    device: Device = "auto",
    precision: Annotated[str, Option(help="auto, float32, bfloat16 or float16.")] = "auto",
    plugins: Plugins = None,
    quiet: Quiet = False,
) -> None:
    """Score a model on clean and corrupted images."""
    from rich.console import Console

    from metamix_zoo.evaluation.results import write_results
    from metamix_zoo.evaluation.terminal import class_tables, results_heading, results_table

    json = json and json.expanduser()

    def check_destination(setup: Setup) -> None:
        default = _default_path(model, setup)
        check_output(json or default, lambda path: _may_replace(path, default), overwrite)

    # Anyone's model may print, too.
    with redirect_stdout(sys.stderr if is_standard_output(json) else sys.stdout):
        results = metamix_zoo.evaluate(
            model,
            dataset,
            corruptions=corruptions,
            severities=severities,
            tasks=tasks,
            mean=_numbers(mean, "--mean"),
            std=_numbers(std, "--std"),
            check_scaling=check_scaling,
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
            on_start=check_destination,
        )
        print(results_heading(results))
        for table in (*class_tables(results["classes"]), results_table(results)):
            Console().print(table)
    path = json or _default_path(model, results)
    write_results(path, results)
    if not is_standard_output(path):
        print(f"Results are in {printable(str(path))}")


def _numbers(text: str | None, option: str) -> float | list[float] | None:
    if text is None:
        return None
    try:
        numbers = [float(Fraction(word)) for word in text.strip("()[]").replace(",", " ").split()]
    except (ValueError, ArithmeticError) as error:
        raise ZooError(f"{option} takes one number or three, such as 0.5,0.5,0.4") from error
    return numbers[0] if len(numbers) == 1 else numbers


def _default_path(model: str, setup: Setup) -> Path:
    from metamix_zoo.evaluation.results import file_name, file_stem
    from metamix_zoo.zoo.checkpoint import RESULTS

    pieces, run = [file_stem(setup["model"])], Path(model).expanduser()
    if "trained_on" not in setup["model"]:
        pieces += [setup["data"]["name"], setup["data"]["fingerprint"][:8]]
    elif not full_name(model) and run.is_dir():
        return run / RESULTS / file_name(setup)
    return Path("-".join([*pieces, file_name(setup)]))


def _may_replace(path: Path, default: Path) -> bool:
    """A score that a run holds under its default name gives way only to that same score."""
    from metamix_zoo.evaluation.results import file_name, is_results_file
    from metamix_zoo.zoo.checkpoint import WEIGHTS

    path = path.resolve()
    if path != default.resolve() and (path.parent.parent / WEIGHTS).is_file():
        with suppress(ZooError, KeyError):
            if file_name(read_results(path)) == path.name:
                return False
    return is_results_file(path)
