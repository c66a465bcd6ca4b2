"""Timing, and the rows that the benchmarks return."""

import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import functional as F


class Row(NamedTuple):
    name: str
    ours_ms: float
    other: str | None = None
    other_ms: float | None = None


def best_ms(
    work: Callable[[], object], device: torch.device, repeats: int = 3, calls: int = 1
) -> float:
    """The fastest of `repeats` timings of `calls` calls, after a call that fills the caches."""
    seconds = []
    for count in (1, *[calls] * repeats):
        start = time.perf_counter()
        for _ in range(count):
            work()
        if device.type == "cuda":
            torch.cuda.synchronize(device)
        seconds.append((time.perf_counter() - start) / count)
    return 1000 * min(seconds[1:])


def pictures(count: int, side: int, device: torch.device | str = "cpu") -> Tensor:
    """Smooth random uint8 pictures; 64 distinct ones, repeated."""
    coarse = torch.rand(64, 3, 8, 8, generator=torch.Generator().manual_seed(0))
    distinct = (F.interpolate(coarse, size=side, mode="bilinear") * 255).to(device, torch.uint8)
    return distinct[torch.arange(count, device=device) % len(distinct)]


@contextmanager
def one_thread() -> Iterator[None]:
    previous = torch.get_num_threads()
    torch.set_num_threads(1)
    try:
        yield
    finally:
        torch.set_num_threads(previous)
