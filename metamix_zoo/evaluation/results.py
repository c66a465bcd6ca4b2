"""The results document: means over severities and corruptions, and its file's name."""

import json
import re
from collections.abc import Sequence
from pathlib import Path
from statistics import fmean

from metamix_zoo.corruptions.names import FAMILIES, SEVERITIES, TEST, VALIDATION
from metamix_zoo.documents import (
    ByTask,
    CorruptionScore,
    ModelInfo,
    Results,
    RobustScore,
    Scenario,
    Score,
    Setup,
    unfinished,
)
from metamix_zoo.evaluation.scoring import SCENARIOS, mean_of_known
from metamix_zoo.outputs import open_output, starts_with
from metamix_zoo.text import short_digest
from metamix_zoo.zoo.index import read_index

FULL_BENCHMARK = "test-all.json"

is_results_file = starts_with(re.compile(r'\{\s*"format_version": ?\d+,\s*"model": ?\{'))


def average(scores: Sequence[Score]) -> Score:
    """The mean of scores on the same images."""

    def by_task(scenario: Scenario) -> list[float | None]:
        tasks = zip(*(score["by_task"][scenario] for score in scores), strict=True)
        return [mean_of_known(task) for task in tasks]

    images = scores[0]["by_task"]["images"]
    return {
        "class_il": fmean(score["class_il"] for score in scores),
        "task_il": fmean(score["task_il"] for score in scores),
        "calibration_error": fmean(score["calibration_error"] for score in scores),
        "by_task": ByTask(images=images, class_il=by_task("class_il"), task_il=by_task("task_il")),
    }


def averaged_names(names: Sequence[str]) -> list[str]:
    """The corruptions in the robust mean. Test corruptions are never averaged with others."""
    for group in (TEST, VALIDATION):
        if chosen := [name for name in names if name in group]:
            return chosen
    return list(names)


def robust_summary(by_corruption: dict[str, CorruptionScore]) -> RobustScore | None:
    if not by_corruption:
        return None
    names = averaged_names(list(by_corruption))
    mean = average([by_corruption[name] for name in names])
    # On CIFAR the mean corruption error has no baseline model: it is the plain mean error.
    errors = {scenario: 100 - mean[scenario] for scenario in SCENARIOS}
    return {**mean, "mean_corruption_error": errors, "averaged": names}


def is_own_test_score(results: Setup) -> bool:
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


def is_other_test(results: Setup) -> bool:
    """Whether these are neither the model's test score nor of its held-out images."""
    return results["data"]["split"] != "validation" and not is_own_test_score(results)


def is_of_other_images(results: Setup) -> bool:
    data, own = results["data"], results["model"].get("trained_on")
    if own is None:
        return False
    is_test = data["split"] == "test"
    return data["fingerprint"] != own["test_fingerprint" if is_test else "train_fingerprint"]


def file_name(results: Setup) -> str:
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


def file_stem(model: ModelInfo) -> str:
    """Tells models apart in a file's name. Only the zoo's own weights go by their name alone."""
    name, checksum = model["name"], model.get("sha256") or model["id"]
    pieces = [re.sub(r"[^\w.]+", "-", name).strip("-.")[-80:]]
    if unfinished(model):
        pieces.append(f"step{model['steps']}of{model['total_steps']}")
    if (entry := read_index().get(name)) is None or entry["sha256"] != checksum:
        pieces.append(checksum[:8])
    return "-".join(pieces)


def write_results(path: Path, results: Results) -> None:
    with open_output(path) as file:
        print(json.dumps(results, separators=(",", ":"), allow_nan=False), file=file)
