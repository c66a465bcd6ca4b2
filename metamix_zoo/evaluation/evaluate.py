"""Scoring a model on clean and corrupted images."""

import time
from collections.abc import Sequence
from itertools import product
from pathlib import Path

import torch

from metamix_zoo.corruptions.generate import table_name
from metamix_zoo.corruptions.names import select, select_severities
from metamix_zoo.devices import describe_hardware
from metamix_zoo.errors import ZooError
from metamix_zoo.evaluation.benchmark import Benchmark
from metamix_zoo.evaluation.foreign import Model, PerChannel, check_input_scaling
from metamix_zoo.evaluation.released import ReleasedArrays
from metamix_zoo.evaluation.results import average, robust_summary
from metamix_zoo.evaluation.subject import Subject, Tasks
from metamix_zoo.evaluation.transfer import kept_models, robust_backward_transfer
from metamix_zoo.files import FORMAT_VERSION, Document
from metamix_zoo.progress import Reporter
from metamix_zoo.zoo.loading import create_model

_CPU_BATCH_PIXELS = 512 * 32 * 32
_GPU_BATCH_PIXELS = 10_000 * 32 * 32


def evaluate(
    model: Model | str | Path,
    dataset: str | None = None,
    *,
    corruptions: str | Sequence[str] = "all",
    severities: str | int | Sequence[int] = "all",
    tasks: Tasks | None = None,
    mean: PerChannel = 0,
    std: PerChannel = 1,
    check_scaling: bool = True,
    data_dir: Path | str | None = None,
    released_dir: Path | str | None = None,
    split: str = "auto",
    limit: int | None = None,
    seed: int = 0,
    backward_transfer: bool = False,
    batch_size: int | None = None,
    device: str | torch.device = "auto",
    precision: str = "auto",
    quiet: bool = False,
) -> Document:
    """Clean and robust Class-IL and Task-IL accuracy, in percent, as a JSON-ready dict.

    THE MODEL IS GIVEN RGB FLOATS IN [0, 1], as N x 3 x H x W. If it was trained on normalised
    images, pass that `mean` and `std`. Logit i must belong to the data set's class i.

    `model` is a zoo name, a run folder or any torch model. `tasks` is a number of tasks, their
    sizes, or the class ids or names of each; it defaults to a zoo model's own, or else to the
    benchmark's. `released_dir` takes the CIFAR-C arrays instead of generating the images.
    """
    started = time.monotonic()
    names, levels = select(corruptions), select_severities(severities)
    for argument, value in (("limit", limit), ("batch_size", batch_size)):
        if value is not None and value < 1:
            raise ZooError(f"{argument} must be at least 1, not {value}")
    subject = Subject(
        create_model(model) if isinstance(model, str | Path) else model, device, precision
    )
    kept = kept_models(subject.stored) if backward_transfer else None
    data, split, images = subject.load_data(dataset, data_dir, split)
    task_map = subject.task_map(data, tasks)
    if released_dir and split != "test":
        raise ZooError("the released arrays are of the test set; add --split test")
    released = (
        ReleasedArrays(Path(released_dir).expanduser(), data, names) if released_dir else None
    )
    height, width = images.split.images.shape[2:]
    pixels = _CPU_BATCH_PIXELS if subject.device.type == "cpu" else _GPU_BATCH_PIXELS
    batch_size = batch_size or max(pixels // (height * width), 32)
    limit = limit if limit and limit < len(images) else None
    benchmark = Benchmark(images, limit, released, seed, batch_size, subject.device)
    classify = subject.classifier(task_map, mean, std)
    custom = {
        "tasks": task_map != subject.task_map(data, None),
        "precision": subject.precision != torch.float32 and precision != "auto",
    }

    by_corruption = {}
    with subject.in_eval_mode(), Reporter(quiet).bar(1 + len(names) * len(levels)) as bar:
        if check_scaling and not subject.zoo:
            check_input_scaling(subject.model, classify, task_map, benchmark)
        clean = benchmark.score(classify, task_map)
        for number, name in enumerate(names):
            by_severity = {}
            for done, level in enumerate(levels, 1 + number * len(levels)):
                bar.update(done, f"{name} {level}")
                by_severity[str(level)] = benchmark.score(classify, task_map, (name, level))
            by_corruption[name] = average([*by_severity.values()]) | {"by_severity": by_severity}
    robust = robust_summary(by_corruption)
    if robust and kept is not None:
        settings = list(product(robust["averaged"], levels))
        robust["backward_transfer"] = robust_backward_transfer(
            kept, robust, benchmark, settings, subject.precision
        )
    return {
        "format_version": FORMAT_VERSION,
        "model": subject.describe(),
        "data": {
            "name": data.name,
            "split": split,
            "fingerprint": images.split.fingerprint,
            "images": sum(clean["by_task"]["images"]),
            "limit": limit,
        },
        "corruptions": {
            "source": "released" if released else "generated",
            "table": table_name(height, width),
            "names": list(names),
            "severities": list(levels),
            "seed": None if released else seed,
        },
        "tasks": task_map,
        "custom": [key for key, differs in custom.items() if differs],
        "hardware": describe_hardware(subject.device, subject.precision),
        "seconds": round(time.monotonic() - started, 1),
        "training": subject.training_summary(),
        "clean": clean,
        "robust": robust,
        "by_corruption": by_corruption,
    }
