"""Normalising and resizing, inside the model."""

import warnings
from collections.abc import Sequence

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from metamix_zoo.errors import ZooError

MEAN = (0.485, 0.456, 0.406)
STD = (0.229, 0.224, 0.225)
_OVERSHOOT = 0.3  # bicubic resizing and small attacks leave [0, 1] by less


class Preprocess(nn.Module):
    """From images in [0, 1] of any size to what the backbone reads."""

    mean: Tensor
    std: Tensor

    def __init__(
        self, image_size: int, input_size: int, mean: Sequence[float], std: Sequence[float]
    ) -> None:
        super().__init__()
        self.image_size, self.input_size = image_size, input_size
        self.checks_range = True
        self.register_buffer("mean", torch.tensor(mean, dtype=torch.float32).view(3, 1, 1))
        self.register_buffer("std", torch.tensor(std, dtype=torch.float32).view(3, 1, 1))

    def forward(self, images: Tensor) -> Tensor:
        # Going through the training size gives the detail that the network learned from.
        sizes = self.image_size, self.input_size
        return _prepare(images, self.mean, self.std, sizes, self.checks_range and not self.training)


@torch.fx.wrap  # a traced graph cannot branch on its input
def _prepare(
    images: Tensor, mean: Tensor, std: Tensor, sizes: tuple[int, int], check_range: bool
) -> Tensor:
    if not images.is_floating_point() or images.dim() != 4 or images.shape[1] != 3:
        raise ZooError(
            "the model takes N x 3 x H x W floats in [0, 1], not "
            f"{images.dtype} of shape {tuple(images.shape)}"
        )
    if check_range and not _is_recorded(images):
        _check_range(images.detach())
    # A CPU cannot antialias in half precision.
    x = (images.to(torch.promote_types(mean.dtype, torch.float32)) - mean) / std
    for size in sizes:
        if x.shape[2:] != (size, size):
            shrinks = bool(max(x.shape[2:]) > size)
            x = F.interpolate(x, (size, size), mode="bilinear", antialias=shrinks)
    # Channels last, in a form that vmap takes too.
    return x.to(mean.dtype).permute(0, 2, 3, 1).contiguous().permute(0, 3, 1, 2)


def _is_recorded(images: Tensor) -> bool:
    """Whether a compiler, an exporter or a CUDA graph is taking down this call."""
    if torch.compiler.is_compiling() or torch.jit.is_tracing():
        return True
    return images.is_cuda and torch.cuda.is_current_stream_capturing()


def _check_range(images: Tensor) -> None:
    try:
        low, high = map(float, images.aminmax())
    except RuntimeError:  # an empty batch, or tensors without values, as under vmap
        return
    if not (low < -_OVERSHOOT or high > 1 + _OVERSHOOT):
        return
    remedy = "divide by 255" if low >= 0 and high > 5 else "it normalises them itself"
    message = f"the model takes images in [0, 1], and these span {low:.3g} to {high:.3g}: {remedy}"
    # White noise, as in a smoke test with torch.randn, has no right answer to get wrong.
    pixels = images.float() - images.float().mean((2, 3), keepdim=True)
    if pixels.diff().square().mean() < 1.5 * pixels.square().mean() or not pixels.any():
        raise ZooError(message)
    warnings.warn(message, stacklevel=2)
