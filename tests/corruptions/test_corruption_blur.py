import cv2
import numpy as np
import pytest
import torch
from corruption_cases import (
    Case,
    centre_zoom,
    every_severity,
    every_shape,
    gaussian,
    quantise,
    streak,
)
from scipy import ndimage

from metamix_zoo.corruptions import draws, filters


@every_shape
@every_severity
def test_gaussian_blur(shape, severity):
    case = Case("gaussian_blur", shape, severity)
    case.check(quantise(gaussian(case.x, *case.constants)))


@every_shape
@every_severity
def test_defocus_blur(shape, severity):
    case = Case("defocus_blur", shape, severity)
    radius, softness = case.constants
    half, taps = (8, 3) if radius <= 8 else (radius, 5)
    a, b = np.mgrid[-half : half + 1, -half : half + 1]
    disc = (a**2 + b**2 <= radius**2).astype(float)
    kernel = cv2.GaussianBlur(disc / disc.sum(), (taps, taps), softness)
    # A nearly hard five-point disc leaves a fifth of the results within noise of a whole level.
    share = 0.1 if radius == 1 else 0.03
    case.check(quantise(cv2.filter2D(case.x, -1, kernel)), share=share)


@every_shape
@every_severity
def test_glass_blur_against_a_pixel_by_pixel_walk(shape, severity):
    case = Case("glass_blur", shape, severity)
    deviation, reach, passes = case.constants
    height, width = shape
    pixels = quantise(gaussian(case.x, deviation)).tolist()
    for _ in range(passes):
        words = draws.words(case.random, height - 2 * reach, width - 2 * reach)
        choices = (words[0] * (2 * reach) ** 2 // 65536).tolist()
        for i in range(height - reach, reach, -1):
            for j in range(width - reach, reach, -1):
                a, b = divmod(choices[i - reach - 1][j - reach - 1], 2 * reach)
                pixels[i][j] = pixels[i + a - reach][j + b - reach]
    case.check(quantise(gaussian(np.array(pixels) / 255, deviation)), levels=2)


@every_shape
@every_severity
def test_motion_blur(shape, severity):
    case = Case("motion_blur", shape, severity)
    case.check(streak(case.image, *case.constants, case.random.uniform().item() * 90 - 45))


@every_shape
@every_severity
def test_zoom_blur(shape, severity):
    case = Case("zoom_blur", shape, severity)
    count, step = case.constants
    green = case.x[..., 1]
    total = green + sum(centre_zoom(green, 1 + k * step + 1e-12) for k in range(count))
    case.output = case.output[..., 1]  # SciPy's zoom is slow, and channels are treated alike
    case.check(quantise(total / (count + 1)))


@pytest.mark.parametrize(
    ("border", "mode"), [("clamp", "nearest"), ("mirror", "mirror"), ("symmetric", "reflect")]
)
def test_borders_with_kernels_of_any_length(border, mode):
    rng = np.random.default_rng(0)
    for _ in range(30):
        plane, deviation = rng.random(rng.integers(1, 12, 2)), rng.uniform(0.05, 6)
        ours = filters.gaussian(torch.from_numpy(plane), deviation, 3, border)
        expected = ndimage.gaussian_filter(plane, deviation, mode=mode, truncate=3)
        np.testing.assert_allclose(ours, expected, atol=1e-5)
