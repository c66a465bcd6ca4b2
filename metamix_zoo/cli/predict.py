"""`predict`."""

import csv
import json
import re
import sys
import warnings
from collections.abc import Iterator
from contextlib import ExitStack
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Exit, Option

import metamix_zoo
from metamix_zoo.cli.options import Device, ModelName, Overwrite
from metamix_zoo.documents import step_count
from metamix_zoo.errors import ZooError
from metamix_zoo.files import FORMAT_VERSION
from metamix_zoo.outputs import check_output, is_standard_output, open_output, starts_with
from metamix_zoo.text import printable, spreadsheet_text

if TYPE_CHECKING:
    from metamix_zoo.evaluation.prediction import Prediction

_COLUMNS = ["path", "rank", "class", "probability"]
_is_json_output = starts_with(re.compile(r'\{"format_version": \d+, "model": ".*"predictions": '))
_is_csv_output = starts_with(re.compile(",".join(_COLUMNS) + "(,unfinished)?\n"))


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
    overwrite: Overwrite = False,
    device: Device = "auto",
) -> None:
    """Name the classes of images, with probabilities."""
    from metamix_zoo.documents import unfinished
    from metamix_zoo.evaluation.prediction import UnfinishedWarning

    json_file, csv_file = (file and file.expanduser() for file in (json_file, csv_file))
    if json_file and csv_file and _destination(json_file) == _destination(csv_file):
        raise ZooError("--json and --csv need different files")
    for file, is_own in ((json_file, _is_json_output), (csv_file, _is_csv_output)):
        if file:
            check_output(file, is_own, overwrite)
    loaded = metamix_zoo.create_model(model)
    if task and task > len(loaded.tasks):
        raise ZooError(f"there is no task {task}; this model has tasks 1 to {len(loaded.tasks)}")
    with warnings.catch_warnings(action="ignore", category=UnfinishedWarning):
        predictions = metamix_zoo.predict(
            loaded, paths, top_k=top_k, task=task and task - 1, device=device
        )
    if progress := unfinished(loaded.header):
        notice = f"Unfinished: {printable(loaded.name)} is at {progress}"
        print(notice, file=sys.stderr if json_file or csv_file else sys.stdout)
    failures = 0
    with ExitStack() as outputs:
        as_json = json_file and outputs.enter_context(open_output(json_file))
        # With a byte order mark, Excel reads accents rightly.
        as_csv = csv_file and csv.writer(outputs.enter_context(open_output(csv_file, "utf-8-sig")))
        if as_json:
            start = {
                "format_version": FORMAT_VERSION,
                "model": loaded.name,
                "sha256": loaded.header["sha256"],
                **step_count(loaded.header),
                "finished": not progress,
                "task": task,
            }
            as_json.write(f'{json.dumps(start)[:-1]}, "predictions": [')
        if as_csv:
            as_csv.writerow([*_COLUMNS, "unfinished"] if progress else _COLUMNS)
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


def _destination(path: Path) -> Path | None:
    return None if is_standard_output(path) else path.resolve()


def _json_entry(prediction: "Prediction") -> str:
    classes = [{"name": name, "probability": round(p, 6)} for name, p in prediction.classes]
    return json.dumps({"path": str(prediction.path), "classes": classes, "error": prediction.error})


def _csv_rows(prediction: "Prediction") -> Iterator[list[object]]:
    for rank, (name, probability) in enumerate(prediction.classes, 1):
        path = spreadsheet_text(str(prediction.path))
        row = [path, rank, spreadsheet_text(name), f"{probability:.6f}"]
        yield [*row, prediction.unfinished] if prediction.unfinished else row


def _table_line(prediction: "Prediction") -> str:
    cells = (f"{share:6.1%} {printable(name):14}" for name, share in prediction.classes)
    return f"{printable(str(prediction.path)):32} {' '.join(cells)}".rstrip()
