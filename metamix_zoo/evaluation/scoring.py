"""From logits to counts by task: the one place where Class-IL and Task-IL are defined."""

from collections.abc import Callable, Iterable, Iterator
from statistics import fmean

import torch
from torch import Tensor

from metamix_zoo.data.split import Selection
from metamix_zoo.data.tasks import TaskMap, classes_in
from metamix_zoo.errors import ZooError
from metamix_zoo.files import Document

SCENARIOS = ("class_il", "task_il")
Classifier = Callable[[Tensor], Tensor]  # uint8 images to logits
Batches = Iterable[tuple[Tensor, Tensor]]  # uint8 images and their labels

_CALIBRATION_BINS = 15


def batches(
    selection: Selection, size: int, device: torch.device
) -> Iterator[tuple[Tensor, Tensor]]:
    for start in range(0, len(selection), size):
        part = selection[start : start + size]
        yield part.images.to(device), part.labels.to(device)


@torch.inference_mode()
def score(classify: Classifier, data: Batches, tasks: TaskMap) -> Document:
    """Accuracy in percent on each task, its mean over the tasks, and the calibration error.

    Class-IL takes the best of all the classes in `tasks`, Task-IL the best of the true task's.
    A task without images scores None and is left out of the mean.
    """
    classes = torch.tensor(classes_in(tasks))
    task_of_column = torch.tensor([number for number, task in enumerate(tasks) for _ in task])
    task_of_class = torch.zeros(int(classes.max()) + 1, dtype=torch.long)
    task_of_class[classes] = task_of_column
    rows: list[Tensor] = []
    for images, labels in data:
        if not rows:
            classes, task_of_column, task_of_class = (
                table.to(labels.device) for table in (classes, task_of_column, task_of_class)
            )
        logits = classify(images)[:, classes].float()
        task = task_of_class[labels]
        within_task = logits.masked_fill(task_of_column != task[:, None], -torch.inf)
        hits = [classes[options.argmax(1)] == labels for options in (logits, within_task)]
        rows.append(torch.stack([task, *hits, logits.softmax(1).amax(1)]))
    if not rows:
        raise ZooError("none of the images is of a class that the model has learned; raise --limit")
    task, class_hits, task_hits, confidence = torch.cat(rows, 1).cpu().double()
    if confidence.isnan().any():
        raise ZooError("the model returned logits that are not finite")

    counts = task.long().bincount(minlength=len(tasks)).tolist()
    by_task: Document = {"images": counts}
    for scenario, hit in zip(SCENARIOS, (class_hits, task_hits), strict=True):
        right = task.long().bincount(hit, minlength=len(tasks)).tolist()
        by_task[scenario] = [100 * r / n if n else None for r, n in zip(right, counts, strict=True)]
    return {
        **{scenario: mean_of_known(by_task[scenario]) for scenario in SCENARIOS},
        "calibration_error": calibration_error(confidence, class_hits),
        "by_task": by_task,
    }


def calibration_error(confidence: Tensor, hits: Tensor) -> float:
    """Expected calibration error in percent, over 15 bins of equal width."""
    bins = ((confidence * _CALIBRATION_BINS).ceil().long() - 1).clamp(0, _CALIBRATION_BINS - 1)
    return 100 * float(bins.bincount(confidence - hits).abs().sum()) / len(hits)


def mean_of_known(values: Iterable[float | None]) -> float | None:
    known = [value for value in values if value is not None]
    return fmean(known) if known else None
