"""The results document: means over severities and corruptions, and its file's name."""

import hashlib
import json
import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NotRequired, TypedDict

from metamix_zoo.corruptions.names import FAMILIES, SEVERITIES, TEST, VALIDATION
from metamix_zoo.data.tasks import TaskMap
from metamix_zoo.evaluation.scoring import SCENARIOS, mean_of_known
from metamix_zoo.files import Document
from metamix_zoo.outputs import open_output, starts_with
from metamix_zoo.zoo.index import read_index

FULL_BENCHMARK = "test-all.json"

is_results_file = starts_with(re.compile(r'\{\s*"format_version": ?\d+,\s*"model": ?\{'))


class DataInfo(TypedDict):
    name: str
    split: str
    fingerprint: str  # of the whole split, whatever the limit
    images: int
    limit: int | None


class CorruptionInfo(TypedDict):
    source: str
    table: str
    names: list[str]
    severities: list[int]
    seed: int | None


class Setup(TypedDict):
    """What is scored on what: all that is known before the work starts."""

    format_version: int
    model: Document
    data: DataInfo
    corruptions: CorruptionInfo
    tasks: TaskMap
    custom: NotRequired[list[str]]  # "tasks" and "precision", if they are not the defaults
    hardware: Document


class Mistake(TypedDict):
    row: int  # in the test images that the run keeps
    true: int
    predicted: int
    confidence: float


class ClassScores(TypedDict):
    names: list[str]
    images: list[int]
    accuracy: list[float | None]
    balanced_accuracy: float | None
    confusions: list[list[int]]  # true class, predicted class and count; most frequent first
    mistakes: NotRequired[list[Mistake]]


class Results(Setup):
    seconds: float
    training: Document | None
    clean: Document
    robust: Document | None
    by_corruption: dict[str, Document]
    classes: NotRequired[ClassScores]


def average(scores: Sequence[Document]) -> Document:
    """The mean of scores on the same images."""
    by_task = {
        scenario: [
            mean_of_known(task)
            for task in zip(*(score["by_task"][scenario] for score in scores), strict=True)
        ]
        for scenario in SCENARIOS
    }
    return {
        **{
            key: mean_of_known(score[key] for score in scores)
            for key in (*SCENARIOS, "calibration_error")
        },
        "by_task": {"images": scores[0]["by_task"]["images"], **by_task},
    }


def averaged_names(names: Sequence[str]) -> list[str]:
    """The corruptions in the robust mean. Test corruptions are never averaged with others."""
    for group in (TEST, VALIDATION):
        if chosen := [name for name in names if name in group]:
            return chosen
    return list(names)


def robust_summary(by_corruption: dict[str, Document]) -> Document | None:
    if not by_corruption:
        return None
    names = averaged_names(list(by_corruption))
    mean = average([by_corruption[name] for name in names])
    # On CIFAR the mean corruption error has no baseline model: it is the plain mean error.
    errors = {scenario: 100 - mean[scenario] for scenario in SCENARIOS}
    return {**mean, "mean_corruption_error": errors, "averaged": names}


def is_own_test_score(results: Mapping[str, Any]) -> bool:
    """Whether these are of the test set and the tasks that the model was trained with.

    Only such results may stand as the model's test score. They may still be of a sample or of
    some corruptions.
    """
    return (
        results["data"]["split"] == "test"
        and "trained_on" in results["model"]
        and not is_of_other_images(results)
        and "tasks" not in results.get("custom", ())
    )


def is_of_other_images(results: Mapping[str, Any]) -> bool:
    data, own = results["data"], results["model"].get("trained_on")
    key = "test_fingerprint" if data["split"] == "test" else "train_fingerprint"
    return own is not None and data["fingerprint"] != own[key]


def short_digest(value: object) -> str:
    return hashlib.sha256(json.dumps(value).encode()).hexdigest()[:8]


def file_name(results: Mapping[str, Any]) -> str:
    """A name that differs whenever a model's figures would, such as FULL_BENCHMARK."""
    data, corruptions = results["data"], results["corruptions"]
    groups = {"all": TEST, "validation": VALIDATION, "none": (), **FAMILIES}
    names = set(corruptions["names"])
    label = next((group for group, members in groups.items() if set(members) == names), None)
    images = f"images{data['fingerprint'][:8]}" if is_of_other_images(results) else data["split"]
    pieces = [images, label or "+".join(sorted(names))]
    if tuple(corruptions["severities"]) != SEVERITIES:
        pieces.append("severity" + "".join(map(str, corruptions["severities"])))
    if corruptions["source"] == "released":
        pieces.append("released")
    if corruptions["seed"]:
        pieces.append(f"seed{corruptions['seed']}")
    if data["limit"]:
        pieces.append(f"limit{data['limit']}")
    if "tasks" in results.get("custom", ()):
        pieces.append(f"tasks{short_digest(results['tasks'])}")
    if "precision" in results.get("custom", ()):
        pieces.append(results["hardware"]["precision"])
    return "-".join(pieces) + ".json"


def file_stem(model: Mapping[str, Any]) -> str:
    """Tells models apart in a file's name. Only the zoo's own weights go by their name alone."""
    name, checksum = model["name"], model.get("sha256") or model["id"]
    pieces = [re.sub(r"[^\w.]+", "-", name).strip("-.")[-80:]]
    if unfinished(model):
        pieces.append(f"step{model['steps']}of{model['total_steps']}")
    if read_index().get(name, {}).get("sha256") != checksum:
        pieces.append(checksum[:8])
    return "-".join(pieces)


def unfinished(model: Mapping[str, Any]) -> str | None:
    """How far a paused run has come, from its weights' header or its description in results."""
    steps, total = model.get("steps", 0), model.get("total_steps", 0)
    return f"step {steps:,} of {total:,}" if steps < total else None


def write_results(path: Path, results: Results) -> None:
    with open_output(path) as file:
        print(json.dumps(results, separators=(",", ":"), allow_nan=False), file=file)
