"""The crop and flip that every recipe applies."""

import torch
from torch import Tensor
from torch.nn import functional as F

from metamix_zoo.randomness import Random


def crop_and_flip(images: Tensor, padding: int, random: Random) -> Tensor:
    """Pad with black, then give each image its own crop and, half of the time, a mirror flip."""
    top, left, flip = random.uniform(3, len(images), 1)
    down, across = ((draw * (2 * padding + 1)).long() - padding for draw in (top, left))
    rows, columns = (torch.arange(side, device=images.device) for side in images.shape[2:])
    return pixels_at(
        images, rows + down, torch.where(flip < 0.5, columns.flip(0), columns) + across
    )


def pixels_at(images: Tensor, rows: Tensor, columns: Tensor) -> Tensor:
    """Each image's pixels at its own N x H `rows` and N x W `columns`; black beyond its edges."""
    count, channels, height, width = images.shape
    rows, columns = rows.clamp(-1, height) + 1, columns.clamp(-1, width) + 1
    sources = rows[:, :, None] * (width + 2) + columns[:, None, :]
    padded = F.pad(images, (1,) * 4).flatten(2)
    return padded.gather(2, sources.view(count, 1, -1).expand(-1, channels, -1)).view(images.shape)
