"""Sample pictures, and the slow NumPy building blocks that several test files compare against."""

import math

import numpy as np
import pytest
import torch
from scipy import ndimage

from metamix_zoo.corruptions.generate import corrupt
from metamix_zoo.corruptions.tables import TABLES
from metamix_zoo.randomness import Random

# Each table at its own size, and one shape that is neither square nor a multiple of 8.
SHAPES = {(32, 32): "32", (64, 64): "64", (224, 224): "224", (75, 90): "64"}
every_shape = pytest.mark.parametrize("shape", SHAPES, ids=str)
every_severity = pytest.mark.parametrize("severity", range(1, 6))


def picture(height, width, seed=0):
    """H x W x 3 uint8 with gradients, grain, and patches of black, white and grey."""
    rng = np.random.default_rng(seed)
    smooth = ndimage.gaussian_filter(rng.normal(size=(height, width, 3)), (2, 2, 0))
    image = np.clip(128 + 400 * smooth + rng.normal(0, 8, smooth.shape), 0, 255).astype(np.uint8)
    for k, level in enumerate((0, 255, 90)):
        image[height // 2 : height // 2 + height // 8, k * width // 8 : (k + 1) * width // 8] = (
            level
        )
    return image


def batch(count, height, width):
    pictures = np.stack([picture(height, width, seed) for seed in range(count)])
    return torch.from_numpy(pictures).permute(0, 3, 1, 2).contiguous()


class Case:
    """One picture, the package's output for it, and the constants and stream that it used."""

    def __init__(self, name, shape, severity, image=None):
        self.image = picture(*shape) if image is None else image
        self.x = self.image / 255
        self.constants = TABLES[SHAPES[shape]][name][severity - 1]
        self.random = Random.from_seed(0).fork(name).fork(severity).fork(torch.tensor([0]))
        images = torch.from_numpy(self.image).permute(2, 0, 1)[None]
        self.output = corrupt(images, name, severity)[0].permute(1, 2, 0).numpy()

    def check(self, expected, levels=1, share=0.03, outliers=0.0):
        """At most `share` of the values differ at all, and `outliers` by more than `levels`."""
        error = np.abs(self.output.astype(int) - expected)
        assert (error > levels).mean() <= outliers
        assert (error > 0).mean() <= share


def quantise(values):
    return np.floor(255 * np.clip(values, 0, 1) + 1e-9)


def gaussian(values, deviation):
    return ndimage.gaussian_filter(values, deviation, mode="nearest", axes=(0, 1))


def streak(image, radius, deviation, degrees):
    height, width = image.shape[:2]
    weights = np.exp(-(np.arange(2 * radius + 1) ** 2) / (2 * deviation**2))
    total = np.zeros(image.shape)
    for k, weight in enumerate(weights / weights.sum()):
        rows = np.arange(height) + math.ceil(k * math.sin(math.radians(degrees)) - 0.5)
        columns = np.arange(width) + math.ceil(k * math.cos(math.radians(degrees)) - 0.5)
        total += weight * image.take(rows, 0, mode="clip").take(columns, 1, mode="clip")
    return np.floor(total + 0.5)


def centre_zoom(plane, factor):
    """Crop, enlarge with SciPy and trim, for one 2-D plane."""
    crop = [math.ceil(size / factor - 1e-9) for size in plane.shape]
    top, left = ((size - kept) // 2 for size, kept in zip(plane.shape, crop, strict=True))
    window = plane[top : top + crop[0], left : left + crop[1]]
    large = ndimage.zoom(window, factor, order=1, mode="nearest")
    top, left = ((big - size) // 2 for big, size in zip(large.shape, plane.shape, strict=True))
    return large[top : top + plane.shape[0], left : left + plane.shape[1]]
