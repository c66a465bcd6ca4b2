"""Arithmetic on pixel values, which are float32 on the 0-255 scale between 8-bit steps."""

import torch
from torch import Tensor

# A few float32 steps at 255, so that rounding noise cannot darken a result that is a whole level.
_SLACK = 2.0**-14


def truncate(values: Tensor) -> Tensor:
    """Clip and round down to uint8, as most corruptions end. Overwrites `values`."""
    return _to_bytes(values.add_(_SLACK))


def nearest(values: Tensor) -> Tensor:
    """Clip and round to uint8, halves going up. Overwrites `values`."""
    return _to_bytes(values.add_(0.5 + _SLACK))


def _to_bytes(values: Tensor) -> Tensor:
    # The CPU vectorises these two conversions, but not the direct one.
    return values.clamp_(0, 255).to(torch.int32).to(torch.uint8)


def luma(images: Tensor) -> Tensor:
    """The grey value of each pixel, as N x 1 x H x W."""
    red, green, blue = images.split(1, dim=1)
    return (red * 0.299).add_(green * 0.587).add_(blue * 0.114)


def look_up(table: Tensor, index: Tensor) -> Tensor:
    """`table[index]` for a 1-D table, by the faster route."""
    return table.index_select(0, index.flatten()).view(index.shape)
