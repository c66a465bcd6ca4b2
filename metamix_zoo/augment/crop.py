"""The crop and flip that every recipe applies."""

import torch
from torch import Tensor
from torch.nn import functional as F

from metamix_zoo.randomness import Random


def crop_and_flip(images: Tensor, padding: int, random: Random) -> Tensor:
    """Pad with black, then give each image its own crop and, half of the time, a mirror flip."""
    count, channels, height, width = images.shape
    top, left, flip = random.uniform(3, count, 1)
    shifts = 2 * padding + 1
    columns = torch.arange(width, device=images.device)
    columns = torch.where(flip < 0.5, width - 1 - columns, columns) + (left * shifts).long()
    rows = torch.arange(height, device=images.device) + (top * shifts).long()
    sources = rows[:, :, None] * (width + 2 * padding) + columns[:, None, :]
    padded = F.pad(images, (padding,) * 4).flatten(2)
    return padded.gather(2, sources.view(count, 1, -1).expand(-1, channels, -1)).view(images.shape)
