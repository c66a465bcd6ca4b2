"""BatchNorm that treats consecutive parts of one batch as if each had its own forward pass."""

import math

import torch
from torch import Tensor, nn
from torch.nn import functional as F


class Grouping:
    """How the current forward pass is to be normalised. A network's layers share one."""

    def __init__(self) -> None:
        self.sizes: tuple[int, ...] = ()
        self.track = True
        self.frozen = False  # every group is normalised by the running statistics, which stay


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
        if torch.compiler.is_compiling():
            return self._normalise_at_once(x, sizes)
        if len(sizes) == 1:
            return self._normalise(x)
        return torch.cat([self._normalise(group) for group in x.split(list(sizes))])

    def _normalise(self, x: Tensor) -> Tensor:
        mean, var = (self.running_mean, self.running_var) if self.grouping.track else (None, None)
        return F.batch_norm(x, mean, var, self.weight, self.bias, True, self.momentum, self.eps)

    def _normalise_at_once(self, x: Tensor, sizes: tuple[int, ...]) -> Tensor:
        """The same, as arithmetic that compiles to one reduction however many groups there are."""
        unit = math.gcd(*sizes)
        units = x.to(self.weight.dtype).unflatten(0, (-1, unit))
        variance, mean = torch.var_mean(units, (1, 3, 4), correction=0)
        spans = [size // unit for size in sizes]
        if max(spans) > 1:
            pooled = _pool(mean, spans)
            mean, variance = pooled, _pool(variance + (mean - pooled).square(), spans)
        if self.grouping.track:
            self._track(mean.detach(), variance.detach(), spans, units[0, :, 0].numel())
        scale = self.weight * (variance + self.eps).rsqrt()
        centred = units - mean[:, None, :, None, None]
        scaled = centred * scale[:, None, :, None, None] + self.bias[:, None, None]
        return scaled.flatten(0, 1).to(x.dtype)

    def _track(self, mean: Tensor, variance: Tensor, spans: list[int], unit_values: int) -> None:
        running_mean, running_var, row = self.running_mean, self.running_var, 0
        for span in spans:
            count = span * unit_values
            running_mean = running_mean.lerp(mean[row], self.momentum)
            running_var = running_var.lerp(variance[row] * (count / (count - 1)), self.momentum)
            row += span
        self.running_mean.copy_(running_mean)
        self.running_var.copy_(running_var)


def _pool(rows: Tensor, spans: list[int]) -> Tensor:
    """Each row replaced by the mean of the rows in its span."""
    return torch.cat([span.mean(0, keepdim=True).expand_as(span) for span in rows.split(spans)])
