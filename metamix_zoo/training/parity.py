"""Checking that a compiled or captured step does what the eager step does, up to rounding.

No fixed tolerance will do: rounding flips ReLUs, and AdamW turns the flips into whole steps, so
honest updates differ by anything from a millionth to a half. The eager step therefore runs again
from weights that are off by a rounding error, and what that does to each tensor sets its tolerance.
"""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from math import sqrt

import torch
from torch import Tensor

from metamix_zoo.randomness import Random
from metamix_zoo.training.step import TrainingStep

Step = Callable[[Tensor, Tensor], None]
State = dict[str, Tensor]

# A run's first steps hide faults: the buffer is empty, and moments and some gradients are zero.
_STEPS_BEFORE = 2
_STEPS_COMPARED = 3
# Small for float32, yet enough to make a pass in bfloat16 round differently throughout.
_NUDGE = 2.0**-12


class MismatchError(RuntimeError):
    """A step's result differs from the eager step's by more than rounding."""


def check_against_eager(
    candidate: Step, step: TrainingStep, images: Tensor, labels: Tensor
) -> None:
    """Raise `MismatchError` unless `candidate` updates every tensor of `step` as `step` does."""
    # Another rate and other batches than a graph was recorded with, in case it has kept those.
    shifts = range(1, 1 + _STEPS_BEFORE + _STEPS_COMPARED)
    batches = [(images.roll(shift, -1), labels.roll(shift)) for shift in shifts]
    with preserved_state(step, images.device):
        step.learner.optimizer.lr.mul_(0.5)
        for batch in batches[:_STEPS_BEFORE]:
            step(*batch)
        norms = torch.stack(
            [_compare(candidate, step, *batch) for batch in batches[_STEPS_BEFORE:]]
        ).norm(dim=0)
    for (name, tensor), row in zip(step.state_dict().items(), norms.tolist(), strict=True):
        if not _within_rounding(tensor.is_floating_point(), *row):
            raise MismatchError(f"{name} is not updated as in the eager step")


def _within_rounding(
    floats: bool, gap: float, noise: float, update: float, actual_update: float, last_bit: float
) -> bool:
    if not floats:
        return gap <= 3 * noise
    if 2 * (noise + last_bit) < update and not update / 2 < actual_update < 2 * update:
        return False  # noise turns an update more than it stretches it
    # The root allows for a rare flip that the nudged runs happened to miss.
    return gap <= 2 * noise + sqrt(noise * update) + 0.01 * update + last_bit


def _compare(candidate: Step, step: TrainingStep, images: Tensor, labels: Tensor) -> Tensor:
    """Take an eager step. For each tensor, return the norms that `_within_rounding` judges."""

    def updates(run: Step) -> State:
        before = _copy_of_state(step)
        run(images, labels)
        return {name: _minus(now, before[name]) for name, now in step.state_dict().items()}

    with preserved_state(step, images.device):
        actual = updates(candidate)
    nudged = []
    for seed in range(2):
        with preserved_state(step, images.device):
            _nudge(step, Random.from_seed(seed, images.device))
            nudged.append(updates(step))
    expected = updates(step)
    rows = []
    for name, now in step.state_dict().items():
        gap, *noises = (_norm(_minus(run[name], expected[name])) for run in (actual, *nudged))
        epsilon = torch.finfo(now.dtype).eps if now.is_floating_point() else 0
        last_bit = epsilon * _norm(now.nan_to_num(0, 0, 0))
        sizes = _norm(expected[name]), _norm(actual[name])
        rows.append(torch.stack([gap, torch.maximum(*noises), *sizes, last_bit]))
    return torch.stack(rows)


def _nudge(step: TrainingStep, random: Random) -> None:
    for parameter in step.parameters():
        parameter.detach().mul_(1 + _NUDGE * random.normal(*parameter.shape))


def _minus(a: Tensor, b: Tensor) -> Tensor:
    if a.dtype == torch.bool:
        return a ^ b
    return a.nan_to_num(torch.nan, neginf=0) - b.nan_to_num(torch.nan, neginf=0)  # masked logits


def _norm(tensor: Tensor) -> Tensor:
    """For integers, by how many are not zero."""
    return (tensor.norm() if tensor.is_floating_point() else tensor.count_nonzero().sqrt()).float()


def _copy_of_state(step: TrainingStep) -> State:
    return {name: tensor.clone() for name, tensor in step.state_dict().items()}


@contextmanager
def preserved_state(step: TrainingStep, device: torch.device) -> Iterator[None]:
    """On leaving, the step and torch's generators are as they were."""
    before = _copy_of_state(step)
    try:
        with torch.random.fork_rng(devices=[device] if device.type == "cuda" else []):
            yield
    finally:
        step.load_state_dict(before)
