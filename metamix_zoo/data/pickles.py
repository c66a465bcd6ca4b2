"""CIFAR in torchvision's layout. Its files are pickles, read here so that they cannot run code."""

import codecs
import pickle
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch

from metamix_zoo.data.split import Split
from metamix_zoo.errors import ZooError

_ARRAY_BUILDERS = {
    ("numpy", "ndarray"): np.ndarray,
    ("numpy", "dtype"): np.dtype,
    ("numpy.core.multiarray", "_reconstruct"): np.empty(0).__reduce__()[0],
    ("numpy.core.numeric", "_frombuffer"): np.empty(0).__reduce_ex__(5)[0],
    ("_codecs", "encode"): codecs.encode,
}


class _ArrayUnpickler(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> Any:
        key = (module.replace("numpy._core", "numpy.core"), name)
        if key not in _ARRAY_BUILDERS:
            raise pickle.UnpicklingError(f"it asks to run {module}.{name}")
        return _ARRAY_BUILDERS[key]


def read_entries(path: Path, *keys: str) -> list[Any]:
    try:
        with path.open("rb") as file:
            content = _ArrayUnpickler(file, encoding="latin1").load()
        return [content[key] for key in keys]
    except FileNotFoundError as error:
        raise ZooError(f"{path} is missing; unpack the CIFAR archive again") from error
    except Exception as error:  # damaged pickles raise nearly anything
        raise ZooError(f"{path} is damaged or is not a CIFAR file: {error}") from error


def read_batches(paths: Sequence[Path], label_key: str) -> Split:
    images, labels = [], []
    for path in paths:
        data, batch_labels = read_entries(path, "data", label_key)
        if np.shape(data) != (len(batch_labels), 3072) or np.asarray(data).dtype != np.uint8:
            raise ZooError(f"{path} does not hold one 32 x 32 uint8 image for each label")
        images.append(data)
        labels += list(batch_labels)
    pixels = torch.from_numpy(np.concatenate(images)).reshape(-1, 3, 32, 32)
    return Split(pixels, torch.tensor(labels, dtype=torch.long))
