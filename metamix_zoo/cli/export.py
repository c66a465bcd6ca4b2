"""`export`."""

import re
from pathlib import Path
from typing import Annotated

from typer import Option

import metamix_zoo
from metamix_zoo.cli.options import ModelName, Overwrite
from metamix_zoo.documents import step_count
from metamix_zoo.errors import ZooError, unknown
from metamix_zoo.text import printable
from metamix_zoo.zoo.index import DEFAULT_MODEL

_LARGEST_SIDE = 4096


def export(
    model: ModelName = DEFAULT_MODEL,
    format: Annotated[str, Option(help="Only onnx.")] = "onnx",
    out: Annotated[
        Path | None, Option(help="The file. Default: NAME.TAG.onnx, with a run's checksum.")
    ] = None,
    size: Annotated[
        str | None,
        Option(metavar="N|HxW", help="Take images of this size only, as TensorRT needs."),
    ] = None,
    overwrite: Overwrite = False,
) -> None:
    """Write a model as one file, with its preprocessing and labels inside."""
    if format != "onnx":
        raise unknown("format", format, ["onnx"])
    shape = None if size is None else _height_and_width(size)
    from metamix_zoo.documents import unfinished
    from metamix_zoo.evaluation.results import file_stem
    from metamix_zoo.publish.exporting import export_onnx

    loaded = metamix_zoo.create_model(model)
    stem = file_stem(
        {"name": loaded.name, "sha256": loaded.header["sha256"], **step_count(loaded.header)}
    )
    path = out or Path(f"{stem}-{shape[0]}x{shape[1]}.onnx" if shape else f"{stem}.onnx")
    export_onnx(loaded, path.expanduser(), shape, overwrite=overwrite)
    print(f"Wrote {printable(str(path))}; onnxruntime gives the same logits as torch")
    if progress := unfinished(loaded.header):
        print(f"Unfinished: the run is at {progress}")


def _height_and_width(size: str) -> tuple[int, int]:
    match = re.fullmatch(r"([0-9]{1,4})(?:x([0-9]{1,4}))?", size)
    height, width = (int(match[1]), int(match[2] or match[1])) if match else (0, 0)
    if not (0 < height <= _LARGEST_SIDE and 0 < width <= _LARGEST_SIDE):
        raise ZooError(f"--size takes sides from 1 to {_LARGEST_SIDE}, such as 224 or 480x640")
    return height, width
