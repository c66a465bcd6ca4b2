"""A model as one ONNX file, with its preprocessing and labels inside."""

import json
import logging
import warnings
from importlib.util import find_spec
from pathlib import Path

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from metamix_zoo.errors import ZooError
from metamix_zoo.files import check_writable, write_bytes
from metamix_zoo.randomness import Random
from metamix_zoo.zoo.model import ZooModel
from metamix_zoo.zoo.verifying import logits_agree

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


def export_onnx(model: ZooModel, path: Path) -> None:
    """The file appears only once onnxruntime has given the model's own logits."""
    if path.suffix != ".onnx":
        raise ZooError(f"the file's name must end in .onnx, and {path} does not")
    if missing := [package for package in _PACKAGES if find_spec(package) is None]:
        raise ZooError(f"ONNX export needs: pip install {' '.join(missing)}")
    check_writable(path)
    content = _convert(model)
    _check_against_runtime(model, content)
    write_bytes(path, content)


def _convert(model: ZooModel) -> bytes:
    size = model.preprocess.image_size
    # The exporter warns of its own internals, about which a user can do nothing.
    logging.getLogger("torch.onnx").setLevel(logging.ERROR)
    with warnings.catch_warnings(action="ignore"):
        program = torch.onnx.export(
            _AnySize(model).eval(),
            (torch.zeros(2, 3, size + 1, size + 2),),
            input_names=["images"],
            output_names=["logits"],
            dynamic_shapes=({0: "batch", 2: "height", 3: "width"},),
            opset_version=_OPSET,
            verbose=False,
        )
    assert program is not None
    for node in program.model.graph:
        node.metadata_props.clear()  # stack traces, with local paths
    program.model.metadata_props.update(
        name=model.name,
        sha256=model.header["sha256"],
        input="N x 3 x H x W RGB floats in [0, 1], not normalised",
        labels=json.dumps(model.class_names),
        tasks=json.dumps(model.tasks),
    )
    return program.model_proto.SerializeToString()


@torch.inference_mode()
def _check_against_runtime(model: ZooModel, content: bytes) -> None:
    from onnxruntime import InferenceSession

    runtime = InferenceSession(content, providers=["CPUExecutionProvider"])
    size = model.preprocess.image_size
    for shape in ((1, 3, size, size), (3, 3, 3 * size + 5, size - 3)):
        images = Random.from_seed(0).fork("export").uniform(*shape)
        (logits,) = runtime.run(None, {"images": images.numpy()})
        if not logits_agree(torch.from_numpy(logits), model(images)):
            raise ZooError(
                f"onnxruntime and torch disagree on images of shape {shape}, so nothing was "
                f"written; upgrade {', '.join(_PACKAGES)}"
            )
