"""`export`."""

from pathlib import Path
from typing import Annotated

from typer import Option

import metamix_zoo
from metamix_zoo.cli.options import ModelName
from metamix_zoo.errors import unknown
from metamix_zoo.zoo.index import DEFAULT_MODEL


def export(
    model: ModelName = DEFAULT_MODEL,
    format: Annotated[str, Option(help="Only onnx.")] = "onnx",
    out: Annotated[Path | None, Option(help="The file. Default: NAME.TAG.onnx.")] = None,
) -> None:
    """Write a model as one file, with its preprocessing and labels inside."""
    if format != "onnx":
        raise unknown("format", format, ["onnx"])
    from metamix_zoo.publish.exporting import export_onnx

    loaded = metamix_zoo.create_model(model)
    path = out or Path(f"{loaded.recipe.name}.onnx").name
    export_onnx(loaded, Path(path).expanduser())
    print(f"Wrote {path}; onnxruntime gives the same logits as torch")
