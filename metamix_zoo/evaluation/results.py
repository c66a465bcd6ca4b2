"""The results document: means over severities and corruptions, and its file's name."""

from collections.abc import Sequence

from metamix_zoo.corruptions.names import FAMILIES, SEVERITIES, TEST, VALIDATION
from metamix_zoo.evaluation.scoring import SCENARIOS, mean_of_known
from metamix_zoo.files import Document

FULL_BENCHMARK = "test-all.json"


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


FULL_BENCHMARK = "test-all.json"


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


def file_name(results: Document) -> str:
    """A name that differs whenever the images do, such as FULL_BENCHMARK."""
    data, corruptions = results["data"], results["corruptions"]
    groups = {"all": TEST, "validation": VALIDATION, "none": (), **FAMILIES}
    names = set(corruptions["names"])
    label = next((group for group, members in groups.items() if set(members) == names), None)
    pieces = [data["split"], label or "+".join(sorted(names))]
    if tuple(corruptions["severities"]) != SEVERITIES:
        pieces.append("severity" + "".join(map(str, corruptions["severities"])))
    if corruptions["source"] == "released":
        pieces.append("released")
    if corruptions["seed"]:
        pieces.append(f"seed{corruptions['seed']}")
    if data["limit"]:
        pieces.append(f"limit{data['limit']}")
    return "-".join(pieces) + ".json"
