"""Linear filters and resampling on the last two axes of a tensor.

Nothing here uses a matrix product or a convolution. Their kernels order sums by batch size and
may drop to TF32, and the truncation to 8 bits would turn that into different images.
"""

import functools
import math
from dataclasses import dataclass
from fractions import Fraction
from typing import Literal

import torch
import torch.nn.functional as F
from torch import Tensor

from metamix_zoo.corruptions.caching import device_constant
from metamix_zoo.corruptions.levels import nearest

# Left of a row `a b c d` lie: clamp `a a a`, mirror `d c b`, symmetric `c b a`.
Border = Literal["clamp", "mirror", "symmetric"]

# From this size on, the CPU adds up views of one image faster than it gathers from a batch.
_STREAK_BY_VIEWS_PIXELS = 100 * 100


@dataclass(frozen=True)
class Taps:
    """A sparse linear map: output `i` is the sum over `k` of `weight[i, k] * x[index[i, k]]`."""

    index: Tensor
    weight: Tensor

    @property
    def nbytes(self) -> int:
        return self.index.nbytes + self.weight.nbytes

    def to(self, device: torch.device) -> "Taps":
        return Taps(self.index.to(device, torch.int32), self.weight.to(device, torch.float32))

    def down(self, planes: Tensor) -> Tensor:
        """Apply the map down the columns of float32 `planes`."""
        *leading, height, width = planes.shape
        rows = planes.contiguous().view(-1, width)
        outputs, taps = self.index.shape
        starts = torch.arange(0, len(rows), height, dtype=torch.int32, device=planes.device)
        # An embedding bag is a weighted sum of rows: vectorised, and added up in a fixed order.
        sums = F.embedding_bag(
            (starts[:, None, None] + self.index).view(-1, taps),
            rows,
            mode="sum",
            per_sample_weights=self.weight.expand(len(starts), -1, -1).reshape(-1, taps),
        )
        return sums.view(*leading, outputs, width)


def transposed(planes: Tensor) -> Tensor:
    """`planes` with rows and columns exchanged, as contiguous float32. May be a view."""
    *leading, height, width = planes.shape
    if not planes.is_cpu or math.prod(leading) == 1:
        return planes.float().mT.contiguous()
    # A channel shuffle is a transposition too, and its channels-last kernel is 4 times as fast.
    as_channels = planes.float().reshape(1, -1, 1, height * width).permute(0, 3, 1, 2)
    shuffled = F.channel_shuffle(as_channels, height).permute(0, 2, 3, 1)
    return shuffled.contiguous().view(*leading, width, height)


def separable(planes: Tensor, vertical: Taps, horizontal: Taps) -> Tensor:
    return vertical.down(transposed(horizontal.down(transposed(planes))))


def fold(index: Tensor, size: int, border: Border) -> Tensor:
    """Bring indices into 0..size-1, however far outside they lie."""
    if border == "clamp" or size == 1:
        return index.clamp(0, size - 1)
    repeated = int(border == "symmetric")
    period = 2 * (size - 1 + repeated)
    index = index % period
    return torch.minimum(index, period - repeated - index)


def pad(planes: Tensor, dim: int, before: int, after: int, border: Border) -> Tensor:
    """Extend one axis. Unlike torch's padding, this takes any dtype and any margin."""
    margins = _margin_sources(planes.device, planes.shape[dim], before, after, border)
    first, last = planes.index_select(dim, margins).split([before, after], dim)
    return torch.cat([first, planes, last], dim)


@device_constant
def _margin_sources(size: int, before: int, after: int, border: Border) -> Tensor:
    return fold(torch.cat([torch.arange(-before, 0), size + torch.arange(after)]), size, border)


def bell(offsets: Tensor, deviation: float) -> Tensor:
    """Gaussian weights at `offsets`, summing to 1."""
    return (-0.5 * (offsets.double() / deviation) ** 2).softmax(0)


def kernel_taps(kernel: Tensor, size: int, border: Border) -> Taps:
    """Correlation with a centred 1-D kernel of odd length."""
    offsets = kernel.nonzero()[:, 0]
    index = fold(torch.arange(size)[:, None] + offsets - len(kernel) // 2, size, border)
    weight = kernel[offsets].expand(size, -1)
    if len(offsets) <= size:
        return Taps(index, weight.contiguous())
    # A kernel longer than the axis meets each pixel several times, so merge those taps.
    merged = weight.new_zeros(size, size).scatter_add_(1, index, weight)
    return Taps(torch.arange(size).repeat(size, 1), merged)


def bilinear_taps(positions: Tensor, size: int) -> Taps:
    """Read an axis at fractional `positions`, clamped to its ends."""
    positions = positions.clamp(0, size - 1)
    lower, share = positions.long(), positions.frac()
    index = torch.stack([lower, (lower + 1).clamp(max=size - 1)], 1)
    return Taps(index, torch.stack([1 - share, share], 1))


def gaussian(
    planes: Tensor, deviation: float, reach: float = 4, border: Border = "clamp"
) -> Tensor:
    """A Gaussian filter cut off at `reach` deviations. Returns a new float32 tensor."""
    radius = math.floor(reach * deviation + 0.5)
    if radius == 0:
        return planes.to(torch.float32, copy=True)
    vertical, horizontal = (
        _gaussian_taps(planes.device, size, deviation, radius, border) for size in planes.shape[-2:]
    )
    return separable(planes, vertical, horizontal)


@device_constant
def _gaussian_taps(size: int, deviation: float, radius: int, border: Border) -> Taps:
    return kernel_taps(bell(torch.arange(-radius, radius + 1), deviation), size, border)


def rescale(planes: Tensor, factor: float, height: int, width: int) -> Tensor:
    """The top left `height` x `width` of `planes` scaled bilinearly, without anti-aliasing."""
    vertical = _rescale_taps(planes.device, planes.shape[-2], factor, height)
    return separable(
        planes, vertical, _rescale_taps(planes.device, planes.shape[-1], factor, width)
    )


@device_constant
def _rescale_taps(size: int, factor: float, outputs: int) -> Taps:
    return bilinear_taps((torch.arange(outputs, dtype=torch.float64) + 0.5) / factor - 0.5, size)


@device_constant
def zoom_taps(size: int, percent: int, ties: Literal["up", "even"]) -> Taps:
    """Stretch a central window, with its end pixels aligned, and keep the central `size` pixels.

    `ties` says how a stretched length that ends in one half is rounded.
    """
    window = math.ceil(Fraction(100 * size, percent))
    exact = Fraction(window * percent, 100)
    stretched = round(exact) if ties == "even" else math.floor(exact + Fraction(1, 2))
    kept = torch.arange(size, dtype=torch.float64) + (stretched - size) // 2
    return bilinear_taps((size - window) // 2 + kept * (window - 1) / max(stretched - 1, 1), size)


def windows(planes: Tensor, height: int, width: int) -> Tensor:
    """A view of N x C x H x W `planes` in which `[n, top, left]` is a C x height x width crop."""
    return planes.unfold(2, height, 1).unfold(3, width, 1).permute(0, 2, 3, 1, 4, 5)


def streak(images: Tensor, degrees: Tensor, radius: int, deviation: float) -> Tensor:
    """ImageMagick's one-sided motion blur, from uint8 to uint8, with an angle for each image."""
    count, _, height, width = images.shape
    weights = _streak_weights(radius, deviation)
    margin = len(weights) - 1
    padded = pad(pad(images, 3, margin, margin, "clamp"), 2, margin, margin, "clamp")
    angles = degrees.double().deg2rad()[:, None]
    steps = torch.arange(len(weights), device=images.device)
    tops, lefts = (
        (steps * slope - 0.5).ceil().long() + margin for slope in (angles.sin(), angles.cos())
    )
    total = torch.zeros_like(images, dtype=torch.float32)
    if images.is_cpu and height * width >= _STREAK_BY_VIEWS_PIXELS:
        for n, shifted in enumerate(windows(padded.float(), height, width)):
            sums = total[n]
            for weight, top, left in zip(weights, tops[n].tolist(), lefts[n].tolist(), strict=True):
                sums.add_(shifted[top, left], alpha=weight)
    else:
        shifted, each = windows(padded, height, width), torch.arange(count, device=images.device)
        for weight, top, left in zip(weights, tops.T, lefts.T, strict=True):
            total.add_(shifted[each, top, left], alpha=weight)
    return nearest(total)


@functools.cache
def _streak_weights(radius: int, deviation: float) -> list[float]:
    """Multiples of 2**-16, so that sums of 8-bit values are exact in float32. Zeros are dropped."""
    weights = bell(torch.arange(2 * radius + 1, device="cpu"), deviation)
    return [weight / 2**16 for weight in (weights * 2**16).round().tolist() if weight]
