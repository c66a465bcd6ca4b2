"""Random fields at 16 bits a value, which halves the hashing that dominates their cost."""

import math

import torch
from torch import Tensor

from metamix_zoo.corruptions.caching import device_constant
from metamix_zoo.corruptions.levels import look_up
from metamix_zoo.randomness import Random

WORD_BITS = 16
WORD_VALUES = 1 << WORD_BITS


def words(random: Random, *shape: int) -> Tensor:
    """int32, uniform on 0..65535."""
    count = math.prod(shape)
    halves = random.bits((count + 1) // 2).to(torch.int32).view(torch.uint16)
    return halves[:, :count].to(torch.int32).unflatten(1, shape)


def symmetric_uniform(random: Random, *shape: int) -> Tensor:
    """float32, uniform on (-1, 1) and never 0."""
    return words(random, *shape).float().sub_((WORD_VALUES - 1) / 2).mul_(2 / WORD_VALUES)


def normal(random: Random, mean: float, deviation: float, *shape: int) -> Tensor:
    """float32, normal out to 4.3 deviations."""
    quantiles = _normal_quantiles(random.key.device, mean, deviation)
    return look_up(quantiles, words(random, *shape))


def quantile_midpoints(count: int) -> Tensor:
    """The centres of `count` equal parts of (0, 1), at which an inverse CDF is tabulated."""
    return (torch.arange(count, dtype=torch.float64) + 0.5) / count


@device_constant
def _normal_quantiles(mean: float, deviation: float) -> Tensor:
    return (mean + deviation * torch.special.ndtri(quantile_midpoints(WORD_VALUES))).float()
