"""From logits to scores by task and class: the one place where Class-IL and Task-IL are defined."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from statistics import fmean

import torch
from torch import Tensor

from metamix_zoo.data.split import Selection
from metamix_zoo.data.tasks import TaskMap, classes_in
from metamix_zoo.documents import ByTask, ClassScores, Mistake, Scenario, Score
from metamix_zoo.errors import ZooError

SCENARIOS: tuple[Scenario, ...] = ("class_il", "task_il")
Classify = Callable[[Tensor], Tensor]  # uint8 images to logits
Batches = Iterable[tuple[Tensor, Tensor]]  # uint8 images and their labels

_CALIBRATION_BINS = 15
_MISTAKES = 24


def batches(
    selection: Selection, size: int, device: torch.device
) -> Iterator[tuple[Tensor, Tensor]]:
    for start in range(0, len(selection), size):
        part = selection[start : start + size]
        yield part.images.to(device), part.labels.to(device)


class AccuracyMeter:
    """A model's predictions, gathered a batch at a time.

    Class-IL takes the best of all the classes in `tasks`, Task-IL the best of the true task's.
    """

    def __init__(self, tasks: TaskMap) -> None:
        self._task_count, self._classes = len(tasks), torch.tensor(classes_in(tasks))
        self._task_of = torch.zeros(int(self._classes.max()) + 1, dtype=torch.long)
        self._task_of[self._classes] = torch.tensor([n for n, t in enumerate(tasks) for _ in t])
        self._batches: list[Tensor] = []

    def add(self, logits: Tensor, labels: Tensor) -> None:
        classes = self._classes = self._classes.to(labels.device)
        task_of = self._task_of = self._task_of.to(labels.device)
        logits = logits[:, classes].float()
        within_task = logits.masked_fill(task_of[classes] != task_of[labels, None], -torch.inf)
        choices = [classes[options.argmax(1)] for options in (logits, within_task)]
        self._batches.append(torch.stack([labels, *choices, logits.softmax(1).amax(1)]))

    def predictions(self) -> tuple[Tensor, Tensor, Tensor, Tensor]:
        """Each image's label, Class-IL choice, Task-IL choice and Class-IL confidence."""
        if not self._batches:
            raise ZooError(
                "none of the images is of a class that the model has learned; raise --limit"
            )
        labels, class_il, task_il, confidence = torch.cat(self._batches, 1).cpu()
        if confidence.isnan().any():
            raise ZooError("the model returned logits that are not finite")
        return labels.long(), class_il.long(), task_il.long(), confidence.double()

    def scores(self) -> Score:
        """Accuracy in percent on each task, its mean over the tasks, and the calibration error."""
        labels, class_il, task_il, confidence = self.predictions()
        task = self._task_of.cpu()[labels]
        by_task: ByTask = {
            "images": task.bincount(minlength=self._task_count).tolist(),
            "class_il": accuracy_by(task, class_il == labels, self._task_count),
            "task_il": accuracy_by(task, task_il == labels, self._task_count),
        }
        return {
            "class_il": fmean(known(by_task["class_il"])),
            "task_il": fmean(known(by_task["task_il"])),
            "calibration_error": calibration_error(confidence, (class_il == labels).double()),
            "by_task": by_task,
        }


@torch.inference_mode()
def measure(classify: Classify, data: Batches, tasks: TaskMap) -> AccuracyMeter:
    meter = AccuracyMeter(tasks)
    for images, labels in data:
        meter.add(classify(images), labels)
    return meter


def score(classify: Classify, data: Batches, tasks: TaskMap) -> Score:
    return measure(classify, data, tasks).scores()


def without_images(tasks: int) -> ByTask:
    return {"images": [0] * tasks, "class_il": [None] * tasks, "task_il": [None] * tasks}


def accuracy_by(group: Tensor, hits: Tensor, groups: int) -> list[float | None]:
    """In percent. A group without images scores None, and is left out of any mean."""
    right, counts = (rows.bincount(minlength=groups).tolist() for rows in (group[hits], group))
    return [100 * r / n if n else None for r, n in zip(right, counts, strict=True)]


def calibration_error(confidence: Tensor, hits: Tensor) -> float:
    """Expected calibration error in percent, over 15 bins of equal width."""
    bins = ((confidence * _CALIBRATION_BINS).ceil().long() - 1).clamp(0, _CALIBRATION_BINS - 1)
    return 100 * float(bins.bincount(confidence - hits).abs().sum()) / len(hits)


def known(values: Iterable[float | None]) -> list[float]:
    return [value for value in values if value is not None]


def mean_of_known(values: Iterable[float | None]) -> float | None:
    return fmean(present) if (present := known(values)) else None


def class_scores(meter: AccuracyMeter, names: Sequence[str], rows: Tensor | None) -> ClassScores:
    """Class-IL. Mistakes are listed if `rows` says where the run keeps each image."""
    labels, chosen, _, confidence = meter.predictions()
    wrong = chosen != labels
    accuracy = accuracy_by(labels, ~wrong, len(names))
    cells, counts = (labels * len(names) + chosen)[wrong].unique(return_counts=True)
    confusions = torch.stack([cells // len(names), cells % len(names), counts], 1)
    scores: ClassScores = {
        "names": list(names),
        "images": labels.bincount(minlength=len(names)).tolist(),
        "accuracy": accuracy,
        "balanced_accuracy": mean_of_known(accuracy),
        "confusions": confusions[counts.argsort(descending=True, stable=True)].tolist(),
    }
    if rows is not None:
        by_confidence = confidence.argsort(descending=True, stable=True)
        scores["mistakes"] = [
            Mistake(
                row=int(rows[image]),
                true=int(labels[image]),
                predicted=int(chosen[image]),
                confidence=round(float(confidence[image]), 4),
            )
            for image in by_confidence[wrong[by_confidence]][:_MISTAKES]
        ]
    return scores
