"""Accuracy on the old and the new classes, before and after an extension."""

from collections.abc import Iterator
from itertools import product
from math import ceil
from typing import TypedDict

import torch
from rich.table import Table
from torch import Tensor
from torch.nn import functional as F

from metamix_zoo.corruptions.generate import corrupt, table_name
from metamix_zoo.corruptions.names import SEVERITIES, TEST
from metamix_zoo.data.split import Selection
from metamix_zoo.devices import exact_float32
from metamix_zoo.evaluation.scoring import AccuracyMeter, Batches, batches
from metamix_zoo.evaluation.terminal import figures_table, percent
from metamix_zoo.models.inference import InferenceNetwork
from metamix_zoo.zoo.model import ZooModel

_SETTINGS = list(product(TEST, SEVERITIES))
_CORRUPTED_IMAGES = 3000
_BATCH = 256
_MOMENTS = ("before", "after")


class GroupScores(TypedDict):
    images: int
    clean: dict[str, float]  # "before" and "after"
    corrupted: dict[str, float]


class Comparison(TypedDict):
    """extension.json."""

    before: str  # the weights' sha256
    after: str
    corruptions: dict[str, str]
    old_classes: GroupScores | None
    new_classes: GroupScores | None


def compare(before: ZooModel, after: ZooModel, test: Selection, device: torch.device) -> Comparison:
    """Class-IL accuracy in percent, as `evaluate` gives it. A group without test images is None."""
    networks = {
        "before": InferenceNetwork(before, device),
        "after": InferenceNetwork(after, device),
    }
    is_old = torch.isin(test.labels, before.seen.nonzero())
    is_new = torch.isin(test.labels, after.seen.nonzero()) & ~is_old

    @exact_float32(device)
    def accuracies(data: Batches) -> dict[str, float]:
        meters = {moment: AccuracyMeter(after.tasks) for moment in networks}
        for images, labels in data:
            for moment, network in networks.items():
                logits = network(images)
                unmet = len(after.seen) - logits.shape[1]
                meters[moment].add(F.pad(logits, (0, unmet), value=-torch.inf), labels)
        return {moment: meter.scores()["class_il"] for moment, meter in meters.items()}

    def scores(images: Selection) -> GroupScores | None:
        if not len(images):
            return None
        return {
            "images": len(images),
            "clean": accuracies(batches(images, _BATCH, device)),
            "corrupted": accuracies(_spread_over_settings(images, device)),
        }

    return {
        "before": before.header["sha256"],
        "after": after.header["sha256"],
        "corruptions": {"source": "generated", "table": table_name(*test.split.images.shape[2:])},
        "old_classes": scores(test[is_old]),
        "new_classes": scores(test[is_new]),
    }


def comparison_table(comparison: Comparison) -> Table:
    titles = (f"{kind}\n{moment}" for kind, moment in product(("clean", "corrupted"), _MOMENTS))
    table = figures_table("", "images", *titles, title="Class-IL accuracy in %")
    for group in ("old_classes", "new_classes"):
        if scores := comparison[group]:
            cells = (
                percent(kind[m])
                for kind in (scores["clean"], scores["corrupted"])
                for m in _MOMENTS
            )
            table.add_row(group.replace("_", " "), f"{scores['images']:,}", *cells)
    return table


def _spread_over_settings(
    images: Selection, device: torch.device
) -> Iterator[tuple[Tensor, Tensor]]:
    """Each of the 75 settings gets the next few images: their mean at a fraction of its cost."""
    share = min(ceil(_CORRUPTED_IMAGES / len(_SETTINGS)), len(images))
    for number, (name, severity) in enumerate(_SETTINGS):
        part = images[(number * share + torch.arange(share)) % len(images)]
        yield corrupt(part.images.to(device), name, severity), part.labels.to(device)
