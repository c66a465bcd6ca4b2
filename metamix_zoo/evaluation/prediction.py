"""Classifying image files, a batch at a time."""

import warnings
from collections.abc import Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from itertools import chain, islice
from pathlib import Path

import numpy as np
import torch

from metamix_zoo.data.images import read_image
from metamix_zoo.data.tree import image_files
from metamix_zoo.devices import exact_float32, pick_device
from metamix_zoo.documents import unfinished
from metamix_zoo.errors import ZooError
from metamix_zoo.models.inference import InferenceNetwork
from metamix_zoo.zoo.loading import create_model
from metamix_zoo.zoo.model import ZooModel

_BATCH = 128


class UnfinishedWarning(UserWarning):
    """The model is of a run that was paused before its last step."""


@dataclass(frozen=True)
class Prediction:
    path: Path
    classes: list[tuple[str, float]]  # names and probabilities, best first
    error: str | None = None  # why the file could not be read; it then has no classes
    unfinished: str | None = None  # such as "step 5 of 12", if the model is of a paused run


def predict(
    model: ZooModel | str | Path,
    paths: str | Path | Iterable[str | Path],
    *,
    top_k: int = 5,
    task: int | None = None,
    device: str | torch.device = "auto",
) -> Iterator[Prediction]:
    """Yield the best classes of each file, and of each image below each folder.

    With `task`, only the classes of `model.tasks[task]` compete.
    """
    if top_k < 1:
        raise ZooError(f"top_k must be at least 1, not {top_k}")
    model = model if isinstance(model, ZooModel) else create_model(model)
    if not model.class_names:
        raise ZooError("this model has a new head, whose classes have no names; call it directly")
    if progress := unfinished(model.header):
        warnings.warn(f"{model.name} is unfinished: {progress}", UnfinishedWarning, stacklevel=2)
    classes = model.seen.nonzero()[:, 0].tolist() if task is None else model.task_classes(task)
    sources = [Path(p).expanduser() for p in ([paths] if isinstance(paths, str | Path) else paths)]
    for source in sources:
        if not source.exists():
            raise ZooError(f"there is no file or folder {source}")
        if source.is_dir() and not any(image_files(source)):
            raise ZooError(f"there are no images in {source}")
    files = chain.from_iterable(image_files(s) if s.is_dir() else [s] for s in sources)
    return _stream(model, files, classes, min(top_k, len(classes)), pick_device(device))


def _stream(
    model: ZooModel, files: Iterator[Path], classes: list[int], top_k: int, device: torch.device
) -> Iterator[Prediction]:
    network = InferenceNetwork(model, device)
    names = [model.class_names[class_id] for class_id in classes]
    size, progress = model.preprocess.image_size, unfinished(model.header)

    def read(file: Path) -> tuple[np.ndarray, str | None]:
        try:
            return read_image(file, size), None
        except ZooError as error:
            return np.zeros((3, size, size), np.uint8), str(error)

    with ThreadPoolExecutor(torch.get_num_threads()) as pool:
        while batch := list(islice(files, _BATCH)):
            images, errors = zip(*pool.map(read, batch), strict=True)
            with exact_float32(device):
                logits = network(torch.from_numpy(np.stack(images)).to(device))
            shares, columns = logits[:, classes].softmax(1).topk(top_k)
            rows = zip(batch, errors, columns.tolist(), shares.tolist(), strict=True)
            for file, error, best, probabilities in rows:
                ranked = [(names[c], p) for c, p in zip(best, probabilities, strict=True)]
                yield Prediction(file, [] if error else ranked, error, progress)
