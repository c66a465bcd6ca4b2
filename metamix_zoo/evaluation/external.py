"""Other people's models: a timm model on the Hub or in a folder, an ONNX file, or a function."""

import inspect
import json
import pkgutil
import re
import sys
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from importlib.util import find_spec
from pathlib import Path

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from metamix_zoo.data.tasks import TaskMap, classes_in
from metamix_zoo.documents import ModelInfo, StepCount, step_count
from metamix_zoo.errors import ZooError, explained
from metamix_zoo.evaluation.adapter import ExternalClassifier, Model, PerChannel, placed
from metamix_zoo.files import Document
from metamix_zoo.text import short_digest
from metamix_zoo.zoo.checkpoint import CONFIG
from metamix_zoo.zoo.hub import download, parse_hub_id
from metamix_zoo.zoo.index import full_name
from metamix_zoo.zoo.loading import create_model
from metamix_zoo.zoo.model import ZooModel

# In the metadata of the files that `export` writes.
ONNX_INPUT = "N x 3 x H x W RGB floats in [0, 1], not normalised"

_CHUNK = 128  # images in a forward pass of a model whose needs are unknown
_FUNCTION = re.compile(r"(.+\.py|[\w.]+):([\w.]+)")
_ONNX_TYPES = {
    "tensor(float)": torch.float32,
    "tensor(float16)": torch.float16,
    "tensor(double)": torch.float64,
}


@dataclass(frozen=True)
class ExternalModel:
    """A model that is not a stored zoo model, with whatever its files say about it."""

    model: Model
    name: str
    scaling: tuple[PerChannel, PerChannel] | None = None  # the mean and std of its own config
    normalises_itself: bool = False
    resize: Callable[[Tensor], Tensor] | None = None  # from uint8 images to uint8 images
    labels: Sequence[str] | None = None  # one for each logit
    dataset: str | None = None
    image_size: int | None = None
    tasks: list[list[str]] | None = None
    progress: StepCount | None = None

    def classifier(
        self,
        classes: Sequence[str],
        tasks: TaskMap,
        device: torch.device,
        precision: torch.dtype,
        chunk: int | None,
        mean: PerChannel | None,
        std: PerChannel | None,
    ) -> ExternalClassifier:
        own_mean, own_std = self.scaling or (0, 1)
        return ExternalClassifier(
            placed(self.model, device, precision),
            device,
            precision,
            chunk or _CHUNK,
            own_mean if mean is None else mean,
            own_std if std is None else std,
            classes=max(classes_in(tasks)) + 1,
            resize=self.resize,
            columns=self._columns(classes),
        )

    def describe(self, classifier: ExternalClassifier, probe: Tensor) -> ModelInfo:
        """The `id` is of the logits of `probe`, so it tells weights and preprocessing apart."""
        return {
            "name": self.name,
            "training": "unknown",
            "id": short_digest(classifier(probe).half().tolist()),
            "mean": classifier.mean,
            "std": classifier.std,
            **(self.progress or {}),
        }

    def _columns(self, classes: Sequence[str]) -> list[int] | None:
        """The logit of each class: by name where the names are the data set's, else by position."""
        if self.labels is None:
            return None
        if len(self.labels) != len(classes):
            raise ZooError(
                f"{self.name} has {len(self.labels):,} classes and the data set has "
                f"{len(classes):,}, so it was not trained on this data set"
            )
        column_of = {label: column for column, label in enumerate(self.labels)}
        return [column_of[name] for name in classes] if column_of.keys() == set(classes) else None


def as_external(model: Model) -> ExternalModel:
    if not callable(model):
        raise ZooError(f"a {type(model).__name__} is not a model, which takes images to logits")
    if not isinstance(model, ZooModel):
        return ExternalModel(model, getattr(model, "__name__", type(model).__name__))
    return ExternalModel(
        model,
        f"{model.name}, changed",
        normalises_itself=True,
        dataset=model.recipe.data.name,
        image_size=model.preprocess.image_size,
        progress=step_count(model.header) if model.tasks and model.header else None,
    )


def open_model(source: str | Path) -> ZooModel | ExternalModel:
    """What a MODEL argument names. A zoo name comes first, then what exists on disk."""
    if isinstance(source, str) and full_name(source):
        return create_model(source)
    text, path = str(source), Path(str(source).removeprefix("local-dir:")).expanduser()
    if _is_timm_config(path / CONFIG):
        return _timm_model(f"local-dir:{path}", path.resolve().name)
    if path.suffix.lower() == ".onnx" and not path.is_dir():
        return _onnx_model(path)
    if path.exists() or text.startswith("local-dir:"):
        return create_model(path)
    if text.startswith(("hf-hub:", "hf_hub:")):
        if not (repo := parse_hub_id(text.partition(":")[2])):
            raise ZooError(f"{text} is not of the form hf-hub:ORG/NAME or hf-hub:ORG/NAME@REVISION")
        config = download(repo, CONFIG)
        if "format_version" in _config(config):
            return create_model(repo)
        return _timm_model(f"hf-hub:{repo}", f"hf-hub:{repo}")
    if function := _FUNCTION.fullmatch(text):
        return _imported_model(*function.groups())
    return create_model(source)


def _config(path: Path) -> Document:
    try:
        return dict(json.loads(path.read_bytes()))
    except (OSError, TypeError, ValueError):
        return {}  # whoever loads the model says what is wrong


def _is_timm_config(path: Path) -> bool:
    config = _config(path)
    return "architecture" in config and not {"format_version", "recipe"} & config.keys()


def _timm_model(source: str, name: str) -> ExternalModel:
    import timm

    with explained(f"timm cannot load {name}"):
        model = timm.create_model(source, pretrained=True)
        config = timm.data.resolve_model_data_config(model)
        resize = timm.data.create_transform(**config, normalize=False)
    names = getattr(model, "pretrained_cfg", {}).get("label_names") or ()
    count = getattr(model, "num_classes", len(names))
    labels = names if len(names) == count else [f"logit {i}" for i in range(count)]
    scaling = config["mean"], config["std"]
    return ExternalModel(model, name, scaling, resize=resize, labels=labels)


class OnnxModel:
    """Runs on the CPU. Images are fitted to whichever of the input's dimensions are fixed."""

    def __init__(self, path: Path) -> None:
        if not path.is_file():
            raise ZooError(f"there is no file {path}")
        if find_spec("onnxruntime") is None:
            raise ZooError("scoring an ONNX file needs: pip install onnxruntime")
        from onnxruntime import InferenceSession, SessionOptions

        options = SessionOptions()
        options.intra_op_num_threads, options.log_severity_level = torch.get_num_threads(), 4
        with explained(f"onnxruntime cannot load {path}"):
            self.session = InferenceSession(path, options, providers=["CPUExecutionProvider"])
        inputs = self.session.get_inputs()
        sizes = [size if isinstance(size, int) else None for i in inputs for size in i.shape]
        if len(inputs) != 1 or len(sizes) != 4 or sizes[1] not in (3, None):
            found = " and ".join(str(each.shape) for each in inputs)
            raise ZooError(f"{path} takes {found}, not one input of N x 3 x H x W")
        if inputs[0].type not in _ONNX_TYPES:
            raise ZooError(f"{path} takes {inputs[0].type}, not floats")
        self._input, (self._batch, _, self._height, self._width) = inputs[0], sizes

    def __call__(self, images: Tensor) -> Tensor:
        size = self._height or images.shape[2], self._width or images.shape[3]
        if size != images.shape[2:]:
            images = F.interpolate(images, size, mode="bilinear", antialias=True)
        images, batch = images.to(_ONNX_TYPES[self._input.type]), self._batch or len(images)
        padded = images[torch.arange(len(images) + -len(images) % batch) % len(images)]
        feeds = ({self._input.name: part.numpy()} for part in padded.split(batch))
        outputs = [torch.from_numpy(self.session.run(None, feed)[0]) for feed in feeds]
        return torch.cat(outputs)[: len(images)]


def _onnx_model(path: Path) -> ExternalModel:
    model = OnnxModel(path)
    metadata = model.session.get_modelmeta().custom_metadata_map
    if metadata.get("input") != ONNX_INPUT:
        count = (model.session.get_outputs()[0].shape or [None])[-1]
        labels = [f"logit {i}" for i in range(count)] if isinstance(count, int) else None
        return ExternalModel(model, path.name, labels=labels)
    names, progress = json.loads(metadata["labels"]), None
    if {"steps", "total_steps"} <= metadata.keys():
        progress = StepCount(steps=int(metadata["steps"]), total_steps=int(metadata["total_steps"]))
    return ExternalModel(
        model,
        path.name,
        normalises_itself=True,
        labels=names,
        dataset=metadata.get("dataset"),
        image_size=int(metadata.get("image_size", 0)) or None,
        tasks=[[names[i] for i in task] for task in json.loads(metadata["tasks"])],
        progress=progress,
    )


def _imported_model(module: str, attribute: str) -> ZooModel | ExternalModel:
    """`attribute` is a model, or a function without arguments that returns one."""
    folder = Path()
    if module.endswith(".py"):
        folder, module = Path(module).expanduser().parent, Path(module).stem
    sys.path.insert(0, str(folder.absolute()))  # as under `python -m`; the model may import later
    name = f"{module}:{attribute}"
    with explained(f"cannot load {name}"):
        found = pkgutil.resolve_name(name)
        if callable(found) and not isinstance(found, nn.Module) and _needs_no_argument(found):
            found = found()
    if isinstance(found, ZooModel):
        return found
    return ExternalModel(as_external(found).model, name)


def _needs_no_argument(function: Callable[..., object]) -> bool:
    try:
        inspect.signature(function).bind()
    except TypeError:
        return False
    return True
