"""A model as one ONNX file, with its preprocessing and labels inside."""

import json
import logging
import warnings
from collections.abc import Callable, Sequence
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional as F
from torch.overrides import TorchFunctionMode

from metamix_zoo.documents import unfinished
from metamix_zoo.errors import ZooError
from metamix_zoo.evaluation.external import ONNX_INPUT
from metamix_zoo.files import write_bytes
from metamix_zoo.outputs import check_output
from metamix_zoo.randomness import Random
from metamix_zoo.zoo.checkpoint import logits_agree
from metamix_zoo.zoo.model import ZooModel

Size = tuple[int, int]

_PACKAGES = ("onnx", "onnxruntime", "onnxscript")
_OPSET = 18  # the first whose Resize antialiases


class _AnySize(nn.Module):
    """The model branches on the image's size, which a graph cannot; this always resizes."""

    def __init__(self, model: ZooModel) -> None:
        super().__init__()
        self.model = model

    def forward(self, images: Tensor) -> Tensor:
        size = self.model.preprocess.image_size
        return self.model(F.interpolate(images, (size, size), mode="bilinear", antialias=True))


class _MatrixResize(TorchFunctionMode):
    """Between fixed sizes, an antialiased resize is a product with one matrix on each side."""

    def __init__(self) -> None:
        super().__init__()
        self._matrices: dict[tuple[int, int, str], Tensor] = {}

    def __torch_function__(
        self, function: Callable[..., Any], types: Any, args: Sequence[Any] = (), kwargs: Any = None
    ) -> Any:
        kwargs = kwargs or {}
        if function is not F.interpolate or not kwargs["antialias"]:
            return function(*args, **kwargs)
        rows, columns = (
            self._matrix(int(old), int(new), kwargs["mode"])
            for old, new in zip(args[0].shape[2:], kwargs["size"], strict=True)
        )
        return rows.T @ args[0] @ columns

    def _matrix(self, old: int, new: int, mode: str) -> Tensor:
        if (old, new, mode) not in self._matrices:
            resized = F.interpolate(
                torch.eye(old)[None, None], (old, new), mode=mode, antialias=True
            )
            self._matrices[old, new, mode] = resized[0, 0]
        return self._matrices[old, new, mode]


class _FixedSize(nn.Module):
    def __init__(self, model: ZooModel, example: Tensor) -> None:
        super().__init__()
        self.model, self._resizing = model, _MatrixResize()
        self(example)  # so that the matrices enter the graph as constants

    def forward(self, images: Tensor) -> Tensor:
        with self._resizing:
            return self.model(images)


def export_onnx(
    model: ZooModel, path: Path, size: Size | None = None, *, overwrite: bool = False
) -> None:
    """The file appears only once onnxruntime has given the model's own logits.

    With a `size`, it takes only images of that height and width, and has no antialiased Resize.
    """
    if path.suffix != ".onnx":
        raise ZooError(f"the file's name must end in .onnx, and {path} does not")
    if missing := [package for package in _PACKAGES if find_spec(package) is None]:
        raise ZooError(f"ONNX export needs: pip install {' '.join(missing)}")
    check_output(path, _is_export, overwrite)
    content = _convert(model, size)
    _check_against_runtime(model, content, size)
    write_bytes(path, content)


def _is_export(path: Path) -> bool:
    import onnx
    from google.protobuf.message import DecodeError

    try:
        found = onnx.load_model(path, load_external_data=False)
    except DecodeError:
        return False
    # Tools that quantise or convert a file keep its metadata, but sign as its producer.
    metadata = {entry.key: entry.value for entry in found.metadata_props}
    return metadata.get("input") == ONNX_INPUT and found.producer_name == "pytorch"


def _convert(model: ZooModel, size: Size | None) -> bytes:
    own = model.preprocess.image_size
    example = torch.zeros(2, 3, *(size or (own + 1, own + 2)))
    # The exporter warns of its own internals, about which a user can do nothing.
    logging.getLogger("torch.onnx").setLevel(logging.ERROR)
    with warnings.catch_warnings(action="ignore"):
        program = torch.onnx.export(
            (_FixedSize(model, example) if size else _AnySize(model)).eval(),
            (example,),
            input_names=["images"],
            output_names=["logits"],
            dynamic_shapes=({0: "batch"} if size else {0: "batch", 2: "height", 3: "width"},),
            opset_version=_OPSET,
            verbose=False,
        )
    assert program is not None
    for node in program.model.graph:
        node.metadata_props.clear()  # stack traces, with local paths
    program.model.metadata_props.update(
        {key: str(model.header[key]) for key in ("sha256", "steps", "total_steps")},
        name=model.name,
        finished=json.dumps(not unfinished(model.header)),
        input=ONNX_INPUT,
        image_size=str(own),
        dataset=model.recipe.data.name,
        labels=json.dumps(model.class_names),
        tasks=json.dumps(model.tasks),
    )
    return program.model_proto.SerializeToString()


@torch.inference_mode()
def _check_against_runtime(model: ZooModel, content: bytes, size: Size | None) -> None:
    from onnxruntime import InferenceSession

    runtime = InferenceSession(content, providers=["CPUExecutionProvider"])
    own = model.preprocess.image_size
    for shape in ((1, 3, *(size or (own, own))), (3, 3, *(size or (3 * own + 5, own - 3)))):
        images = Random.from_seed(0).fork("export").uniform(*shape)
        (logits,) = runtime.run(None, {"images": images.numpy()})
        if not logits_agree(torch.from_numpy(logits), model(images)):
            raise ZooError(
                f"onnxruntime and torch disagree on images of shape {shape}, so nothing was "
                f"written; upgrade {', '.join(_PACKAGES)}"
            )
