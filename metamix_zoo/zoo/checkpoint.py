"""A model folder: config.json, model.safetensors and, for MetaMix, mixer.safetensors.

config.json never changes during a run, and what does change is in the weights' own header, so a
folder is loadable between any two writes.
"""

from pathlib import Path
from typing import TypeGuard

import torch
from torch import Tensor

from metamix_zoo.augment.mixer import Mixer, new_mixer
from metamix_zoo.data.split import Dataset
from metamix_zoo.data.tasks import TaskMap
from metamix_zoo.errors import ZooError
from metamix_zoo.files import FORMAT_VERSION, Document, read_document, write_document
from metamix_zoo.models.pretrained import network_arguments
from metamix_zoo.randomness import Random
from metamix_zoo.recipe.schema import Recipe
from metamix_zoo.zoo.model import ZooModel
from metamix_zoo.zoo.tensor_file import checksum, document_digest, read_tensors, write_tensors

ARCHITECTURE = "metamix_resnet18"
CONFIG = "config.json"
WEIGHTS = "model.safetensors"
MIXER = "mixer.safetensors"
HISTORY = "training.json"
RESULTS = "results"

_PROBE_IMAGES = 2


def make_config(recipe: Recipe, dataset: Dataset, tasks: TaskMap) -> Document:
    """The first five keys are the ones that timm reads."""
    size = recipe.data.size
    return {
        "architecture": ARCHITECTURE,
        "num_classes": len(dataset.classes),
        "label_names": list(dataset.classes),
        "model_args": network_arguments(recipe),
        "pretrained_cfg": {
            "input_size": [3, size, size],
            "interpolation": "bilinear",
            "crop_pct": 1.0,
            "crop_mode": "squash",
            "mean": [0.0, 0.0, 0.0],
            "std": [1.0, 1.0, 1.0],
            "num_classes": len(dataset.classes),
            "first_conv": "conv1",
            "classifier": "fc",
        },
        "format_version": FORMAT_VERSION,
        "name": recipe.name,
        "tasks": tasks,
        "recipe": recipe.to_document(),
        "data": {
            "name": dataset.name,
            "train_images": len(dataset.train),
            "train_fingerprint": dataset.train.fingerprint,
            "test_fingerprint": dataset.test.fingerprint,
        },
    }


def task_folder(run: Path, task: int) -> Path:
    """Where a run keeps the model as it was after the task with this index."""
    return run / "tasks" / f"{task + 1:02d}"


def stored_weights(network: torch.nn.Module) -> dict[str, Tensor]:
    """Convolutions in float16; the rest is small, and variances could overflow it."""
    return {
        name: tensor.to("cpu", torch.float16 if tensor.dim() == 4 else tensor.dtype).contiguous()
        for name, tensor in network.state_dict().items()
    }


def assemble(config: Document, weights: dict[str, Tensor]) -> ZooModel:
    """The float32 model that stored weights stand for, in eval mode."""
    with torch.device("meta"):
        model = ZooModel(config)
    restored = {
        name: tensor.to(torch.float32, memory_format=torch.channels_last)
        if tensor.dim() == 4
        else tensor.clone()
        for name, tensor in weights.items()
    }
    model.load_state_dict(restored, assign=True)
    return model.eval()


@torch.inference_mode()
def probe_logits(model: ZooModel) -> Tensor:
    """The logits of the known classes on fixed generated images."""
    size = model.preprocess.image_size
    images = Random.from_seed(0).fork("probe").uniform(_PROBE_IMAGES, 3, size, size)
    return model(images)[:, model.seen]


def save_model(
    folder: Path, config: Document, network: torch.nn.Module, mixer: Mixer | None, state: Document
) -> None:
    """`state` says how far training has come."""
    weights = stored_weights(network)
    header = {
        "config_sha256": document_digest(config),
        "probe_logits": probe_logits(assemble(config, weights)).tolist(),
        "has_mixer": mixer is not None,
        **state,
    }
    write_document(folder / CONFIG, config)
    if mixer is not None:
        write_tensors(
            folder / MIXER, mixer.state_dict(), {"config_sha256": header["config_sha256"]}
        )
    write_tensors(folder / WEIGHTS, weights, header)


def load_model(folder: Path) -> ZooModel:
    if not (folder / CONFIG).is_file():
        raise ZooError(f"{folder} is not a model or run folder: it has no {CONFIG}")
    config = read_document(folder / CONFIG)
    weights, header = read_tensors(folder / WEIGHTS)
    if header.get("config_sha256") != document_digest(config):
        raise ZooError(
            f"{folder / CONFIG} was altered, or belongs to other weights; fetch or copy it again"
        )
    model = assemble(config, weights)
    model.header, model.folder = header, folder
    if header["has_mixer"]:
        with torch.random.fork_rng(devices=[]):
            mixer = new_mixer(model.num_features, model.recipe.augmentation)
        tensors, mixer_header = read_tensors(folder / MIXER)
        if mixer_header.get("config_sha256") != header["config_sha256"]:
            raise ZooError(f"{folder / MIXER} belongs to another run; fetch or copy it again")
        mixer.load_state_dict(tensors)
        model.attach_mixer(mixer.eval())
    return model


def is_as_stored(model: object) -> TypeGuard[ZooModel]:
    """Whether this is a loaded model that nobody has changed since."""
    if type(model) is not ZooModel:
        return False
    return model.header.get("sha256") == checksum(stored_weights(model), model.header)
