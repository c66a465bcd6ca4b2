"""The nine AugMix operations on uint8 batches, each image with its own operation and level."""

import torch
from torch import Tensor
from torch.nn import functional as F

from metamix_zoo.augment.rows import update_rows
from metamix_zoo.randomness import Random

COUNT = 9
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

_DEPTH = 3
_LEVELS = (0.1, 3.0)


def apply_in_turn(images: Tensor, operations: Tensor, levels: Tensor) -> Tensor:
    """Apply stages x N `operations`. A level's sign is the direction of a geometric operation."""
    images = images.clone(memory_format=torch.contiguous_format)
    for operation, level in zip(operations, levels, strict=True):
        recolours = operation <= SOLARIZE
        images = update_rows(recolours, _recolour, images, operation, level)
        images = update_rows(~recolours & (operation != SKIP), _warp, images, operation, level)
    return images


def random_chains(
    images: Tensor,
    copies: int,
    random: Random,
    allowed: tuple[Tensor, Tensor] | None = None,
) -> Tensor:
    """copies x N images, each through its own chain of one to three operations.

    `allowed` is an order of the operations and how many from its start may be drawn.
    """
    count = copies * len(images)
    choice, size, direction, length = random.uniform(4, _DEPTH, count)
    if allowed is None:
        operations = (choice * COUNT).long()
    else:
        order, usable = allowed
        operations = order[(choice * usable).long()]
    stages = torch.arange(_DEPTH, device=images.device)[:, None]
    operations = operations.masked_fill(stages > length[0] * _DEPTH, SKIP)
    levels = (_LEVELS[0] + (_LEVELS[1] - _LEVELS[0]) * size).copysign(direction - 0.5)
    chained = apply_in_turn(images.repeat(copies, 1, 1, 1), operations, levels)
    return chained.unflatten(0, (copies, -1))


def _recolour(images: Tensor, operation: Tensor, level: Tensor) -> Tensor:
    """The four colour operations, as one lookup table for each channel of each image."""
    pixels = images.flatten(2).long()
    values = torch.arange(256, device=images.device)
    size = level.abs()[:, None, None]
    dropped_bits = 4 + (0.4 * size).long()
    posterized = (values >> dropped_bits) << dropped_bits
    solarized = torch.where(values >= 256 - (25.6 * size).long(), 255 - values, values)
    table = torch.where(operation[:, None, None] == POSTERIZE, posterized, solarized)
    table = table.to(torch.uint8).repeat(1, 3, 1)
    table = update_rows(operation == AUTOCONTRAST, _autocontrast_table, table, images)
    table = update_rows(operation == EQUALIZE, _equalize_table, table, pixels)
    return table.gather(2, pixels).view_as(images)


def _autocontrast_table(_: Tensor, images: Tensor) -> Tensor:
    # In float64, as in Pillow, so that exact multiples truncate the same way.
    values = torch.arange(256, device=images.device, dtype=torch.float64)
    low = images.flatten(2).amin(2, keepdim=True).double()
    spread = images.flatten(2).amax(2, keepdim=True) - low
    scale = torch.full_like(spread, 255) / spread.clamp(min=1)
    stretched = (values * scale - low * scale).clamp(0, 255)
    return torch.where(spread > 0, stretched, values).to(torch.uint8)


def _equalize_table(table: Tensor, pixels: Tensor) -> Tensor:
    values = torch.arange(256, device=pixels.device)
    counts = torch.zeros_like(table, dtype=torch.int32)
    counts = counts.scatter_add_(2, pixels, counts.new_ones(1).expand_as(pixels))
    brightest = counts.gather(2, pixels.amax(2, keepdim=True))
    step = (pixels.shape[2] - brightest) // 255
    levelled = (counts.cumsum(2, dtype=torch.int32) - counts + step // 2) // step.clamp(min=1)
    return torch.where(step > 0, levelled.clamp(max=255), values).to(torch.uint8)


def _warp(images: Tensor, operation: Tensor, level: Tensor) -> Tensor:
    """The five geometric operations, as one bilinear affine resampling with black fill."""
    height, width = images.shape[2:]

    def amount(of: int, size: Tensor) -> Tensor:
        return torch.where(operation == of, size, 0)[:, None, None]

    angle = amount(ROTATE, (3 * level).trunc().deg2rad())
    shear_x, shear_y = amount(SHEAR_X, 0.03 * level), amount(SHEAR_Y, 0.03 * level)
    shift_x = amount(TRANSLATE_X, (level * width / 30).trunc())
    shift_y = amount(TRANSLATE_Y, (level * height / 30).trunc())
    # Pixel centres, measured from the image's centre; a shear is about the top-left corner.
    x = torch.arange(width, device=images.device) + (1 - width) / 2
    y = torch.arange(height, device=images.device)[:, None] + (1 - height) / 2
    cos, sin = angle.cos(), angle.sin()
    across = (cos * x + shift_x) + (shear_x * (y + height / 2) - sin * y)
    down = (cos * y + shift_y) + (shear_y * (x + width / 2) + sin * x)
    grid = torch.stack([across.mul_(2 / width), down.mul_(2 / height)], 1)
    inside = grid.abs().amax(1, keepdim=True) <= 1
    sampled = F.grid_sample(
        images.float(), grid.permute(0, 2, 3, 1), padding_mode="border", align_corners=False
    )
    # Pillow truncates; the margin keeps rounding error from taking a level off exact values.
    return sampled.add_(0.02).to(torch.uint8).mul_(inside.to(torch.uint8))
