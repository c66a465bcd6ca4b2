"""The corruptions on one core, against the package imagecorruptions-imaug if it is installed."""

import importlib
from collections.abc import Iterator
from functools import partial
from itertools import product

import torch
from torch import Tensor

from benchmarks.timing import Row, best_ms, one_thread, pictures
from metamix_zoo.corruptions.generate import corrupt
from metamix_zoo.corruptions.names import SEVERITIES, TEST

SETTINGS = list(product(TEST, SEVERITIES))
# Image side: batch size on a CPU. A GPU gets 32 times as many.
BATCH_SIZES = {32: 512, 64: 128, 224: 16}


def measure(device: torch.device) -> Iterator[Row]:
    with one_thread():
        for side, count in BATCH_SIZES.items():
            images = pictures(count if device.type == "cpu" else 32 * count, side, device)
            ours = best_ms(partial(_all_settings, images), device) / len(images)
            yield Row(f"75 corruption settings, {side} px, an image", ours, *_peer(images[0]))
        for count in (1, 100, 100_000):
            work = partial(corrupt, pictures(count, 32, device), "gaussian_noise")
            yield Row(f"corrupt() of {count:,} at 32 px, an image", best_ms(work, device) / count)


def _all_settings(images: Tensor) -> None:
    for name, severity in SETTINGS:
        corrupt(images, name, severity)


def _peer(image: Tensor) -> tuple[str | None, float | None]:
    """It has no batches, and runs on the CPU only."""
    try:
        peer = importlib.import_module("imagecorruptions")
    except ImportError:
        return None, None
    importlib.import_module("cv2").setNumThreads(1)
    array = image.permute(1, 2, 0).contiguous().cpu().numpy()

    def work() -> None:
        for name, severity in SETTINGS:
            peer.corrupt(array, corruption_name=name, severity=severity)

    return "imagecorruptions-imaug", best_ms(work, torch.device("cpu"))
