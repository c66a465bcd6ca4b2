"""Compiling the step and replaying it as a CUDA graph, with eager execution to fall back on."""

from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from torch import Tensor

from metamix_zoo.errors import with_type
from metamix_zoo.randomness import label_salt
from metamix_zoo.training.parity import Step, check_against_eager, preserved_state
from metamix_zoo.training.step import TrainingStep

_WARM_UP_STEPS = 3
_INDUCTOR_OPTIONS: dict[str, Any] = {
    "fallback_random": True,  # a part that uses torch's generator draws what it draws eagerly
    # The generated kernels are all small, so tuning them takes longer than it saves.
    "loop_ordering_after_fusion": False,
    "triton.autotune_pointwise": False,
    "triton.coalesce_tiling_analysis": False,
}


def compile_step(step: TrainingStep, backend: str = "inductor") -> Step:
    """One graph for the whole step: augmentation, backward passes, optimiser and buffer."""
    torch.compiler.assume_constant_result(label_salt)
    options = _INDUCTOR_OPTIONS if backend == "inductor" else None
    compiled = torch.compile(step, fullgraph=True, dynamic=False, backend=backend, options=options)

    def run(images: Tensor, labels: Tensor) -> None:
        with torch._dynamo.config.patch(trace_autograd_ops=True):
            compiled(images, labels)

    return run


class CapturedStep:
    """`step` as a CUDA graph. The warm-up that capturing needs takes real steps."""

    def __init__(self, step: Step, images: Tensor, labels: Tensor) -> None:
        self.step = step  # the graph has the addresses of its tensors, but does not own them
        self.images, self.labels = images.clone(), labels.clone()
        side = torch.cuda.Stream()
        side.wait_stream(torch.cuda.current_stream())
        with torch.cuda.stream(side):
            for _ in range(_WARM_UP_STEPS):
                step(self.images, self.labels)
        torch.cuda.current_stream().wait_stream(side)
        self.graph = torch.cuda.CUDAGraph()
        with torch.cuda.graph(self.graph, stream=side):
            step(self.images, self.labels)

    def __call__(self, images: Tensor, labels: Tensor) -> None:
        self.images.copy_(images)
        self.labels.copy_(labels)
        self.graph.replay()


def accelerate(
    step: TrainingStep,
    images: Tensor,
    labels: Tensor,
    warn: Callable[[str], None],
    *,
    compile: bool = True,
) -> Step:
    """The fastest form of `step` that does what `step` does. Its state is left unchanged.

    Call it once the task has begun, so that the comparison sees the task's classes and whitening.
    """

    def attempt(build: Callable[[], Step], failure: str) -> Step | None:
        try:
            with preserved_state(step, images.device):
                candidate = build()
                candidate(images, labels)
            check_against_eager(candidate, step, images, labels)
        except Exception as error:  # compilers and drivers fail in ways that cannot be listed
            warn(f"{failure} ({with_type(error)})")
            return None
        return candidate

    fastest: Step = step
    if compile:
        failure = "compiling the step failed, so it runs eagerly"
        fastest = attempt(partial(compile_step, step), failure) or fastest
    if images.is_cuda:
        failure = "capturing a CUDA graph failed, so the step runs without"
        fastest = attempt(partial(CapturedStep, fastest, images, labels), failure) or fastest
    return fastest
