"""Compiling the step and replaying it as a CUDA graph, with eager execution to fall back on."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager

import torch
from torch import Tensor

from metamix_zoo.randomness import label_salt
from metamix_zoo.training.step import TrainingStep

Step = Callable[[Tensor, Tensor], None]

_WARM_UP_STEPS = 3


def compile_step(step: TrainingStep, backend: str = "inductor") -> Step:
    """One graph for the whole step: augmentation, backward passes, optimiser and buffer."""
    torch.compiler.assume_constant_result(label_salt)
    compiled = torch.compile(step, fullgraph=True, dynamic=False, backend=backend)

    def run(images: Tensor, labels: Tensor) -> None:
        with torch._dynamo.config.patch(trace_autograd_ops=True):
            compiled(images, labels)

    return run


def capture_step(step: Step, images: Tensor, labels: Tensor) -> Step:
    """`step` as a CUDA graph. The warm-up that capturing needs takes real steps."""
    static_images, static_labels = images.clone(), labels.clone()
    side = torch.cuda.Stream()
    side.wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(side):
        for _ in range(_WARM_UP_STEPS):
            step(static_images, static_labels)
    torch.cuda.current_stream().wait_stream(side)
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph, stream=side):
        step(static_images, static_labels)

    def replay(images: Tensor, labels: Tensor) -> None:
        static_images.copy_(images)
        static_labels.copy_(labels)
        graph.replay()

    return replay


def accelerate(
    step: TrainingStep, images: Tensor, labels: Tensor, warn: Callable[[str], None]
) -> Step:
    """The fastest form of `step` that works on this example batch. Its state is left unchanged."""
    fastest: Step = step
    with _attempt(step, "compiling the step failed, so it runs eagerly", warn):
        compiled = compile_step(step)
        compiled(images, labels)
        fastest = compiled
    if images.is_cuda:
        with _attempt(step, "capturing a CUDA graph failed, so the step runs without", warn):
            fastest = capture_step(fastest, images, labels)
    return fastest


@contextmanager
def _attempt(step: TrainingStep, failure: str, warn: Callable[[str], None]) -> Iterator[None]:
    before = {name: tensor.clone() for name, tensor in step.state_dict().items()}
    try:
        yield
    except Exception as error:  # compilers and drivers fail in ways that cannot be listed
        warn(f"{failure} ({type(error).__name__}: {str(error).strip().partition(chr(10))[0]})")
    step.load_state_dict(before)
