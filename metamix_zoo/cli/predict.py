"""`predict`."""

import csv
import json
import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, TextIO

from typer import Argument, Exit, Option

import metamix_zoo
from metamix_zoo.cli.options import Device, ModelName
from metamix_zoo.errors import ZooError
from metamix_zoo.files import FORMAT_VERSION, check_writable, writing
from metamix_zoo.text import printable, spreadsheet_text

if TYPE_CHECKING:
    from metamix_zoo.evaluation.prediction import Prediction

_STANDARD_OUTPUT = Path("-")


def predict(
    model: ModelName,
    paths: Annotated[list[Path], Argument(metavar="PATH...", help="Images, or folders of them.")],
    top_k: Annotated[int, Option("--top-k", "-k", min=1, help="Classes to show.")] = 5,
    task: Annotated[
        int | None, Option(min=1, help="Choose within this task only; the first is 1.")
    ] = None,
    json_file: Annotated[
        Path | None, Option("--json", metavar="FILE", help="Write JSON; - is standard output.")
    ] = None,
    csv_file: Annotated[
        Path | None, Option("--csv", metavar="FILE", help="Write CSV; - is standard output.")
    ] = None,
    device: Device = "auto",
) -> None:
    """Name the classes of images, with probabilities."""
    from metamix_zoo.data.folders import is_image_name

    for file in {json_file, csv_file} - {_STANDARD_OUTPUT}:
        if file and is_image_name(file.name):
            raise ZooError(f"{file} is named like an image; give --json or --csv a file to write")
    if json_file and json_file == csv_file:
        raise ZooError("--json and --csv need different files")
    loaded = metamix_zoo.create_model(model)
    if task and task > len(loaded.tasks):
        raise ZooError(f"there is no task {task}; this model has tasks 1 to {len(loaded.tasks)}")
    predictions = metamix_zoo.predict(
        loaded, paths, top_k=top_k, task=task and task - 1, device=device
    )
    failures = 0
    with ExitStack() as outputs:
        as_json = json_file and outputs.enter_context(_opened(json_file, "utf-8"))
        # With a byte order mark, Excel reads accents rightly.
        as_csv = csv_file and csv.writer(outputs.enter_context(_opened(csv_file, "utf-8-sig")))
        if as_json:
            start = {"format_version": FORMAT_VERSION, "model": loaded.name, "task": task}
            as_json.write(f'{json.dumps(start)[:-1]}, "predictions": [')
        if as_csv:
            as_csv.writerow(["path", "rank", "class", "probability"])
        for number, prediction in enumerate(predictions):
            if prediction.error:
                failures += 1
                print(f"Error: {printable(prediction.error)}", file=sys.stderr)
            if as_json:
                as_json.write(f"{',' if number else ''}\n{_json_entry(prediction)}")
            if as_csv:
                as_csv.writerows(_csv_rows(prediction))
            if not (as_json or as_csv or prediction.error):
                print(_table_line(prediction))
        if as_json:
            as_json.write("\n]}\n")
    if failures:
        raise Exit(1)


@contextmanager
def _opened(path: Path, encoding: str) -> Iterator[TextIO]:
    if path == _STANDARD_OUTPUT:
        yield sys.stdout
        return
    check_writable(path)
    with writing(path) as target, target.open("w", encoding=encoding, newline="") as file:
        yield file


def _json_entry(prediction: "Prediction") -> str:
    classes = [{"name": name, "probability": round(p, 6)} for name, p in prediction.classes]
    return json.dumps({"path": str(prediction.path), "classes": classes, "error": prediction.error})


def _csv_rows(prediction: "Prediction") -> Iterator[list[object]]:
    for rank, (name, probability) in enumerate(prediction.classes, 1):
        path = spreadsheet_text(str(prediction.path))
        yield [path, rank, spreadsheet_text(name), f"{probability:.6f}"]


def _table_line(prediction: "Prediction") -> str:
    cells = (f"{share:6.1%} {printable(name):14}" for name, share in prediction.classes)
    return f"{printable(str(prediction.path)):32} {' '.join(cells)}".rstrip()
