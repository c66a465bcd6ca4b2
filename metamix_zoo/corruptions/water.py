"""The shading of spatter's water drops: the original's chain of OpenCV calls, in integers."""

import torch
import torch.nn.functional as F
from torch import Tensor

from metamix_zoo.corruptions import filters

_Kernel = tuple[tuple[int, int, int], ...]
_BOX: _Kernel = ((1, 1, 1), (1, 1, 1), (1, 1, 1))
_EMBOSS: _Kernel = ((-2, -1, 0), (-1, 1, 1), (0, 1, 2))
_SOBEL_ACROSS: _Kernel = ((-1, 0, 1), (-2, 0, 2), (-1, 0, 1))
_SOBEL_DOWN: _Kernel = ((-1, -2, -1), (0, 0, 0), (1, 2, 1))
_WEAK_EDGE, _STRONG_EDGE = 50, 150
_TAN_22_5, _TAN_ONE = 13573, 1 << 15

PIXEL = 10_000  # the unit of distance
_FARTHEST = 20
# Rows, columns and length of the steps in the 5 x 5 chamfer metric, up to sign.
_STEPS = (
    *((0, 1, PIXEL), (1, 0, PIXEL), (1, 1, 14_000), (1, -1, 14_000)),
    *((1, 2, 21_969), (1, -2, 21_969), (2, 1, 21_969), (2, -1, 21_969)),
)


def sheen(depth: Tensor) -> Tensor:
    """Highlights on 0..1 for drops of 8-bit `depth`, given as int32 N x 1 x H x W."""
    distance = _correlate(edge_distance(canny_edges(depth)), _BOX) // (9 * PIXEL)
    relief = _correlate(equalise(distance), _EMBOSS).clamp_(0, 255)
    light = (_correlate(relief, _BOX).add_(4) // 9).mul_(depth).float()
    return light.div_(light.amax((2, 3), keepdim=True).clamp_(min=1))


def canny_edges(planes: Tensor) -> Tensor:
    """Where the L1 gradient peaks above the weak threshold, joined to a peak above the strong."""
    across = _correlate(planes, _SOBEL_ACROSS, "clamp")
    down = _correlate(planes, _SOBEL_DOWN, "clamp")
    run, rise = across.abs(), down.abs()
    size = run + rise
    top, middle, bottom = _neighbours(F.pad(size, (1, 1, 1, 1)))
    horizontal = rise * _TAN_ONE < run * _TAN_22_5
    vertical = rise * _TAN_ONE > run * (_TAN_22_5 + 2 * _TAN_ONE)
    # The value to exceed along the gradient. Ties on the axes go to the first of two pixels.
    rival = torch.where(
        (across ^ down) < 0, torch.maximum(top[2], bottom[0]), torch.maximum(top[0], bottom[2])
    )
    rival = torch.where(vertical, torch.maximum(top[1], bottom[1] - 1), rival)
    rival = torch.where(horizontal, torch.maximum(middle[0], middle[2] - 1), rival)
    peaks = size > rival.clamp_(min=_WEAK_EDGE)
    return _flood(peaks & (size > _STRONG_EDGE), peaks)


def _flood(seeds: Tensor, allowed: Tensor) -> Tensor:
    """The 8-connected parts of `allowed` that hold a seed."""
    reached, allowed = seeds.to(torch.uint8), allowed.to(torch.uint8)
    while True:
        before = reached
        for _ in range(8):  # the test for the end stalls a GPU, so make it seldom
            padded = F.pad(reached, (1, 1, 1, 1))
            tall = padded[..., :-2, :] | padded[..., 1:-1, :] | padded[..., 2:, :]
            reached = (tall[..., :-2] | tall[..., 1:-1] | tall[..., 2:]) & allowed
        if torch.equal(before, reached):
            return reached.bool()


def edge_distance(edges: Tensor) -> Tensor:
    """The chamfer distance to the nearest edge in units of `PIXEL`, capped at 20 pixels."""
    height, width = edges.shape[-2:]
    distance = (~edges).to(torch.int32) * (_FARTHEST * PIXEL)
    # Steps commute, so each direction is finished in turn, by strides that double.
    for rows, columns, length in _STEPS:
        while length < _FARTHEST * PIXEL and rows < height and abs(columns) < width:
            left, right = max(-columns, 0), max(columns, 0)
            upper = distance[..., : height - rows, left : width - right]
            lower = distance[..., rows:, right : width - left]
            lower.clamp_(max=upper + length)
            upper.clamp_(max=lower + length)
            rows, columns, length = 2 * rows, 2 * columns, 2 * length
    return distance


def equalise(planes: Tensor) -> Tensor:
    """Spread each image's histogram of 8-bit values over 0..255. A flat image stays as it is."""
    values = planes.flatten(1).long()
    histogram = values.new_zeros(len(values), 256).scatter_add_(1, values, torch.ones_like(values))
    above_darkest = histogram.cumsum(1) - histogram.gather(1, values.amin(1, keepdim=True))
    total = above_darkest[:, -1:]
    spread = (above_darkest.float() * (255 / total.float())).round_()
    table = torch.where(total > 0, spread, values[:, :1])
    return table.gather(1, values).to(planes.dtype).view_as(planes)


def _correlate(planes: Tensor, kernel: _Kernel, border: filters.Border = "mirror") -> Tensor:
    padded = filters.pad(filters.pad(planes, 3, 1, 1, border), 2, 1, 1, border)
    total = torch.zeros_like(planes)
    for weights, views in zip(kernel, _neighbours(padded), strict=True):
        for weight, view in zip(weights, views, strict=True):
            if weight:
                total.add_(view, alpha=weight)
    return total


def _neighbours(padded: Tensor) -> list[list[Tensor]]:
    """The 3 x 3 shifted views of planes that have a margin of one pixel."""
    height, width = padded.shape[-2] - 2, padded.shape[-1] - 2
    return [[padded[..., i : i + height, j : j + width] for j in range(3)] for i in range(3)]
