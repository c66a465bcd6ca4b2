"""Catching a model that expects other input scaling than it is given."""

import math
from dataclasses import replace

from metamix_zoo.data.tasks import TaskMap, classes_in
from metamix_zoo.errors import ZooError
from metamix_zoo.evaluation.benchmark import Benchmark
from metamix_zoo.evaluation.classifier import Classifier, PerChannel
from metamix_zoo.models.preprocess import MEAN, STD

_USUAL_SCALINGS: dict[str, tuple[PerChannel, PerChannel]] = {
    "mean=0, std=1": (0, 1),
    f"mean={MEAN}, std={STD}": (MEAN, STD),
    "mean=0.5, std=0.5": (0.5, 0.5),
    "mean=0, std=1/255": (0, 1 / 255),
}
_SAMPLE = 500
_TELLING_GAIN = 10
_CONTRACT = (
    "The model is given (x - mean) / std for RGB x in [0, 1], by default with mean=0 and std=1; "
    "pass the mean and std that it was trained with, or check_scaling=False to score it as it is"
)


def check_input_scaling(classify: Classifier, tasks: TaskMap, benchmark: Benchmark) -> None:
    """Stop if the clean score is at chance, or if a usual scaling scores far better."""
    classes = classes_in(tasks)
    sample = replace(benchmark, images=benchmark.images.of_classes(classes), limit=_SAMPLE)
    given = sample.score(classify, tasks)
    others = {
        arguments: sample.score(replace(classify, mean=mean, std=std), tasks)["class_il"]
        for arguments, (mean, std) in _USUAL_SCALINGS.items()
    }
    best = max(others, key=others.__getitem__)
    chance = 1 / len(classes)
    luck = 3 * math.sqrt(chance * (1 - chance) / sum(given["by_task"]["images"]))
    if others[best] > given["class_il"] + max(_TELLING_GAIN, 100 * luck):
        raise ZooError(
            f"the model expects other input scaling: it scores {given['class_il']:.1f}% Class-IL "
            f"on clean images as given, and {others[best]:.1f}% with {best}. {_CONTRACT}"
        )
    if given["class_il"] < min(100 * (chance + luck), 100):
        raise ZooError(
            f"the clean Class-IL score, {given['class_il']:.1f}%, is at chance: the model probably "
            f"expects other input scaling, or orders its classes differently. {_CONTRACT}"
        )
