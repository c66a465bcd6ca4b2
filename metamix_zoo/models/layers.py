"""What a network's stock layers become while it trains. Each keeps its parameters and buffers."""

from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional as F

_WIDE, _FEW_POSITIONS = 512, 16
_CORNERS = ((0, 0), (0, 1), (1, 0), (1, 1))


@dataclass
class Grouping:
    """How the current forward pass is to be normalised. A network's layers share one."""

    frozen: bool  # every image is normalised by the running statistics, which stay
    sizes: tuple[int, ...] = ()
    track: bool = True


class GroupedBatchNorm(nn.BatchNorm2d):
    """Treats consecutive parts of one batch as if each had its own forward pass."""

    running_mean: Tensor
    running_var: Tensor
    momentum: float
    grouping: Grouping
    absorbed = False  # by the convolution before it, which then normalises

    def forward(self, x: Tensor) -> Tensor:
        x = x if self.absorbed else self.normalise(x)
        activation = self._modules.get("act")  # timm's BatchNormAct2d has one
        return x if activation is None else activation(x)

    def normalise(self, x: Tensor) -> Tensor:
        if self.grouping.frozen or not self.training:
            statistics = self.running_mean, self.running_var
            return F.batch_norm(x, *statistics, self.weight, self.bias, eps=self.eps)
        if len(self.grouping.sizes) < 2:
            return self._normalise_group(x)
        return torch.cat([self._normalise_group(part) for part in x.split([*self.grouping.sizes])])

    def _normalise_group(self, x: Tensor) -> Tensor:
        mean, var = (self.running_mean, self.running_var) if self.grouping.track else (None, None)
        return F.batch_norm(x, mean, var, self.weight, self.bias, True, self.momentum, self.eps)


class Convolution(nn.Conv2d):
    """Avoids the shapes that CPU libraries handle badly, and applies a frozen norm after it."""

    norm: GroupedBatchNorm | None = None

    def forward(self, x: Tensor) -> Tensor:
        norm = self.norm
        if norm is None:
            return self._convolve(x)
        if x.numel() <= 2 * self.weight.numel():
            return norm.normalise(self._convolve(x))
        # Fixed statistics can be applied to the kernel instead, where that is the smaller.
        scale = norm.weight * (norm.running_var + norm.eps).rsqrt()
        centre = norm.running_mean if self.bias is None else norm.running_mean - self.bias
        return self._conv_forward(
            x, self.weight * scale[:, None, None, None], norm.bias - scale * centre
        )

    def _convolve(self, x: Tensor) -> Tensor:
        plain = (self.groups, self.dilation, self.padding_mode) == (1, (1, 1), "zeros")
        if plain and self.bias is None and x.is_cpu and not torch.compiler.is_compiling():
            shape = self.kernel_size, self.padding
            if (*shape, self.stride, x.shape[2:]) == ((3, 3), (1, 1), (1, 1), (2, 2)):
                matrix = _Unrolled.apply(self.weight, x.dtype)
                flat = F.linear(x.permute(0, 2, 3, 1).flatten(1), matrix)
                return flat.unflatten(1, (2, 2, -1)).permute(0, 3, 1, 2)
            positions = x.shape[2] * x.shape[3] // (self.stride[0] * self.stride[1])
            wide = self.out_channels >= _WIDE and x.dtype == torch.bfloat16
            if shape == ((3, 3), (1, 1)) and wide and positions <= _FEW_POSITIONS:
                return _on_patches(x, self.weight, self.stride)
            if shape == ((1, 1), (0, 0)) and self.stride != (1, 1):
                return F.conv2d(F.avg_pool2d(x, 1, self.stride), self.weight)
        return super().forward(x)


def _on_patches(x: Tensor, weight: Tensor, stride: tuple[int, ...]) -> Tensor:
    """A 3 x 3 convolution as one matrix product."""
    count, _, height, width = x.shape
    positions = F.pad(torch.arange(1, height * width + 1).view(height, width), (1, 1, 1, 1))
    windows = positions.unfold(0, 3, stride[0]).unfold(1, 3, stride[1])
    pixels = F.pad(x.permute(0, 2, 3, 1).flatten(1, 2), (0, 0, 1, 0))  # position 0 is the padding
    patches = pixels.index_select(1, windows.flatten()).view(count, *windows.shape[:2], -1)
    return F.linear(patches, weight.permute(0, 2, 3, 1).flatten(1)).permute(0, 3, 1, 2)


class GlobalAveragePool(nn.AdaptiveAvgPool2d):
    def forward(self, x: Tensor) -> Tensor:
        # Unlike the stock one, this keeps the gradient channels-last all the way back.
        return F.avg_pool2d(x, tuple(x.shape[2:]))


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
