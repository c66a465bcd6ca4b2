"""Scoring a model from elsewhere, and catching one that expects other input scaling."""

import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace

import torch
from torch import Tensor, nn

from metamix_zoo.data.tasks import TaskMap, classes_in
from metamix_zoo.errors import ZooError
from metamix_zoo.evaluation.benchmark import Benchmark
from metamix_zoo.evaluation.scoring import Classifier
from metamix_zoo.models.preprocess import MEAN, STD

Model = Callable[[Tensor], Tensor]
PerChannel = float | Sequence[float]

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


def home_of(model: Model) -> tuple[torch.device, torch.dtype]:
    """The device and type of the model's parameters."""
    parameters = model.parameters() if isinstance(model, nn.Module) else ()
    first = next((p for p in parameters if p.is_floating_point()), torch.empty(0))
    return first.device, first.dtype


@contextmanager
def in_eval_mode(model: Model) -> Iterator[None]:
    modes = (
        {part: part.training for part in model.modules()} if isinstance(model, nn.Module) else {}
    )
    try:
        if isinstance(model, nn.Module):
            model.eval()
        yield
    finally:
        for part, training in modes.items():
            part.training = training


def as_classifier(model: Model, tasks: TaskMap, mean: PerChannel, std: PerChannel) -> Classifier:
    shift, scale = (torch.as_tensor(v, dtype=torch.float32).reshape(-1, 1, 1) for v in (mean, std))
    if not {len(shift), len(scale)} <= {1, 3} or not (scale > 0).all():
        raise ZooError("mean and std are each one number or three, and std is positive")
    needed = max(map(max, tasks)) + 1
    dtype = home_of(model)[1]

    def classify(images: Tensor) -> Tensor:
        scaled = (images / 255 - shift.to(images.device)) / scale.to(images.device)
        logits = model(scaled.to(dtype).contiguous())
        if not isinstance(logits, Tensor):
            raise ZooError(
                f"the model returned a {type(logits).__name__}; wrap it to return only its logits"
            )
        if logits.dim() != 2 or len(logits) != len(images) or logits.shape[1] < needed:
            raise ZooError(
                f"the model returned shape {tuple(logits.shape)} for {len(images)} images, but the "
                f"task map needs {needed} logits for each; pass its own map as tasks="
            )
        return logits

    return classify


def check_input_scaling(
    model: Model, classify: Classifier, tasks: TaskMap, benchmark: Benchmark
) -> None:
    """Stop if the clean score is at chance, or if a usual scaling scores far better."""
    classes = classes_in(tasks)
    sample = replace(benchmark, images=benchmark.images.of_classes(classes), limit=_SAMPLE)
    given = sample.score(classify, tasks)
    others = {
        arguments: sample.score(as_classifier(model, tasks, *scaling), tasks)["class_il"]
        for arguments, scaling in _USUAL_SCALINGS.items()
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
