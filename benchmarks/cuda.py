"""What only a GPU has: agreement with the CPU, warm start-up, and runs that share the card."""

import copy
import time
from collections.abc import Iterator

import torch

from benchmarks.corruptions import SETTINGS
from benchmarks.processes import Team, in_new_processes
from benchmarks.steps import prepared_step
from benchmarks.stock import CLASSES
from benchmarks.timing import Row, best_ms, pictures
from metamix_zoo.corruptions.generate import corrupt
from metamix_zoo.models.inference import InferenceNetwork
from metamix_zoo.recipe.compose import load_recipe
from metamix_zoo.training.accelerate import accelerate
from metamix_zoo.training.step import new_step
from metamix_zoo.zoo.loading import create_model

SHARERS = 3


def check(device: torch.device) -> Iterator[Row]:
    """Stop unless corruptions, scoring and a compiled step agree with the eager CPU's."""
    started = time.perf_counter()
    images = pictures(32, 32)
    for name, severity in SETTINGS:
        there, here = (corrupt(images.to(d), name, severity).cpu().float() for d in (device, "cpu"))
        _require(f"{name} {severity}", (there - here).abs().mean(), 0.1)
    model = create_model()
    logits = InferenceNetwork(model, device, torch.float16)(images.to(device)).cpu()
    _require("scoring", (logits - model(images / 255)).abs().max(), 0.1)

    # The real recipe, so that the timings that follow find it in the compile cache.
    eager = new_step(load_recipe("metamix_der_cifar100"), CLASSES)
    step = copy.deepcopy(eager).place(device, torch.bfloat16)
    labels = torch.arange(32)
    compiled = accelerate(step, images.to(device), labels.to(device), _fail)
    for _ in range(2):
        eager(images, labels)
        compiled(images.to(device), labels.to(device))
    _require("loss, m and w", (step.log_totals.cpu() / eager.log_totals - 1).abs().max(), 0.1)
    stored = (run.learner.buffer.get_buffer("images").cpu() for run in (step, eager))
    _require("the buffer", torch.ne(*stored).sum(), 0)
    yield Row("checking against the CPU, with compiling", 1000 * (time.perf_counter() - started))


def measure_sharing(device: torch.device) -> Iterator[Row]:
    timings = in_new_processes(_start_and_step, ["none_der_cifar100"] * SHARERS, device)
    start_up, alone, together = zip(*timings, strict=True)
    yield Row("start-up of a new process, with a warm compile cache", max(start_up))
    name = f"a DER++ step, {SHARERS} processes at once"
    yield Row(name, max(together) / SHARERS, "one run", min(alone))


def _start_and_step(recipe: str, team: Team) -> tuple[float, float, float]:
    step = prepared_step(load_recipe(recipe), team.device)
    start_up, calls = team.ms_since_start(), 200 if team.device.type == "cuda" else 1
    with team.alone():
        alone = best_ms(step, team.device, 1, calls)
    team.barrier.wait()
    return start_up, alone, best_ms(step, team.device, 1, calls)


def _require(what: str, difference: torch.Tensor, limit: float) -> None:
    if not difference <= limit:
        _fail(f"{what}: the GPU differs from the CPU by {difference:.3g}; the limit is {limit}")


def _fail(message: str) -> None:
    raise SystemExit(message)
