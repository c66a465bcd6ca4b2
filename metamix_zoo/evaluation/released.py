"""The released CIFAR-10-C and CIFAR-100-C arrays, memory-mapped."""

from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from metamix_zoo.corruptions.names import SEVERITIES
from metamix_zoo.data.split import Dataset, rank_in_class
from metamix_zoo.errors import ZooError

_FOLDERS = {"cifar10": "CIFAR-10-C", "cifar100": "CIFAR-100-C"}


class ReleasedArrays:
    """NAME.npy holds the five severities of the whole test set, one after another."""

    def __init__(self, folder: Path, dataset: Dataset, names: Sequence[str]) -> None:
        if dataset.name not in _FOLDERS:
            raise ZooError(f"released arrays exist for CIFAR only, not for {dataset.name}")
        if (folder / _FOLDERS[dataset.name]).is_dir():
            folder /= _FOLDERS[dataset.name]
        labels = _open(folder / "labels.npy")
        if labels.ndim != 1 or not labels.size or len(labels) % len(SEVERITIES):
            raise ZooError(
                f"{folder / 'labels.npy'} has shape {labels.shape}, not five severities of labels"
            )
        self.labels = torch.from_numpy(labels.astype(np.int64)).view(len(SEVERITIES), -1)
        highest = int(self.labels.max())
        if self.labels.min() < 0 or highest not in range(
            int(dataset.test.labels.max()), len(dataset.classes)
        ):
            raise ZooError(
                f"the labels in {folder} run up to {highest}, so it is not {_FOLDERS[dataset.name]}"
            )
        self._paths = {name: folder / f"{name}.npy" for name in names}
        for path in self._paths.values():
            images, wanted = _open(path), (len(labels), 32, 32, 3)
            if images.shape != wanted or images.dtype != np.uint8:
                raise ZooError(f"{path} is {images.dtype} {images.shape}, not uint8 {wanted}")

    def batches(
        self, name: str, severity: int, limit: int | None, size: int
    ) -> Iterator[tuple[Tensor, Tensor]]:
        """With `limit`, the first images of each class in turn."""
        labels = self.labels[severity - 1]
        images = _open(self._paths[name])[(severity - 1) * len(labels) :]
        rows = rank_in_class(labels).argsort(stable=True)[:limit].sort().values
        for part in rows.split(size):
            yield torch.from_numpy(images[part.numpy()]).permute(0, 3, 1, 2), labels[part]


def _open(path: Path) -> np.ndarray:
    if not path.is_file():
        raise ZooError(f"{path} is missing; it is part of the released CIFAR-C archive")
    try:
        return np.load(path, mmap_mode="r", allow_pickle=False)
    except (ValueError, EOFError) as error:
        raise ZooError(f"{path} is damaged or incomplete; unpack it again") from error
