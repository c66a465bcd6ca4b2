"""The entry point: corrupt a batch of 8-bit images."""

from collections.abc import Callable
from numbers import Integral

import torch
from torch import Tensor

from metamix_zoo.corruptions import blur, digital, jpeg, noise, weather
from metamix_zoo.corruptions.names import IDENTITY, SEVERITIES
from metamix_zoo.corruptions.tables import TABLES
from metamix_zoo.errors import ZooError, unknown
from metamix_zoo.randomness import Random

# Each takes contiguous uint8 images, a stream for each image and a row of its table.
_CORRUPTIONS: dict[str, Callable[..., Tensor]] = {
    "gaussian_noise": noise.gaussian_noise,
    "shot_noise": noise.shot_noise,
    "impulse_noise": noise.impulse_noise,
    "defocus_blur": blur.defocus_blur,
    "glass_blur": blur.glass_blur,
    "motion_blur": blur.motion_blur,
    "zoom_blur": blur.zoom_blur,
    "snow": weather.snow,
    "frost": weather.frost,
    "fog": weather.fog,
    "brightness": weather.brightness,
    "contrast": digital.contrast,
    "elastic_transform": digital.elastic_transform,
    "pixelate": digital.pixelate,
    "jpeg_compression": jpeg.jpeg_compression,
    "speckle_noise": noise.speckle_noise,
    "gaussian_blur": blur.gaussian_blur,
    "spatter": weather.spatter,
    "saturate": digital.saturate,
}
# Pixels in a chunk: few enough to stay in a CPU's cache, or enough to keep a GPU busy.
_CPU_CHUNK_PIXELS = 1 << 17
_GPU_CHUNK_PIXELS = 1 << 23


def table_name(height: int, width: int) -> str:
    """The table whose size is nearest to the image's shorter side; a tie takes the smaller."""
    return min(TABLES, key=lambda name: abs(int(name) - min(height, width)))


def corrupt(
    images: Tensor, name: str, severity: int = 3, *, seed: int = 0, first_index: int = 0
) -> Tensor:
    """A corrupted copy of uint8 N x 3 x H x W `images`, on the same device.

    The result for `images[i]` depends only on that image, `name`, `severity`, `seed` and
    `first_index + i`, so a data set comes out the same however it is split into batches.
    """
    _check(images, name, severity, seed, first_index)
    result = torch.empty(images.shape, dtype=torch.uint8, device=images.device)
    if name == IDENTITY:
        return result.copy_(images)
    count, _, height, width = images.shape
    constants = TABLES[table_name(height, width)][name][severity - 1]
    indices = torch.arange(first_index, first_index + count, device=images.device)
    keys = Random.from_seed(seed, images.device).fork(name).fork(severity).fork(indices).key
    chunk_pixels = _CPU_CHUNK_PIXELS if images.is_cpu else _GPU_CHUNK_PIXELS
    chunk_size = max(chunk_pixels // (height * width), 1)
    # No operation used is one that autocast lowers or that may run in TF32.
    for start in range(0, count, chunk_size):
        chunk = slice(start, start + chunk_size)
        random = Random(keys[chunk])
        result[chunk] = _CORRUPTIONS[name](images[chunk].contiguous(), random, *constants)
    return result


def _check(images: Tensor, name: str, severity: int, seed: int, first_index: int) -> None:
    if not isinstance(images, Tensor):
        raise ZooError(f"images must be a torch tensor, not {type(images).__name__}")
    if images.dtype != torch.uint8:
        raise ZooError(
            f"images must be uint8 on 0..255, not {images.dtype}; corrupt before normalising"
        )
    if images.ndim != 4 or images.shape[1] != 3 or 0 in images.shape[2:]:
        raise ZooError(
            f"images must have shape N x 3 x H x W with H, W >= 1, not {tuple(images.shape)}"
        )
    if name not in (*_CORRUPTIONS, IDENTITY):
        raise unknown("corruption", str(name), [*_CORRUPTIONS, IDENTITY])
    if not _is_integer(severity) or severity not in SEVERITIES:
        raise ZooError(f"severity must be an integer from 1 to 5, not {severity!r}")
    if not _is_integer(seed):
        raise ZooError(f"seed must be an integer, not {seed!r}")
    if not _is_integer(first_index) or first_index < 0:
        raise ZooError(f"first_index must be an integer of 0 or more, not {first_index!r}")


def _is_integer(value: object) -> bool:
    return isinstance(value, Integral) and not isinstance(value, bool)
