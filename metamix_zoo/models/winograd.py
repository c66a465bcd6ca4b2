"""3 x 3 convolutions on small maps with a quarter of the multiplications (Lavin & Gray, 2016)."""

import torch
from torch import Tensor
from torch.nn import functional as F

_POINTS = (0.0, 1.0, -1.0, 0.5, -2.0)  # and infinity; these keep float32 errors smallest


class WinogradConvolution:
    """For float32, channels-last, square maps of side 2 or a multiple of 4, through oneDNN."""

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
        shape = [1, self.groups * weight.shape[1], batch * (side // tile) ** 2, 1]
        self.kernels = torch.ops.mkldnn._reorder_convolution_weight(
            kernels.view(-1, weight.shape[1], 1, 1), [0, 0], [1, 1], [1, 1], self.groups, shape
        )
        self.bias = bias

    def __call__(self, x: Tensor) -> Tensor:
        count, channels, side, _ = x.shape
        encoded = self.encode.expand(count, -1, -1) @ x.permute(0, 2, 3, 1).flatten(1, 2)
        tiles = encoded.view(1, -1, 1, self.groups * channels).permute(0, 3, 1, 2)
        products = torch.ops.mkldnn._convolution_pointwise(
            tiles, self.kernels, None, [0, 0], [1, 1], [1, 1], self.groups, "none", [], ""
        )
        products = products.permute(0, 2, 3, 1).reshape(count, len(self.encode), -1)
        decoded = torch.baddbmm(self.bias, self.decode.expand(count, -1, -1), products)
        return decoded.unflatten(1, (side, side)).permute(0, 3, 1, 2)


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
