"""Scoring a model on clean and corrupted images."""

import time
from collections.abc import Callable, Sequence
from itertools import product
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

from metamix_zoo.corruptions.generate import table_name
from metamix_zoo.corruptions.names import select, select_severities
from metamix_zoo.data.datasets import load_dataset
from metamix_zoo.data.kept import has_kept_data
from metamix_zoo.data.split import Dataset, Selection, everything, hold_out
from metamix_zoo.data.tasks import TaskMap, build_task_map, classes_in
from metamix_zoo.devices import describe_hardware, pick_device
from metamix_zoo.documents import (
    CorruptionScore,
    ModelInfo,
    Results,
    Score,
    Setup,
    TrainingInfo,
    read_history,
    step_count,
)
from metamix_zoo.errors import ZooError, unknown
from metamix_zoo.evaluation.adapter import (
    ExternalClassifier,
    Model,
    PerChannel,
    image_device,
    placement,
)
from metamix_zoo.evaluation.benchmark import Benchmark
from metamix_zoo.evaluation.external import ExternalModel, OnnxModel, as_external, open_model
from metamix_zoo.evaluation.model_data import scoring_data, training_data
from metamix_zoo.evaluation.released import ReleasedArrays
from metamix_zoo.evaluation.results import average, is_own_test_score, robust_summary
from metamix_zoo.evaluation.scaling import check_input_scaling
from metamix_zoo.evaluation.scoring import Classify, class_scores
from metamix_zoo.evaluation.transfer import kept_models, robust_backward_transfer
from metamix_zoo.files import FORMAT_VERSION
from metamix_zoo.models.inference import InferenceNetwork
from metamix_zoo.progress import Reporter
from metamix_zoo.recipe.compose import load_recipe
from metamix_zoo.recipe.schema import OWN_DATA
from metamix_zoo.zoo.checkpoint import HISTORY, is_as_stored
from metamix_zoo.zoo.model import ZooModel

Tasks = int | Sequence[int] | Sequence[Sequence[int | str]]

_FOR_ONNX = {"auto", "cpu", torch.device("cpu"), "float32"}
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
    mean: PerChannel | None = None,
    std: PerChannel | None = None,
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
    on_start: Callable[[Setup], None] | None = None,
) -> Results:
    """Clean and robust Class-IL and Task-IL accuracy, in percent, as a JSON-ready dict.

    THE MODEL IS GIVEN RGB FLOATS IN [0, 1], as N x 3 x H x W. If it was trained on normalised
    images, pass that `mean` and `std`. Logit i must belong to the data set's class i.

    `model` is any torch model, or a name as for `metamix-zoo eval`. `tasks` is a number of tasks,
    their sizes, or the class ids or names of each; it defaults to a zoo model's own, or else to
    the benchmark's. `released_dir` takes the CIFAR-C arrays instead of generating the images.
    `on_start` is told what will be scored, and may raise to stop it.
    """
    started = time.monotonic()
    names, levels = select(corruptions), select_severities(severities)
    for argument, value in (("limit", limit), ("batch_size", batch_size)):
        if value is not None and value < 1:
            raise ZooError(f"{argument} must be at least 1, not {value}")
    loaded = open_model(model) if isinstance(model, str | Path) else model
    # A zoo model that has been changed since it was loaded is not passed off as the stored one.
    stored = loaded if is_as_stored(loaded) else None
    external = loaded if isinstance(loaded, ExternalModel) else as_external(loaded)
    if external.normalises_itself and (mean not in (None, 0) or std not in (None, 1)):
        raise ZooError("a zoo model normalises its input itself; leave out mean and std")
    if isinstance(external.model, OnnxModel) and not {device, precision} <= _FOR_ONNX:
        raise ZooError("an ONNX file runs on the CPU as it is; leave out device and precision")
    if loaded is not model and isinstance(external.model, nn.Module) and not stored:
        external.model.to(pick_device(device))  # it is ours to move
    home, dtype = placement(external.model, device, precision, stored=stored is not None)
    kept = kept_models(stored) if backward_transfer else None

    zoo = loaded if isinstance(loaded, ZooModel) and loaded.tasks else None
    data, split, images = _load_images(zoo, external, dataset, data_dir, split)
    own_tasks = zoo.tasks if zoo else _default_tasks(external, data)
    task_map = own_tasks if tasks is None else build_task_map(data.classes, _plain(tasks))
    classes = classes_in(task_map)
    if released_dir and split != "test":
        raise ZooError("the released arrays are of the test set; add --split test")
    released = (
        ReleasedArrays(Path(released_dir).expanduser(), data, names) if released_dir else None
    )
    height, width = images.split.images.shape[2:]
    pixels = _GPU_BATCH_PIXELS if home.type == "cuda" else _CPU_BATCH_PIXELS
    batch = batch_size or max(pixels // (height * width), 32)
    limit = limit if limit and limit < len(images) else None
    benchmark = Benchmark(images, limit, released, seed, batch, image_device(home))

    if stored:
        classify, description = _stored_classifier(stored, home, dtype), _describe(stored)
    else:
        classify = external.classifier(
            data.classes, task_map, home, dtype, batch_size, _plain(mean), _plain(std)
        )
        description = external.describe(classify, images[:2].images)
    custom = {
        "tasks": task_map != own_tasks,
        "precision": dtype != torch.float32 and precision != "auto",
    }
    setup: Setup = {
        "format_version": FORMAT_VERSION,
        "model": description,
        "data": {
            "name": data.name,
            "split": split,
            "fingerprint": images.split.fingerprint,
            "images": len(images[:limit].of_classes(classes)),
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
    if on_start:
        on_start(setup)
    reporter = Reporter(quiet)
    for note in data.notes:
        reporter.say(note)
    if (
        isinstance(classify, ExternalClassifier)
        and check_scaling
        and not external.normalises_itself
    ):
        stated = external.scaling is not None or (mean is not None and std is not None)
        check_input_scaling(classify, images, classes, stated=stated)

    clean = benchmark.measure(classify, task_map)
    by_corruption = _by_corruption(benchmark, classify, setup, reporter)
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
        "clean": clean.scores(),
        "robust": robust,
        "by_corruption": by_corruption,
        "classes": class_scores(clean, data.classes, _kept_rows(stored, setup)),
    }


def _by_corruption(
    benchmark: Benchmark, classify: Classify, setup: Setup, reporter: Reporter
) -> dict[str, CorruptionScore]:
    names, levels = setup["corruptions"]["names"], setup["corruptions"]["severities"]
    scores: dict[str, dict[str, Score]] = {name: {} for name in names}
    with reporter.bar(len(names) * len(levels)) as bar:
        for done, (name, level) in enumerate(product(names, levels)):
            bar.update(done, f"{name} {level}")
            scores[name][str(level)] = benchmark.score(classify, setup["tasks"], (name, level))
    return {
        name: {**average([*by_severity.values()]), "by_severity": by_severity}
        for name, by_severity in scores.items()
    }


def _stored_classifier(model: ZooModel, device: torch.device, precision: torch.dtype) -> Classify:
    network = InferenceNetwork(model, device, precision)
    return lambda images: network(images.to(device)).to(images.device)


def _load_images(
    zoo: ZooModel | None,
    external: ExternalModel,
    name: str | None,
    data_dir: Path | str | None,
    split: str,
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
        if not (name := name or external.dataset):
            raise ZooError("name the data set to score this model on (--dataset), such as cifar100")
        dataset = load_dataset(name, data_dir, external.image_size if name == OWN_DATA else None)
    elif name not in (None, learned := zoo.recipe.data.name):
        raise ZooError(f"{zoo.name} learned {learned}, so it cannot score on {name}")
    elif held and split != "test":
        dataset = training_data(zoo, data_dir)
        return dataset, "validation", hold_out(everything(dataset.train), held)[1]
    else:
        dataset = scoring_data(zoo, data_dir)
    return dataset, "test", everything(dataset.test)


def _default_tasks(external: ExternalModel, data: Dataset) -> TaskMap:
    layout: Any = external.tasks or load_recipe(f"none_der_{data.name}").data.tasks
    return build_task_map(data.classes, layout)


def _plain(value: Any) -> Any:
    """NumPy and torch values as Python's, at any depth."""
    if hasattr(value, "tolist"):
        return value.tolist()
    return (
        value if isinstance(value, int | float | str | None) else [_plain(item) for item in value]
    )


def _describe(model: ZooModel) -> ModelInfo:
    return {
        "name": model.name,
        "sha256": model.header["sha256"],
        **step_count(model.header),
        "recipe": model.config["recipe"],
        "trained_on": model.config["data"],
        "extends": {"sha256": parent["sha256"]}
        if (parent := model.config.get("extends"))
        else None,
    }


def _kept_rows(model: ZooModel | None, setup: Setup) -> Tensor | None:
    """Where the run keeps each image that was scored, if it does."""
    if not (model and model.folder and has_kept_data(model.folder) and is_own_test_score(setup)):
        return None
    # The order is set by content, so it is the same if these images were read from a folder.
    images = everything(scoring_data(model, None).test)[: setup["data"]["limit"]]
    return images.of_classes(classes_in(setup["tasks"])).rows


def _training_summary(model: ZooModel) -> TrainingInfo | None:
    """What the run measured while it trained, if that is of these very weights."""
    if model.folder is None or not (model.folder / HISTORY).is_file():
        return None
    history = read_history(model.folder / HISTORY)
    if history["steps"] != model.header["steps"]:
        return None
    return {
        "scored_on": history["scored_on"],
        "metrics": history["metrics"],
        "seconds": history["seconds"],
        "hardware": history["hardware"],
    }
