"""Milliseconds an image for the corruptions, against the package imagecorruptions-imaug."""

import functools
import importlib
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from types import ModuleType

import torch
import torch.nn.functional as F
from torch import Tensor

from metamix_zoo.corruptions.generate import corrupt
from metamix_zoo.corruptions.names import SEVERITIES, TEST

PEER = "imagecorruptions-imaug"
SETTINGS = [(name, severity) for name in TEST for severity in SEVERITIES]
# Image side: batch size on a CPU. A GPU gets 32 times as many.
BATCH_SIZES = {32: 512, 64: 128, 224: 16}
SCALING_COUNTS = (1, 100, 100_000)


def measure(device: torch.device) -> list[dict]:
    """One row for all 75 settings at each table's size, then one for each batch size."""
    peer = _load_peer()
    rows = []
    with _one_thread(peer):
        for side, count in BATCH_SIZES.items():
            images = _images(count if device.type == "cpu" else 32 * count, side, device)
            ours = _best_ms(functools.partial(_all_settings, images), device) / len(images)
            theirs = _peer_ms(peer, images[0]) if peer else None
            rows.append(_row(f"all 75 corruption settings, {side} px, per image", ours, theirs))
        for count in SCALING_COUNTS:
            work = functools.partial(corrupt, _images(count, 32, device), "gaussian_noise")
            name = f"gaussian_noise, 32 px, batch of {count:,}, per image"
            rows.append(_row(name, _best_ms(work, device) / count, None))
    return rows


def _row(name: str, ours_ms: float, peer_ms: float | None) -> dict:
    peer = None if peer_ms is None else PEER
    return {"name": name, "ours_ms": ours_ms, "peer": peer, "peer_ms": peer_ms}


def _images(count: int, side: int, device: torch.device) -> Tensor:
    """Smooth random pictures; 16 distinct ones, repeated."""
    coarse = torch.rand(16, 3, 8, 8, generator=torch.Generator().manual_seed(0))
    distinct = (F.interpolate(coarse, size=side, mode="bilinear") * 255).to(device, torch.uint8)
    return distinct[torch.arange(count, device=device) % len(distinct)]


def _all_settings(images: Tensor) -> None:
    for name, severity in SETTINGS:
        corrupt(images, name, severity)


def _peer_ms(peer: ModuleType, image: Tensor) -> float:
    """The peer has no batches, and runs on the CPU only."""
    array = image.permute(1, 2, 0).contiguous().cpu().numpy()

    def work() -> None:
        for name, severity in SETTINGS:
            peer.corrupt(array, corruption_name=name, severity=severity)

    return _best_ms(work, torch.device("cpu"))


def _best_ms(work: Callable[[], object], device: torch.device) -> float:
    """The fastest of three runs, after one that fills caches and compiles the peer's JIT code."""
    seconds = []
    for _ in range(4):
        start = time.perf_counter()
        work()
        if device.type == "cuda":
            torch.cuda.synchronize(device)
        seconds.append(time.perf_counter() - start)
    return 1000 * min(seconds[1:])


def _load_peer() -> ModuleType | None:
    try:
        return importlib.import_module("imagecorruptions")
    except ImportError:
        return None


@contextmanager
def _one_thread(peer: ModuleType | None) -> Iterator[None]:
    pools = [(torch.set_num_threads, torch.get_num_threads())]
    if peer:
        opencv = importlib.import_module("cv2")
        pools.append((opencv.setNumThreads, opencv.getNumThreads()))
    try:
        for set_threads, _ in pools:
            set_threads(1)
        yield
    finally:
        for set_threads, previous in pools:
            set_threads(previous)
