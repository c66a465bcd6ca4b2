"""A convolution that avoids the shapes that CPU libraries handle badly."""

from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional as F

_CORNERS = ((0, 0), (0, 1), (1, 0), (1, 1))


class Convolution(nn.Conv2d):
    """A bias-free convolution with 'same' padding."""

    def __init__(self, inputs: int, outputs: int, kernel: int, stride: int = 1) -> None:
        super().__init__(inputs, outputs, kernel, stride, kernel // 2, bias=False)

    def forward(self, x: Tensor, affine: tuple[Tensor, Tensor] | None = None) -> Tensor:
        """`affine` is a scale and a shift for each channel of the result."""
        if affine is not None:
            return self._conv_forward(x, self.weight * affine[0][:, None, None, None], affine[1])
        if self.training and x.device.type == "cpu" and not torch.compiler.is_compiling():
            if x.shape[2:] == (2, 2) and (self.kernel_size, self.stride) == ((3, 3), (1, 1)):
                matrix = _Unrolled.apply(self.weight, x.dtype)
                flat = F.linear(x.permute(0, 2, 3, 1).flatten(1), matrix)
                return flat.unflatten(1, (2, 2, -1)).permute(0, 3, 1, 2)
            if self.kernel_size == (1, 1):
                return F.conv2d(F.avg_pool2d(x, 1, self.stride), self.weight)
        return super().forward(x)


class _Unrolled(torch.autograd.Function):
    """A 3 x 3 kernel as the matrix that it is on 2 x 2 maps, without the 5 in 9 taps on padding."""

    @staticmethod
    def forward(context: Any, weight: Tensor, dtype: torch.dtype) -> Tensor:
        taps = weight.permute(0, 2, 3, 1)
        matrix = taps.new_empty(4, len(taps), 2, 2, taps.shape[3], dtype=dtype)
        for block, (row, column) in zip(matrix, _CORNERS, strict=True):
            block.copy_(taps[:, 1 - row : 3 - row, 1 - column : 3 - column])
        return matrix.view(4 * len(taps), -1)

    @staticmethod
    def backward(context: Any, *gradients: Tensor) -> tuple[Tensor, None]:
        (gradient,) = gradients
        blocks = gradient.reshape(4, len(gradient) // 4, 2, 2, -1)
        taps = torch.zeros(blocks.shape[1], 3, 3, blocks.shape[4], dtype=gradient.dtype)
        for block, (row, column) in zip(blocks, _CORNERS, strict=True):
            taps[:, 1 - row : 3 - row, 1 - column : 3 - column] += block
        return taps.permute(0, 3, 1, 2), None
