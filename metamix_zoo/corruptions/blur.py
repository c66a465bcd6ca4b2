"""Blurs: by a lens, through frosted glass, and by a moving or zooming camera."""

import functools
import math

import torch
from torch import Tensor

from metamix_zoo.corruptions import draws, filters
from metamix_zoo.corruptions.caching import device_constant, vector
from metamix_zoo.corruptions.levels import look_up, truncate
from metamix_zoo.randomness import Random


def gaussian_blur(images: Tensor, random: Random, deviation: float) -> Tensor:
    return truncate(filters.gaussian(images, deviation))


def defocus_blur(images: Tensor, random: Random, radius: float, softness: float) -> Tensor:
    height, width = images.shape[2:]
    reach = _disc(radius, softness).shape[1] // 2
    padded = filters.pad(images, 3, reach, reach, "mirror").float()
    total = torch.zeros_like(images, dtype=torch.float32)
    # The disc is symmetric, so one vertical filter serves the columns on both sides of its centre.
    for offset in range(reach + 1):
        column = _disc_column(images.device, radius, softness, reach + offset, height).down(padded)
        for start in sorted({reach - offset, reach + offset}):
            total += column[..., start : start + width]
    return truncate(total)


@functools.cache
def _disc(radius: float, softness: float) -> Tensor:
    """The softened disc, without the weights that are too small to matter."""
    # Discs that touch the edge of this grid sum to a little over 1, as in the released sets.
    half, rim = (8, 1) if radius <= 8 else (int(radius), 2)
    with torch.device("cpu"):
        squares = torch.arange(-half, half + 1) ** 2
        disc = (squares[:, None] + squares <= radius**2).double()
        smooth = filters.bell(torch.arange(-rim, rim + 1), softness)
        taps = filters.kernel_taps(smooth, len(disc), "mirror").to(disc.device)
    kernel = filters.separable(disc / disc.sum(), taps, taps)
    kernel[kernel < 1e-9] = 0
    return kernel[:, kernel.any(0)]


@device_constant
def _disc_column(radius: float, softness: float, column: int, height: int) -> filters.Taps:
    return filters.kernel_taps(_disc(radius, softness)[:, column], height, "mirror")


def glass_blur(images: Tensor, random: Random, deviation: float, reach: int, passes: int) -> Tensor:
    count, _, height, width = images.shape
    pixels = gaussian_blur(images, random, deviation)
    if min(height, width) > 2 * reach:
        sources = _glass_sources(random, height, width, reach)
        for _ in range(passes - 1):
            sources = sources.gather(1, _glass_sources(random, height, width, reach))
        pixels = pixels.view(count, 3, -1).gather(2, sources[:, None].expand(-1, 3, -1))
    return gaussian_blur(pixels.view_as(images), random, deviation)


def _glass_sources(random: Random, height: int, width: int, reach: int) -> Tensor:
    """For one pass of copying from random neighbours, the flat index each pixel ends up reading."""
    device = random.key.device
    span = range(-reach, reach)
    moves = vector(device, tuple(a * width + b for a in span for b in span), torch.int64)
    words = draws.words(random, height - 2 * reach, width - 2 * reach)
    choices = words.mul_(len(moves)).bitwise_right_shift_(draws.WORD_BITS)
    own = torch.arange(height * width, device=device)
    sources = own.repeat(len(words), 1)
    rows, columns = (slice(reach + 1, size - reach + 1) for size in (height, width))
    sources.view(-1, height, width)[:, rows, columns] += look_up(moves, choices)
    if reach == 1:
        return sources
    # The pass runs backwards, so a later source has itself been overwritten. Follow such chains
    # to their ends, doubling the stride each time.
    ends = torch.maximum(sources, own)
    for _ in range(math.ceil(math.log2(height * width))):
        previous, ends = ends, ends.gather(1, ends)
        if device.type == "cpu" and torch.equal(previous, ends):  # a GPU would stall on this test
            break
    return sources.gather(1, ends)


def motion_blur(images: Tensor, random: Random, radius: int, deviation: float) -> Tensor:
    return filters.streak(images, random.uniform() * 90 - 45, radius, deviation)


def zoom_blur(images: Tensor, random: Random, count: int, step: float) -> Tensor:
    height, width = images.shape[2:]
    sideways = filters.transposed(images)
    total = images.float().mul_(2)  # the first zoom is by a factor of 1
    for k in range(1, count):
        percent = 100 + round(100 * k * step)
        vertical, horizontal = (
            filters.zoom_taps(images.device, size, percent, "up") for size in (height, width)
        )
        total += vertical.down(filters.transposed(horizontal.down(sideways)))
    return truncate(total.div_(count + 1))
