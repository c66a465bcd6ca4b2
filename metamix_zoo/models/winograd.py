"""3 x 3 convolutions on small maps with a quarter of the multiplications (Lavin & Gray, 2016)."""

from collections.abc import Callable

import torch
from torch import Tensor
from torch.nn import functional as F

_POINTS = (0.0, 1.0, -1.0, 0.5, -2.0)  # and infinity; these keep float32 errors smallest


class WinogradConvolution:
    """For one batch size of float32, channels-last, square maps of side 2 or a multiple of 4."""

    def __init__(self, weight: Tensor, bias: Tensor, side: int, batch: int) -> None:
        tile = min(side, 4)
        to_kernel, to_input, to_output = _transforms(tile)
        # Padding and tiling are linear too, so they become part of the two transforms.
        windows = F.pad(torch.eye(side).double(), (0, 0, 1, 1)).unfold(0, tile + 2, tile)
        encode = torch.einsum("pw,tsw->tps", to_input, windows)
        decode = torch.einsum("tu,op->toup", torch.eye(side // tile).double(), to_output).flatten(
            0, 1
        )
        self.encode = torch.einsum("tpy,uqx->tupqyx", encode, encode).reshape(-1, side**2).float()
        self.decode = torch.einsum("ytp,xuq->yxtupq", decode, decode).reshape(side**2, -1).float()
        self.groups = (tile + 2) ** 2
        kernels = torch.kron(to_kernel, to_kernel).float() @ weight.flatten(2).flatten(0, 1).T
        rows = batch * (side // tile) ** 2
        self.multiply = _grouped_product(kernels.view(-1, weight.shape[1], 1, 1), self.groups, rows)
        self.bias = bias

    def __call__(self, x: Tensor) -> Tensor:
        count, channels, side, _ = x.shape
        encoded = self.encode.expand(count, -1, -1) @ x.permute(0, 2, 3, 1).flatten(1, 2)
        tiles = encoded.view(1, -1, 1, self.groups * channels).permute(0, 3, 1, 2)
        products = self.multiply(tiles).permute(0, 2, 3, 1).reshape(count, len(self.encode), -1)
        decoded = torch.baddbmm(self.bias, self.decode.expand(count, -1, -1), products)
        return decoded.unflatten(1, (side, side)).permute(0, 3, 1, 2)


def _grouped_product(kernels: Tensor, groups: int, rows: int) -> Callable[[Tensor], Tensor]:
    """A grouped 1 x 1 convolution of a 1 x C x `rows` x 1 map.

    The one place that calls torch's private operators. The public one packs the kernels anew in
    every call, which costs more than Winograd saves; it stands in if they are gone or changed.
    """
    geometry, shape = ([0, 0], [1, 1], [1, 1], groups), [1, groups * kernels.shape[1], rows, 1]
    try:
        packed = torch.ops.mkldnn._reorder_convolution_weight(kernels, *geometry, shape)
        convolve = torch.ops.mkldnn._convolution_pointwise
    except (AttributeError, RuntimeError):
        return lambda tiles: F.conv2d(tiles, kernels, groups=groups)
    return lambda tiles: convolve(tiles, packed, None, *geometry, "none", [], "")


def pays_off(side: int, channels: int) -> bool:
    """The transforms grow with the square of the map's area, and the saving with the channels."""
    return (side == 2 or side % 4 == 0) and side**2 <= channels // 2


def _transforms(tile: int) -> tuple[Tensor, Tensor, Tensor]:
    """Toom-Cook's three matrices: for the kernel, the input window and the products."""

    def evaluation(terms: int) -> Tensor:
        points = torch.tensor(_POINTS[: tile + 1], dtype=torch.float64)
        at_infinity = torch.eye(terms, dtype=torch.float64)[-1:]
        return torch.cat([torch.vander(points, terms, increasing=True), at_infinity])

    return evaluation(3), evaluation(tile + 2).inverse().T, evaluation(tile).T
