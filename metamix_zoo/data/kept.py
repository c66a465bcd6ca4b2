"""What a run on a user's folder keeps of it, so that it can be scored once the folder is gone.

That is its test images, and hashes of the images that it trained on.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch

from metamix_zoo.data.cache import cached_images, map_pixels, write_pixels
from metamix_zoo.data.split import Split
from metamix_zoo.errors import ZooError
from metamix_zoo.files import Document, read_document, write_document

KEPT = "test_images"
_PIXELS, _INDEX = "pixels.uint8", "index.json"


@dataclass(frozen=True)
class KeptData:
    test: Split
    trained: np.ndarray  # digests

    def write(self, run: Path) -> None:
        write_pixels(run / KEPT / _PIXELS, _images([self.test]))
        index = {
            "shape": [len(self.test), *self.test.images.shape[1:]],
            "labels": self.test.labels[self.test.rows].tolist(),
            "trained": self.trained.tobytes().hex(),
        }
        write_document(run / KEPT / _INDEX, index)


def has_kept_data(run: Path) -> bool:
    return (run / KEPT / _INDEX).is_file()


def read_kept_data(run: Path, data_config: Document) -> KeptData:
    index, path = read_document(run / KEPT / _INDEX), run / KEPT / _PIXELS
    if path.stat().st_size == np.prod(index["shape"]):
        test = Split(map_pixels(path, tuple(index["shape"])), torch.tensor(index["labels"]))
        if test.fingerprint == data_config["test_fingerprint"]:
            return KeptData(test, np.frombuffer(bytes.fromhex(index["trained"]), "S16"))
    raise ZooError(f"{run / KEPT} is damaged, or belongs to another run; copy it again")


def joined(splits: Sequence[Split]) -> Split:
    """One split with the images of all, memory-mapped."""
    labels = torch.cat([split.labels[split.rows] for split in splits])
    sources = (split.digests.tobytes().hex() for split in splits)
    size = splits[0].images.shape[2]
    return Split(cached_images(sources, len(labels), size, lambda: _images(splits)), labels)


def _images(splits: Sequence[Split]) -> Iterator[np.ndarray]:
    for split in splits:
        images = split.images.numpy()
        yield from (images[row] for row in split.rows.tolist())
