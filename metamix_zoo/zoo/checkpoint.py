"""A model folder: config.json, model.safetensors and a file for each part that is published.

config.json never changes during a run, and what does change is in the weights' own header, so a
folder is loadable between any two writes.
"""

import copy
from collections.abc import Mapping
from pathlib import Path
from typing import Any, TypeGuard

import torch
from torch import Tensor

from metamix_zoo.data.split import Dataset
from metamix_zoo.data.tasks import TaskMap
from metamix_zoo.devices import exact_float32
from metamix_zoo.documents import Config, Header, NetworkConfig, StepCount, read_config
from metamix_zoo.errors import ZooError
from metamix_zoo.files import FORMAT_VERSION, write_document
from metamix_zoo.models.classifier import Classifier
from metamix_zoo.randomness import Random
from metamix_zoo.recipe.schema import Recipe
from metamix_zoo.zoo.model import ZooModel
from metamix_zoo.zoo.quantisation import restored_weights, stored_weights
from metamix_zoo.zoo.tensor_file import checksum, document_digest, read_tensors, write_tensors

ARCHITECTURE = "metamix_classifier"
CONFIG = "config.json"
WEIGHTS = "model.safetensors"
HISTORY = "training.json"
RESULTS = "results"

_PROBE_IMAGES = 2
# Float32 kernels differ by about 1e-5 between machines; wrong preprocessing, by about 1.
_TOLERANCE = 1e-3


def make_config(recipe: Recipe, dataset: Dataset, tasks: TaskMap, network: NetworkConfig) -> Config:
    """The first five keys are the ones that timm reads. `network` is from `describe_network`."""
    size = recipe.data.size
    config: Config = {
        "architecture": ARCHITECTURE,
        "num_classes": len(dataset.classes),
        "label_names": list(dataset.classes),
        "model_args": network["model_args"],
        "pretrained_cfg": {
            "input_size": [3, size, size],
            "interpolation": "bilinear",
            "crop_pct": 1.0,
            "crop_mode": "squash",
            "mean": [0.0, 0.0, 0.0],
            "std": [1.0, 1.0, 1.0],
            "num_classes": len(dataset.classes),
        },
        "format_version": FORMAT_VERSION,
        "name": recipe.name,
        "backbone": network.get("backbone"),
        "tasks": tasks,
        "recipe": recipe.to_document(),
        "data": {
            "name": dataset.name,
            "train_images": len(dataset.train),
            "train_fingerprint": dataset.train.fingerprint,
            "test_fingerprint": dataset.test.fingerprint,
        },
    }
    if dataset.trained_images:
        config["trained_images"] = dataset.trained_images
    return config


def task_folder(run: Path, task: int) -> Path:
    """Where a run keeps the model as it was after the task with this index."""
    return run / "tasks" / f"{task + 1:02d}"


def part_file(name: str) -> str:
    return f"{name}.safetensors"


def part_names(header: Header) -> list[str]:
    """The parts that are published beside the weights with this header."""
    names = header.get("parts", ["mixer"] if header.get("has_mixer") else [])
    return [name for name in names if name.isidentifier()]  # never a path


def assemble(config: Config, weights: dict[str, Tensor], **options: Any) -> ZooModel:
    """The float32 model that stored weights stand for, in eval mode. `options` are timm's."""
    restored = restored_weights(weights)
    # Initialising takes longer than loading. Only a network's unsaved buffers need it.
    for device in ("meta", "cpu"):
        with torch.device(device), torch.random.fork_rng(devices=[]):
            model = ZooModel.from_config(config, **options)
        try:
            model.load_state_dict(restored, assign=True)
        except RuntimeError as error:
            cause = f"{', '.join(options)} cannot change" if options else "try another timm release"
            raise ZooError(
                f"the weights do not fit the network as timm builds it; {cause}"
            ) from error
        tensors = [*model.buffers(), *(v for m in model.modules() for v in vars(m).values())]
        if not any(isinstance(tensor, Tensor) and tensor.is_meta for tensor in tensors):
            break
    return model.eval()


@torch.inference_mode()
def probe_logits(model: ZooModel) -> Tensor:
    """The logits of the known classes on fixed generated images."""
    size = model.preprocess.image_size
    images = Random.from_seed(0).fork("probe").uniform(_PROBE_IMAGES, 3, size, size)
    return model(images)[:, model.seen]


def save_model(
    folder: Path,
    config: Config,
    network: Classifier,
    parts: Mapping[str, Mapping[str, Tensor]],
    progress: StepCount,
    bits: int = 16,
) -> None:
    """`parts` are state dicts, and `progress` says how far training has come."""
    weights = stored_weights(network, bits)
    owner: Header = {"config_sha256": document_digest(config)}
    probe = probe_logits(assemble(config, weights)).tolist()
    header: Header = {
        **owner,
        "probe_logits": probe,
        "parts": list(parts),
        "bits": bits,
        **progress,
    }
    write_document(folder / CONFIG, config)
    for name, tensors in parts.items():
        write_tensors(folder / part_file(name), tensors, owner)
    write_tensors(folder / WEIGHTS, weights, header)


def load_model(folder: Path, **options: Any) -> ZooModel:
    if not (folder / CONFIG).is_file():
        raise ZooError(f"{folder} is not a model or run folder: it has no {CONFIG}")
    config = read_config(folder / CONFIG)
    weights, header = read_tensors(folder / WEIGHTS)
    if header.get("config_sha256") != document_digest(config):
        raise ZooError(
            f"{folder / CONFIG} was altered, or belongs to other weights; fetch or copy it again"
        )
    model = assemble(config, weights, **options)
    model.header, model.folder = header, folder
    for name in part_names(header):
        model.parts[name], part_header = read_tensors(path := folder / part_file(name))
        if part_header.get("config_sha256") != header["config_sha256"]:
            raise ZooError(f"{path} belongs to another run; fetch or copy it again")
    return model


def is_as_stored(model: object) -> TypeGuard[ZooModel]:
    """Whether this is a loaded model whose weights and layers nobody has changed since."""
    if not isinstance(model, ZooModel) or not model.has_own_head:
        return False
    weights = stored_weights(model, model.header.get("bits", 16))
    if model.header.get("sha256") != checksum(weights, model.header):
        return False
    with exact_float32(torch.device("cpu")), torch.autocast("cpu", enabled=False):
        found = probe_logits(copy.deepcopy(model).cpu().eval())
    return logits_agree(found, torch.tensor(model.header["probe_logits"]))


def logits_agree(found: Tensor, expected: Tensor) -> bool:
    return found.shape == expected.shape and torch.allclose(found, expected, _TOLERANCE, _TOLERANCE)


def check_probe(model: ZooModel) -> float:
    """The largest difference from the stored probe logits. Loading has checked the checksums."""
    found, stored = probe_logits(model), torch.tensor(model.header["probe_logits"])
    if not logits_agree(found, stored):
        raise ZooError(
            f"the files of {model.name} are whole, but it does not give its stored probe logits: "
            "this metamix-zoo or torch computes differently from the one that saved it"
        )
    return float((found - stored).abs().max())
