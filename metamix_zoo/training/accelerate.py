"""Compiling the step and replaying it as a CUDA graph, with eager execution to fall back on."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import torch
from torch import Tensor

from metamix_zoo.models.fused_norm import introduce_to_compiler
from metamix_zoo.randomness import label_salt
from metamix_zoo.training.step import TrainingStep

Step = Callable[[Tensor, Tensor], None]

_WARM_UP_STEPS = 3
# The generated kernels are all small, so tuning them takes longer than it saves.
_QUICK_COMPILE: dict[str, Any] = {
    "loop_ordering_after_fusion": False,
    "triton.autotune_pointwise": False,
    "triton.coalesce_tiling_analysis": False,
}


def compile_step(step: TrainingStep, backend: str = "inductor") -> Step:
    """One graph for the whole step: augmentation, backward passes, optimiser and buffer."""
    torch.compiler.assume_constant_result(label_salt)
    introduce_to_compiler()
    options = _QUICK_COMPILE if backend == "inductor" else None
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
    """The fastest form of `step` that works on this example batch. Its state is left unchanged."""
    fastest: Step = step
    if compile:
        with _attempt(step, "compiling the step failed, so it runs eagerly", warn):
            compiled = compile_step(step)
            compiled(images, labels)
            fastest = compiled
    if images.is_cuda:
        with _attempt(step, "capturing a CUDA graph failed, so the step runs without", warn):
            fastest = CapturedStep(fastest, images, labels)
    return fastest


@contextmanager
def _attempt(step: TrainingStep, failure: str, warn: Callable[[str], None]) -> Iterator[None]:
    before = {name: tensor.clone() for name, tensor in step.state_dict().items()}
    try:
        yield
    except Exception as error:  # compilers and drivers fail in ways that cannot be listed
        warn(f"{failure} ({type(error).__name__}: {str(error).strip().partition(chr(10))[0]})")
    step.load_state_dict(before)
