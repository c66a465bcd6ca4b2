"""BatchNorm that treats consecutive parts of one batch as if each had its own forward pass."""

from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from metamix_zoo.models.fused_norm import fused_norm


class Grouping:
    """How the current forward pass is to be normalised. A network's layers share one.

    Without `sizes` it only calls the layers, so users may swap those for any others.
    """

    def __init__(self) -> None:
        self.sizes: tuple[int, ...] = ()
        self.track = True
        self.frozen = False  # every group is normalised by the running statistics, which stay

    def fuses(self, x: Tensor) -> bool:
        """Whether `fused_norm` applies: it takes groups of one size, then perhaps a smaller one."""
        if self.frozen or not (self.sizes and _has_triton(x)):
            return False
        return min(self.sizes[:-1] or self.sizes) == max(self.sizes)

    def normalise(self, convolution: Any, norm: Any, x: Tensor) -> Tensor:
        """norm(convolution(x))."""
        # Fixed statistics can be applied to the kernel instead, where that is the smaller.
        if self.frozen and self.sizes and x.numel() > 2 * convolution.weight.numel():
            scale = norm.weight * (norm.running_var + norm.eps).rsqrt()
            return convolution(x, (scale, norm.bias - scale * norm.running_mean))
        return norm(convolution(x))

    def activate(
        self, convolution: nn.Module, norm: nn.Module, x: Tensor, shortcut: Tensor | None = None
    ) -> Tensor:
        """ReLU(norm(convolution(x)) + shortcut)."""
        if self.fuses(x):
            return fused_norm(norm, convolution(x), self.sizes[0], self.track, shortcut, relu=True)
        y = self.normalise(convolution, norm, x)
        return (y if shortcut is None else y.add_(shortcut)).relu_()


def _has_triton(x: Tensor) -> bool:
    return x.is_cuda and torch.compiler.is_compiling()


class GroupedBatchNorm(nn.BatchNorm2d):
    running_mean: Tensor
    running_var: Tensor
    momentum: float

    def __init__(self, channels: int, grouping: Grouping) -> None:
        super().__init__(channels)
        self.grouping = grouping

    def forward(self, x: Tensor) -> Tensor:
        sizes = self.grouping.sizes
        if not sizes:
            return super().forward(x)
        if self.grouping.frozen:
            statistics = self.running_mean, self.running_var
            return F.batch_norm(x, *statistics, self.weight, self.bias, eps=self.eps)
        if self.grouping.fuses(x):
            return fused_norm(self, x, sizes[0], self.grouping.track, None, relu=False)
        if len(sizes) == 1:
            return self._normalise(x)
        return torch.cat([self._normalise(group) for group in x.split(list(sizes))])

    def _normalise(self, x: Tensor) -> Tensor:
        mean, var = (self.running_mean, self.running_var) if self.grouping.track else (None, None)
        return F.batch_norm(x, mean, var, self.weight, self.bias, True, self.momentum, self.eps)
