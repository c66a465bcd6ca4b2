"""The test images that a run on a user's folder keeps, to be scored once the folder is gone."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch

from metamix_zoo.data.cache import map_pixels, scratch_images, write_pixels
from metamix_zoo.data.split import DIGEST, Split
from metamix_zoo.data.trained import TrainedImages
from metamix_zoo.documents import Config, TrainingData
from metamix_zoo.errors import ZooError
from metamix_zoo.files import read_document, write_document

KEPT = "test_images"
_PIXELS, _INDEX = "pixels.uint8", "index.json"


@dataclass(frozen=True)
class KeptData:
    test: Split
    old_digests: np.ndarray | None = None  # of its training images; formats 1 to 3 kept them here


def write_kept_data(run: Path, test: Split) -> None:
    write_pixels(run / KEPT / _PIXELS, _images([test]))
    index = {"shape": [len(test), *test.images.shape[1:]], "labels": test.row_labels.tolist()}
    write_document(run / KEPT / _INDEX, index)


def has_kept_data(run: Path) -> bool:
    return (run / KEPT / _INDEX).is_file()


def read_kept_data(run: Path, data_config: TrainingData) -> KeptData:
    index, path = read_document(run / KEPT / _INDEX), run / KEPT / _PIXELS
    if path.stat().st_size == np.prod(index["shape"]):
        test = Split(map_pixels(path, tuple(index["shape"])), torch.tensor(index["labels"]))
        if test.fingerprint == data_config["test_fingerprint"]:
            old = index.get("trained")
            return KeptData(test, np.frombuffer(bytes.fromhex(old), DIGEST) if old else None)
    raise ZooError(f"{run / KEPT} is damaged, or belongs to another run; copy it again")


def read_trained(config: Config, kept: KeptData | None) -> TrainedImages | None:
    """None for a model of formats 1 to 3 that comes without its run folder."""
    if "trained_images" in config:
        return TrainedImages.from_record(config["trained_images"], config["label_names"])
    if kept and kept.old_digests is not None:
        return TrainedImages(old_digests=kept.old_digests, old_classes=config["num_classes"])
    return None


def joined(splits: Sequence[Split]) -> Split:
    """One split with the images of all, memory-mapped."""
    labels = torch.cat([split.labels[split.rows] for split in splits])
    shape = (len(labels), *splits[0].images.shape[1:])
    return Split(scratch_images(_images(splits), shape), labels)


def _images(splits: Sequence[Split]) -> Iterator[np.ndarray]:
    for split in splits:
        images = split.images.numpy()
        yield from (images[row] for row in split.rows.tolist())
