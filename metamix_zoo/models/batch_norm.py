"""BatchNorm that treats consecutive parts of one batch as if each had its own forward pass."""

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from metamix_zoo.models.fused_norm import fused_norm


class Grouping:
    """How the current forward pass is to be normalised. A network's layers share one."""

    def __init__(self) -> None:
        self.sizes: tuple[int, ...] = ()
        self.track = True
        self.frozen = False  # every group is normalised by the running statistics, which stay

    def fuses(self, x: Tensor) -> bool:
        """Whether `fused_norm` applies: it takes groups of one size, then perhaps a smaller one."""
        if self.frozen or not (self.sizes and _has_triton(x)):
            return False
        return min(self.sizes[:-1] or self.sizes) == max(self.sizes)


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
            return self._fused(x, None, relu=False)
        if len(sizes) == 1:
            return self._normalise(x)
        return torch.cat([self._normalise(group) for group in x.split(list(sizes))])

    def activate(self, x: Tensor, shortcut: Tensor | None = None) -> Tensor:
        """ReLU(norm(x) + shortcut)."""
        if self.grouping.fuses(x):
            return self._fused(x, shortcut, relu=True)
        return (self(x) if shortcut is None else self(x).add_(shortcut)).relu_()

    def _normalise(self, x: Tensor) -> Tensor:
        mean, var = (self.running_mean, self.running_var) if self.grouping.track else (None, None)
        return F.batch_norm(x, mean, var, self.weight, self.bias, True, self.momentum, self.eps)

    def _fused(self, x: Tensor, shortcut: Tensor | None, *, relu: bool) -> Tensor:
        return fused_norm(self, x, self.grouping.sizes[0], self.grouping.track, shortcut, relu)
