import numpy as np
import pytest
import torch
from corruption_cases import SHAPES, every_severity
from scipy import stats

from metamix_zoo.corruptions import draws
from metamix_zoo.corruptions.generate import corrupt
from metamix_zoo.corruptions.tables import TABLES
from metamix_zoo.randomness import Random

every_table = pytest.mark.parametrize("side", [32, 64, 224])
LEVELS = np.arange(255)


def check_distribution(name, side, severity, cdf):
    """Compare flat images' output with `cdf(x, constant)`, the chance of each level or less."""
    (constant,) = TABLES[SHAPES[side, side]][name][severity - 1]
    for level in (0, 20, 130, 255):
        images = torch.full((224**2 // side**2, 3, side, side), level, dtype=torch.uint8)
        counts = corrupt(images, name, severity, seed=level).flatten().bincount(minlength=256)
        observed = counts.cumsum(0)[:255].numpy() / images.numel()
        assert np.abs(observed - cdf(level / 255, constant)).max() < 0.006


@every_table
@every_severity
def test_gaussian_noise(side, severity):
    def cdf(x, deviation):
        return stats.norm.cdf((LEVELS + 1) / 255, x, deviation)

    check_distribution("gaussian_noise", side, severity, cdf)


@every_table
@every_severity
def test_speckle_noise(side, severity):
    def cdf(x, deviation):
        return stats.norm.cdf((LEVELS + 1) / 255, x, x * deviation + 1e-12)

    check_distribution("speckle_noise", side, severity, cdf)


@every_table
@every_severity
def test_shot_noise(side, severity):
    def cdf(x, photons):
        return stats.poisson.cdf(np.ceil((LEVELS + 1) * photons / 255) - 1, x * photons)

    check_distribution("shot_noise", side, severity, cdf)


@every_table
@every_severity
def test_impulse_noise(side, severity):
    def cdf(x, probability):
        return probability / 2 + (1 - probability) * (round(255 * x) <= LEVELS)

    check_distribution("impulse_noise", side, severity, cdf)


@pytest.mark.parametrize("name", ["gaussian_noise", "shot_noise", "impulse_noise", "speckle_noise"])
def test_noise_is_uncorrelated_along_every_axis(name):
    noise = corrupt(torch.full((40, 3, 32, 32), 128, dtype=torch.uint8), name, 5).numpy()
    for axis in range(4):
        assert abs(np.corrcoef(noise.ravel(), np.roll(noise, 1, axis).ravel())[0, 1]) < 0.015


def test_fields_have_their_distributions():
    random = Random.from_seed(1).fork(torch.arange(4))
    uniform, normal = draws.symmetric_uniform(random, 5001), draws.normal(random, 3, 2, 5001)
    assert stats.kstest(uniform.flatten(), stats.uniform(-1, 2).cdf).pvalue > 0.001
    assert stats.kstest(normal.flatten(), stats.norm(3, 2).cdf).pvalue > 0.001
