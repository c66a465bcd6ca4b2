"""A baseline JPEG round trip with 4:2:0 chroma, less the lossless entropy coding."""

import math

import torch
from torch import Tensor

from metamix_zoo.corruptions import filters
from metamix_zoo.corruptions.caching import device_constant
from metamix_zoo.corruptions.levels import luma, nearest
from metamix_zoo.randomness import Random

# The standard quantisation tables, by the side of the block of pixels that they code.
_LUMA_BLOCK, _CHROMA_BLOCK = 8, 16
_STEPS = {
    _LUMA_BLOCK: (
        (16, 11, 10, 16, 24, 40, 51, 61),
        (12, 12, 14, 19, 26, 58, 60, 55),
        (14, 13, 16, 24, 40, 57, 69, 56),
        (14, 17, 22, 29, 51, 87, 80, 62),
        (18, 22, 37, 56, 68, 109, 103, 77),
        (24, 35, 55, 64, 81, 104, 113, 92),
        (49, 64, 78, 87, 103, 121, 120, 101),
        (72, 92, 95, 98, 112, 100, 103, 99),
    ),
    _CHROMA_BLOCK: (
        (17, 18, 24, 47, 99, 99, 99, 99),
        (18, 21, 26, 66, 99, 99, 99, 99),
        (24, 26, 56, 99, 99, 99, 99, 99),
        (47, 66, 99, 99, 99, 99, 99, 99),
        *((99,) * 8,) * 4,
    ),
}
# Just enough to settle exact ties in one direction despite float32 noise.
_TIE = 1e-4


def jpeg_compression(images: Tensor, random: Random, quality: int) -> Tensor:
    values = images.float()
    grey = luma(values)
    chroma = torch.cat([(values[:, 2:] - grey) / 1.772, (values[:, :1] - grey) / 1.402], 1)
    grey = _round_trip(grey.add_(_TIE - 128).round_(), _LUMA_BLOCK, quality).add_(128)
    blue, red = _round_trip(chroma.sub_(_TIE).round_(), _CHROMA_BLOCK, quality).split(1, dim=1)
    colour = torch.cat([red * 1.402, (blue * -0.344136).sub_(red * 0.714136), blue * 1.772], 1)
    return nearest(colour.add_(grey))


def _round_trip(planes: Tensor, block: int, quality: int) -> Tensor:
    """Code and decode planes of -128..127.

    Chroma is subsampled as libjpeg 9 does it: by keeping the lowest 8 x 8 frequencies of a
    16 x 16 block.
    """
    device, (height, width) = planes.device, planes.shape[2:]
    # The spectrum stays transposed, which saves turning it there and back.
    spectrum = _dct_taps(device, height, block).down(planes)
    spectrum = _dct_taps(device, width, block).down(filters.transposed(spectrum))
    steps = _steps(device, block, quality, spectrum.shape[3] // 8)
    # libjpeg holds coefficients in eighths, and rounds halves of a step away from zero.
    eighths = spectrum.unflatten(2, (-1, 8)).mul_(64 / block).round_()
    quantised = eighths.add_(eighths.sign().mul_(0.25)).div_(8 * steps).round_()
    spectrum = quantised.mul_(steps * (block / 8)).flatten(2, 3)
    planes = filters.transposed(_inverse_dct_taps(device, width, block).down(spectrum))
    planes = _inverse_dct_taps(device, height, block).down(planes)
    return planes.add_(_TIE).round_().clamp_(-128, 127)


@device_constant
def _steps(block: int, quality: int, repeats: int) -> Tensor:
    """The transposed quantisation table, repeated along a row of blocks."""
    percent = 5000 // quality if quality < 50 else 200 - 2 * quality
    steps = ((torch.tensor(_STEPS[block]) * percent + 50) // 100).clamp(1, 255)
    return steps.T.repeat(1, repeats).float()


def _dct_basis(block: int) -> Tensor:
    """The lowest 8 rows of the orthonormal DCT-II matrix."""
    angles = torch.arange(8)[:, None] * (torch.arange(block, dtype=torch.float64) + 0.5)
    basis = (angles * math.pi / block).cos() * math.sqrt(2 / block)
    basis[0] /= math.sqrt(2)
    return basis


@device_constant
def _dct_taps(size: int, block: int) -> filters.Taps:
    """Transform each block of an axis; its last pixel is repeated to fill the last block."""
    starts = torch.arange(0, size, block)
    index = starts.repeat_interleave(8)[:, None] + torch.arange(block)
    return filters.Taps(index.clamp(max=size - 1), _dct_basis(block).repeat(len(starts), 1))


@device_constant
def _inverse_dct_taps(size: int, block: int) -> filters.Taps:
    pixels = torch.arange(size)
    index = (pixels // block * 8)[:, None] + torch.arange(8)
    return filters.Taps(index, _dct_basis(block).T[pixels % block].contiguous())
