"""The nine AugMix operations on uint8 batches, each image with its own operation and level."""

from math import prod
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import functional as F

from metamix_zoo.augment.crop import pixels_at
from metamix_zoo.augment.rows import update_rows
from metamix_zoo.randomness import Random

NAMES = (
    "autocontrast",
    "equalize",
    "posterize",
    "solarize",
    "rotate",
    "shear_x",
    "shear_y",
    "translate_x",
    "translate_y",
)
COUNT = len(NAMES)
(
    AUTOCONTRAST,
    EQUALIZE,
    POSTERIZE,
    SOLARIZE,
    ROTATE,
    SHEAR_X,
    SHEAR_Y,
    TRANSLATE_X,
    TRANSLATE_Y,
) = range(COUNT)
SKIP = COUNT
TOP_LEVEL = 10.0

# An order of the operations, and how many from its start may be drawn.
Allowed = tuple[Tensor, Tensor]

_DEPTH = 3
_LEVELS = (0.1, 3.0)


class Chains(NamedTuple):
    images: Tensor  # copies x N, uint8
    operations: Tensor  # stages x copies x N


def apply_in_turn(images: Tensor, operations: Tensor, levels: Tensor) -> Tensor:
    """Apply stages x N `operations`. A level's sign is the direction of a geometric operation."""
    images = images.clone(memory_format=torch.contiguous_format)
    for operation, level in zip(operations, levels, strict=True):
        images = update_rows(operation == AUTOCONTRAST, _autocontrast, images)
        images = update_rows(operation == EQUALIZE, _equalize, images)
        images = update_rows(operation == POSTERIZE, _posterize, images, level)
        images = update_rows(operation == SOLARIZE, _solarize, images, level)
        warps = (operation >= ROTATE) & (operation <= SHEAR_Y)
        images = update_rows(warps, _warp, images, operation, level)
        translates = (operation == TRANSLATE_X) | (operation == TRANSLATE_Y)
        images = update_rows(translates, _translate, images, operation, level)
    return images


def random_chains(images: Tensor, copies: int, random: Random) -> Tensor:
    """copies x N images, each through its own chain."""
    return chains_of(images, (copies,), random).images


def chains_of(
    images: Tensor, copies: tuple[int, ...], random: Random, allowed: Allowed | None = None
) -> Chains:
    count, shape = prod(copies), (*copies, len(images))
    operations, levels = draw_chains(count * len(images), random, allowed)
    chained = apply_in_turn(images.repeat(count, 1, 1, 1), operations, levels)
    return Chains(chained.unflatten(0, shape), operations.unflatten(1, shape))


def draw_chains(
    count: int, random: Random, allowed: Allowed | None = None
) -> tuple[Tensor, Tensor]:
    """Operations and levels for `apply_in_turn`: `count` chains of one to three operations."""
    choice, size, direction, length = random.uniform(4, _DEPTH, count)
    if allowed is None:
        operations = (choice * COUNT).long()
    else:
        order, usable = allowed
        operations = order[(choice * usable).long()]
    stages = torch.arange(_DEPTH, device=choice.device)[:, None]
    operations = operations.masked_fill(stages > length[0] * _DEPTH, SKIP)
    levels = (_LEVELS[0] + (_LEVELS[1] - _LEVELS[0]) * size).copysign(direction - 0.5)
    return operations, levels


def _autocontrast(images: Tensor) -> Tensor:
    values = torch.arange(256, device=images.device, dtype=torch.int32)
    pixels = images.flatten(2).int()  # torch.compile gets the minimum of uint8 wrong on a CPU
    low = pixels.amin(2, keepdim=True)
    spread = pixels.amax(2, keepdim=True) - low
    stretched = (values - low) * 255 // spread.clamp(min=1)
    table = torch.where(spread > 0, stretched.clamp(0, 255), values)
    return table.to(torch.uint8).gather(2, pixels.long()).view_as(images)


def _equalize(images: Tensor) -> Tensor:
    values = torch.arange(256, device=images.device)
    pixels = images.flatten(2).long()
    counts = pixels.new_zeros(len(images), 3, 256, dtype=torch.int32)
    counts = counts.scatter_add_(2, pixels, counts.new_ones(1).expand_as(pixels))
    brightest = counts.gather(2, images.flatten(2).amax(2, keepdim=True).long())
    step = (pixels.shape[2] - brightest) // 255
    levelled = (counts.cumsum(2, dtype=torch.int32) - counts + step // 2) // step.clamp(min=1)
    table = torch.where(step > 0, levelled.clamp(max=255), values)
    return table.to(torch.uint8).gather(2, pixels).view_as(images)


def _posterize(images: Tensor, level: Tensor) -> Tensor:
    dropped_bits = 4 + (0.4 * level.abs()).long()
    kept = 256 - (torch.ones_like(dropped_bits) << dropped_bits)
    return images & kept.to(torch.uint8)[:, None, None, None]


def _solarize(images: Tensor, level: Tensor) -> Tensor:
    highest_kept = (255 - (25.6 * level.abs()).long()).clamp(min=0).to(torch.uint8)
    return images ^ (images > highest_kept[:, None, None, None]).to(torch.uint8).mul_(255)


def _translate(images: Tensor, operation: Tensor, level: Tensor) -> Tensor:
    rows, columns = (
        torch.arange(side, device=images.device)
        + torch.where(operation == along, level * side / 30, 0).long()[:, None]
        for along, side in zip((TRANSLATE_Y, TRANSLATE_X), images.shape[2:], strict=True)
    )
    return pixels_at(images, rows, columns)


def _warp(images: Tensor, operation: Tensor, level: Tensor) -> Tensor:
    """Rotation and the shears, as one bilinear affine resampling with black fill."""
    height, width = images.shape[2:]

    def amount(of: int, size: Tensor) -> Tensor:
        return torch.where(operation == of, size, 0)[:, None]

    angle = amount(ROTATE, (3 * level).trunc().deg2rad())
    shear_x, shear_y = amount(SHEAR_X, 0.03 * level), amount(SHEAR_Y, 0.03 * level)
    # Pixel centres, measured from the image's centre; a shear is about the top-left corner.
    x = torch.arange(width, device=images.device) + (1 - width) / 2
    y = torch.arange(height, device=images.device) + (1 - height) / 2
    cos, sin = angle.cos(), angle.sin()
    across = cos * x, shear_x * (y + height / 2) - sin * y
    down = shear_y * (x + width / 2) + sin * x, cos * y
    by_column, by_row = (
        torch.stack([a * (2 / width), d * (2 / height)], 1)
        for a, d in zip(across, down, strict=True)
    )
    grid = by_column[:, :, None, :] + by_row[:, :, :, None]
    sampled = F.grid_sample(
        images.float(), grid.permute(0, 2, 3, 1), padding_mode="border", align_corners=False
    )
    reach = grid.abs_()
    inside = torch.maximum(reach[:, :1], reach[:, 1:]).le_(1)
    # Pillow truncates; the margin keeps rounding error from taking a level off exact values.
    return sampled.mul_(inside).add_(0.02).to(torch.int32).to(torch.uint8)
