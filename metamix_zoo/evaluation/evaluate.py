"""Scoring a model on clean and corrupted images."""

import time
from collections.abc import Sequence
from itertools import product
from pathlib import Path
from typing import Any

import torch

from metamix_zoo.corruptions.generate import table_name
from metamix_zoo.corruptions.names import select, select_severities
from metamix_zoo.data.datasets import load_dataset
from metamix_zoo.data.split import Dataset, Selection, everything, hold_out
from metamix_zoo.data.tasks import TaskMap, build_task_map, classes_in
from metamix_zoo.devices import describe_hardware
from metamix_zoo.errors import ZooError, unknown
from metamix_zoo.evaluation.benchmark import Benchmark
from metamix_zoo.evaluation.classifier import Classifier, Model, PerChannel, placed, placement
from metamix_zoo.evaluation.metrics import kept_models, robust_backward_transfer
from metamix_zoo.evaluation.model_data import scoring_data, training_data
from metamix_zoo.evaluation.released import ReleasedArrays
from metamix_zoo.evaluation.results import Results, Setup, average, robust_summary
from metamix_zoo.evaluation.scaling import check_input_scaling
from metamix_zoo.evaluation.scoring import Classify
from metamix_zoo.files import FORMAT_VERSION, Document, read_document
from metamix_zoo.models.inference import InferenceNetwork
from metamix_zoo.progress import Reporter
from metamix_zoo.recipe.compose import load_recipe
from metamix_zoo.zoo.checkpoint import HISTORY, is_as_stored
from metamix_zoo.zoo.loading import create_model
from metamix_zoo.zoo.model import ZooModel

Tasks = int | Sequence[int] | Sequence[Sequence[int | str]]

_SPLITS = ("auto", "test", "validation")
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
) -> Results:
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
    model = create_model(model) if isinstance(model, str | Path) else model
    zoo = model if isinstance(model, ZooModel) else None
    # A zoo model that has been changed since it was loaded is not passed off as the stored one.
    stored = model if is_as_stored(model) else None
    home, dtype = placement(model, stored is not None, device, precision)
    kept = kept_models(stored) if backward_transfer else None
    data, split, images = _load_images(zoo, dataset, data_dir, split)
    own_tasks = zoo.tasks if zoo else _benchmark_tasks(data)
    task_map = own_tasks if tasks is None else build_task_map(data.classes, _plain(tasks))
    if released_dir and split != "test":
        raise ZooError("the released arrays are of the test set; add --split test")
    released = (
        ReleasedArrays(Path(released_dir).expanduser(), data, names) if released_dir else None
    )
    height, width = images.split.images.shape[2:]
    pixels = _CPU_BATCH_PIXELS if home.type == "cpu" else _GPU_BATCH_PIXELS
    batch_size = batch_size or max(pixels // (height * width), 32)
    limit = limit if limit and limit < len(images) else None
    benchmark = Benchmark(images, limit, released, seed, batch_size, home)
    if zoo and (mean, std) != (0, 1):
        raise ZooError("a zoo model normalises its input itself; leave out mean and std")
    classify: Classify
    if stored:
        classify = InferenceNetwork(stored, home, dtype)
    else:
        classify = Classifier(placed(model, home, dtype), max(classes_in(task_map)) + 1, mean, std)
        if check_scaling and not zoo:
            check_input_scaling(classify, task_map, benchmark)
    custom = {
        "tasks": task_map != own_tasks,
        "precision": dtype != torch.float32 and precision != "auto",
    }
    setup: Setup = {
        "format_version": FORMAT_VERSION,
        "model": _describe(stored) if stored else {"name": type(model).__name__},
        "data": {
            "name": data.name,
            "split": split,
            "fingerprint": images.split.fingerprint,
            "images": len(images[:limit].of_classes(classes_in(task_map))),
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
        "hardware": describe_hardware(home, dtype),
    }

    by_corruption = {}
    with Reporter(quiet).bar(1 + len(names) * len(levels)) as bar:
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
            kept, robust, benchmark, settings, dtype
        )
    return {
        **setup,
        "seconds": round(time.monotonic() - started, 1),
        "training": _training_summary(stored) if stored else None,
        "clean": clean,
        "robust": robust,
        "by_corruption": by_corruption,
    }


def _load_images(
    zoo: ZooModel | None, name: str | None, data_dir: Path | str | None, split: str
) -> tuple[Dataset, str, Selection]:
    """The data set, and the name and images of the split to score.

    `auto` is the validation split of a run that held one out, else the test set.
    """
    if split not in _SPLITS:
        raise unknown("split", split, _SPLITS)
    held = zoo.recipe.data.validation if zoo else 0
    if split == "validation" and not held:
        raise ZooError("this model held no images out; train with --set data.validation=0.1")
    if zoo is None:
        if name is None:
            raise ZooError("name the data set to score this model on, such as 'cifar100'")
        dataset = load_dataset(name, data_dir)
    elif name not in (None, learned := zoo.recipe.data.name):
        raise ZooError(f"{zoo.name} learned {learned}, so it cannot score on {name}")
    elif held and split != "test":
        dataset = training_data(zoo, data_dir)
        return dataset, "validation", hold_out(everything(dataset.train), held)[1]
    else:
        dataset = scoring_data(zoo, data_dir)
    return dataset, "test", everything(dataset.test)


def _benchmark_tasks(data: Dataset) -> TaskMap:
    return build_task_map(data.classes, load_recipe(f"none_der_{data.name}").data.tasks)


def _plain(value: Any) -> Any:
    """NumPy and torch values as Python's, at any depth."""
    if hasattr(value, "tolist"):
        return value.tolist()
    return value if isinstance(value, int | str) else [_plain(item) for item in value]


def _describe(model: ZooModel) -> Document:
    return {
        "name": model.name,
        **{key: model.header[key] for key in ("sha256", "steps", "total_steps")},
        "recipe": model.config["recipe"],
        "trained_on": model.config["data"],
    }


def _training_summary(model: ZooModel) -> Document | None:
    """What the run measured while it trained, if that is of these very weights."""
    if model.folder is None or not (model.folder / HISTORY).is_file():
        return None
    history = read_document(model.folder / HISTORY)
    if history["steps"] != model.header["steps"]:
        return None
    return {key: history[key] for key in ("scored_on", "metrics", "seconds", "hardware")}
