"""Weather: snow, frost, fog, daylight, and water or mud on the lens."""

import torch
from torch import Tensor

from metamix_zoo.corruptions import draws, filters, frost_photos, water
from metamix_zoo.corruptions.caching import vector
from metamix_zoo.corruptions.levels import luma, truncate
from metamix_zoo.randomness import Random

_LIQUID_COLOURS = {"water": (175, 238, 238), "mud": (63, 42, 20)}


def snow(
    images: Tensor,
    random: Random,
    mean: float,
    deviation: float,
    zoom: float,
    threshold: float,
    streak_radius: int,
    streak_deviation: float,
    kept: float,
) -> Tensor:
    height, width = images.shape[2:]
    field = draws.normal(random, 255 * mean, 255 * deviation, 1, height, width)
    if zoom != 1:
        vertical, horizontal = (
            filters.zoom_taps(images.device, size, round(100 * zoom), "even")
            for size in (height, width)
        )
        field = filters.separable(field, vertical, horizontal)
    flakes = truncate(torch.threshold_(field, 255 * threshold, 0))
    degrees = random.uniform() * 90 - 135
    layer = filters.streak(flakes, degrees, streak_radius, streak_deviation).float()
    values = images.float()
    whitened = torch.maximum(values, luma(values).mul_(1.5).add_(127.5)).mul_(1 - kept)
    return truncate(values.mul_(kept).add_(whitened).add_(layer + layer.flip(2, 3)))


def frost(images: Tensor, random: Random, kept: float, added: float, scale: float) -> Tensor:
    crops = frost_photos.random_crops(random, images.shape[2], images.shape[3], scale)
    return truncate(images.float().mul_(kept).add_(crops.mul_(added)))


def fog(images: Tensor, random: Random, thickness: float, decay: float) -> Tensor:
    height, width = images.shape[2:]
    # The map wraps round, so a long strip can repeat it instead of paying for a huge square.
    side = min(max(height, width, 2), 4 * min(height, width))
    cloud = _diamond_square(random, (side - 1).bit_length(), decay)
    low, high = cloud.amin((1, 2), keepdim=True), cloud.amax((1, 2), keepdim=True)
    cloud = (cloud[:, :height, :width] - low).mul_(255 * thickness / (high - low))
    if cloud.shape[1:] != (height, width):
        cloud = cloud.tile(-(-height // side), -(-width // side))[:, :height, :width]
    brightest = images.amax((1, 2, 3), keepdim=True).float()
    dimming = brightest / (brightest + 255 * thickness)
    return truncate(images.float().add_(cloud[:, None]).mul_(dimming))


def _diamond_square(random: Random, levels: int, decay: float) -> Tensor:
    """A fractal height map on a torus, 2**levels on a side, for each stream."""
    noise = draws.symmetric_uniform(random, 4**levels - 1)
    known = noise.new_zeros(len(noise), 1, 1)
    for level in range(levels):
        side = 2**level
        # The original applies its decay twice at each level.
        jitter = noise[:, side**2 - 1 : 4 * side**2 - 1] * decay ** (-2 * level)
        at_centres, at_tops, at_lefts = jitter.unflatten(1, (3, side, side)).unbind(1)
        across, down = known + known.roll(-1, 2), known + known.roll(-1, 1)
        centres = (across + across.roll(-1, 1)).mul_(0.25).add_(at_centres)
        finer = known.new_empty(len(known), 2 * side, 2 * side)
        finer[:, ::2, ::2] = known
        finer[:, 1::2, 1::2] = centres
        finer[:, ::2, 1::2] = across.add_(centres).add_(centres.roll(1, 1)).mul_(0.25).add_(at_tops)
        finer[:, 1::2, ::2] = down.add_(centres).add_(centres.roll(1, 2)).mul_(0.25).add_(at_lefts)
        known = finer
    return known


def brightness(images: Tensor, random: Random, lift: float) -> Tensor:
    values = images.float()
    value = values.amax(1, keepdim=True)
    raised = (value + 255 * lift).clamp_(max=255)
    # Black has no hue to keep: count it as the darkest grey.
    black = (1 - value).clamp_(min=0)
    return truncate(values.add_(black).mul_(raised.div_(value.add_(black))))


def spatter(
    images: Tensor,
    random: Random,
    mean: float,
    deviation: float,
    smoothing: float,
    threshold: float,
    strength: float,
    liquid: str,
) -> Tensor:
    field = filters.gaussian(draws.normal(random, mean, deviation, 1, *images.shape[2:]), smoothing)
    field = torch.threshold_(field, threshold, 0)
    colour = vector(images.device, _LIQUID_COLOURS[liquid], torch.float32)[:, None, None]
    values = images.float()
    if liquid == "mud":
        cover = torch.threshold_(filters.gaussian(field.sign_(), strength), 0.8, 0)
        return truncate((colour - values).mul_(cover).add_(values))
    # Depths above 1 wrap round, as in the original.
    sheen = water.sheen(field.mul_(255).to(torch.int32).bitwise_and_(255))
    return truncate(values.add_(sheen.mul_(strength) * colour))
