"""Digital corruptions: changes of colour, geometry and resolution. JPEG has its own file."""

import torch
import torch.nn.functional as F
from torch import Tensor

from metamix_zoo.corruptions import draws, filters
from metamix_zoo.corruptions.caching import device_constant, vector
from metamix_zoo.corruptions.levels import nearest, truncate
from metamix_zoo.randomness import Random

# Beyond this size the elastic distortion stays the same in pixels, as every blur does.
_LARGEST_ELASTIC_SIDE = 224


def contrast(images: Tensor, random: Random, factor: float) -> Tensor:
    values = images.float()
    # Sums of whole numbers are exact in float64, whichever order a kernel adds them in.
    sums = values.sum((2, 3), keepdim=True, dtype=torch.float64)
    offset = (sums * ((1 - factor) / images[0, 0].numel())).float()
    return truncate(values.mul_(factor).add_(offset))


def saturate(images: Tensor, random: Random, gain: float, offset: float) -> Tensor:
    values = images.float()
    value = values.amax(1, keepdim=True)
    chroma = value - values.amin(1, keepdim=True)
    new_chroma = torch.minimum(chroma * gain + value * offset, value)
    # Grey has hue 0, so it turns red: green and blue fall by the whole of the new chroma.
    grey = (1 - chroma).clamp_(min=0)
    below_value = value - values
    below_value += grey * vector(images.device, (0, 1, 1), torch.float32)[:, None, None]
    return truncate(value - below_value.mul_(new_chroma.div_(chroma.add_(grey))))


def elastic_transform(
    images: Tensor,
    random: Random,
    amplitude: float,
    smoothing: float,
    jitter: float,
    unit_per_side: float = 1,
) -> Tensor:
    height, width = images.shape[2:]
    unit = min(height, width, _LARGEST_ELASTIC_SIDE) * unit_per_side
    grid = _affine_grid(draws.symmetric_uniform(random, 3, 2) * (jitter * unit), height, width)
    warped = _sample(images.float(), grid, "mirror")
    if amplitude:
        noise = draws.symmetric_uniform(random, 2, height, width)
        grid = filters.gaussian(noise, smoothing * unit, 3, "symmetric")
        for axis, size, shape in ((0, width, (1, -1)), (1, height, (-1, 1))):
            centres = (torch.arange(size, dtype=grid.dtype, device=grid.device) * 2 + 1) / size - 1
            grid[:, axis].mul_(2 * amplitude * unit / size).add_(centres.view(shape))
        warped = _sample(warped, grid, "symmetric")
    return truncate(warped)


def _affine_grid(moves: Tensor, height: int, width: int) -> Tensor:
    """Where each pixel reads, on -1..1, when three anchors shift by N x 3 x (x, y) `moves`."""
    device = moves.device
    arm = max(min(height, width) // 3, 1)
    # The anchors are the bottom right, top right and top left corners of a central square.
    bottom_right, top_right, top_left = moves[..., None, None].unbind(1)
    x_per_x, y_per_x = ((top_right - top_left) / (2 * arm)).unbind(1)
    x_per_y, y_per_y = ((bottom_right - top_right) / (2 * arm)).unbind(1)
    x_per_x, y_per_y = x_per_x + 1, y_per_y + 1
    determinant = x_per_x * y_per_y - x_per_y * y_per_x
    # The strongest setting can, very rarely, put the moved anchors on one line.
    determinant = determinant.abs().clamp(min=1e-4).copysign(determinant)
    left, top = width // 2 - arm, height // 2 - arm
    x = torch.arange(width, device=device) - left - top_left[:, 0]
    y = torch.arange(height, device=device)[:, None] - top - top_left[:, 1]
    grid = moves.new_empty(len(moves), 2, height, width)
    for axis, size, origin, from_x, from_y in (
        (0, width, left, y_per_y, -x_per_y),
        (1, height, top, -y_per_x, x_per_x),
    ):
        scale = 2 / max(size - 1, 1)
        along_row = (x * from_x / determinant + origin) * scale - 1
        torch.add(along_row, y * from_y / determinant * scale, out=grid[:, axis])
    return grid


def _sample(values: Tensor, grid: Tensor, border: filters.Border) -> Tensor:
    """Read `values` bilinearly at the N x (x, y) x H x W `grid`."""
    return F.grid_sample(
        values,
        grid.permute(0, 2, 3, 1),
        padding_mode="reflection",
        align_corners=border == "mirror",
    )


def pixelate(images: Tensor, random: Random, fraction: float) -> Tensor:
    # Pillow averages along rows first, and rounds to 8 bits after each direction.
    for size in (images.shape[3], images.shape[2]):
        cell_means = _cell_taps(images.device, size, max(int(size * fraction), 1))
        images = nearest(cell_means.down(filters.transposed(images)))
    return images


@device_constant
def _cell_taps(size: int, cells: int) -> filters.Taps:
    """Replace each pixel by the mean of its cell, which is the one that holds its centre."""
    cell = (2 * torch.arange(size) + 1) * cells // (2 * size)
    members = cell.bincount()[cell, None]
    ranks = torch.arange(int(members.max()))
    index = (torch.searchsorted(cell, cell)[:, None] + ranks).clamp(max=size - 1)
    return filters.Taps(index, (ranks < members).double() / members)
