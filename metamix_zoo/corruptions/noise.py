"""Noise that is independent for every pixel and channel."""

import torch
from torch import Tensor

from metamix_zoo.corruptions import draws
from metamix_zoo.corruptions.caching import device_constant
from metamix_zoo.corruptions.levels import look_up, truncate
from metamix_zoo.randomness import Random

# 4096 quantiles for each of the 256 levels make a table of 1 MB, which stays in cache.
_QUANTILE_BITS = 12


def gaussian_noise(images: Tensor, random: Random, deviation: float) -> Tensor:
    return truncate(draws.normal(random, 0, 255 * deviation, *images.shape[1:]).add_(images))


def speckle_noise(images: Tensor, random: Random, deviation: float) -> Tensor:
    return truncate(draws.normal(random, 1, deviation, *images.shape[1:]).mul_(images))


def shot_noise(images: Tensor, random: Random, photons: int) -> Tensor:
    quantile = draws.words(random, *images.shape[1:]) >> (draws.WORD_BITS - _QUANTILE_BITS)
    index = quantile.add_(images, alpha=1 << _QUANTILE_BITS)
    return look_up(_shot_table(images.device, photons), index)


@device_constant
def _shot_table(photons: int) -> Tensor:
    """The output level for each input level and each quantile of its Poisson count."""
    means = torch.arange(256, dtype=torch.float64)[:, None] * photons / 255
    # Counts from `photons` up all give white, so the distribution is needed only below that.
    counts = torch.arange(photons, dtype=torch.float64)
    cumulative = (counts.xlogy(means) - means - (counts + 1).lgamma()).exp().cumsum(1)
    quantiles = draws.quantile_midpoints(1 << _QUANTILE_BITS).repeat(256, 1)
    return (torch.searchsorted(cumulative, quantiles) * 255 // photons).to(torch.uint8).flatten()


def impulse_noise(images: Tensor, random: Random, probability: float) -> Tensor:
    words = draws.words(random, *images.shape[1:])
    tail = round(probability / 2 * draws.WORD_VALUES)
    # Shifting out all but the sign gives a byte of ones where the difference is negative.
    salt = (words - tail).bitwise_right_shift_(31).to(torch.uint8)
    not_pepper = words.sub_(draws.WORD_VALUES - tail).bitwise_right_shift_(31).to(torch.uint8)
    return salt.bitwise_or_(images).bitwise_and_(not_pepper)
