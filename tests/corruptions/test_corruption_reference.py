"""Comparisons with outputs of the original generator on the first CIFAR-100 test images.

METAMIX_ZOO_REFERENCE names a folder with corruption_stats.json and corruption_pixels.npz, and
METAMIX_ZOO_DATA a folder with cifar-100-python/. Without them these tests skip.
"""

import json
import os
from pathlib import Path

import numpy as np
import pytest
import torch

from metamix_zoo.corruptions.generate import corrupt
from metamix_zoo.corruptions.names import SEVERITIES, TEST
from metamix_zoo.data.datasets import load_dataset

# Bounds on the mean change, in levels, and on the other statistics, as a share.
BOUNDS = {
    "impulse_noise": (0.4, 0.02),
    "glass_blur": (0.4, 0.02),
    "snow": (1, 0.06),
    "elastic_transform": (1, 0.06),
    "frost": (3.5, 0.06),
    "fog": (3.5, 0.06),
}


def located(variable, name):
    folder = os.environ.get(variable)
    if not folder or not (Path(folder) / name).exists():
        pytest.skip(f"{variable} does not name a folder with {name}")
    return Path(folder) / name


@pytest.fixture(scope="module")
def statistics():
    return json.loads(located("METAMIX_ZOO_REFERENCE", "corruption_stats.json").read_text())


@pytest.fixture(scope="module")
def clean(statistics, real_data):
    return load_dataset("cifar100", real_data).test.images[:1000]


@pytest.fixture(scope="module")
def pixels():
    with np.load(located("METAMIX_ZOO_REFERENCE", "corruption_pixels.npz")) as arrays:
        return {key: torch.from_numpy(arrays[key]).permute(0, 3, 1, 2) for key in arrays}


@pytest.mark.parametrize("name", TEST)
def test_statistics(name, statistics, clean):
    levels, share = BOUNDS.get(name, (0.2, 0.02))
    for severity in SEVERITIES:
        expected = statistics[f"{name}_{severity}"]
        result = corrupt(clean, name, severity).float()
        change = result - clean
        assert change.mean().item() == pytest.approx(expected["mean_signed"], abs=levels)
        for key, value in (
            ("mean_abs", change.abs().mean()),
            ("rms", change.square().mean().sqrt()),
            ("mean_abs_hgrad", result.diff(dim=3).abs().mean()),
        ):
            assert value.item() == pytest.approx(expected[key], rel=share), (severity, key)


@pytest.mark.parametrize(
    "name", ["defocus_blur", "zoom_blur", "brightness", "contrast", "pixelate", "jpeg_compression"]
)
def test_pixels(name, pixels):
    for severity in SEVERITIES:
        result = corrupt(pixels["clean"], name, severity)
        error = (result.float() - pixels[f"{name}_{severity}"]).abs()
        if name == "jpeg_compression":  # a rare coefficient tips the other way and moves a block
            assert error.mean() < 0.2
        else:
            assert error.max() <= 1
