"""BatchNorm by group, a shortcut and ReLU as GPU operations that the compiler leaves whole.

Left to itself, it sums each channel of a group in one place, which keeps most of a GPU idle, and
takes minutes over the network's many small reductions.
"""

from math import ceil
from types import ModuleType
from typing import Any

import torch
from torch import Tensor
from torch.library import custom_op

_TILE = {"ROWS": 64, "COLUMNS": 64, "num_warps": 4}
_SUMMING_TILE = {"ROWS": 64, "COLUMNS": 64, "num_warps": 4}
_SUMMING_PROGRAMS = 512
_FINISHED_COLUMNS = 8


def fused_norm(
    norm: Any, x: Tensor, size: int, track: bool, shortcut: Tensor | None, relu: bool
) -> Tensor:
    """For groups of `size` images, of which the last may have fewer. A shortcut needs `relu`."""
    running = (norm.running_mean, norm.running_var)
    statistics = _measure(x.detach(), *running, size, norm.momentum * track, norm.eps)
    return _normalise(x, shortcut, norm.weight, norm.bias, statistics, size, relu)


class _Launcher:
    """The grids and sizes with which the kernels go over `x`."""

    def __init__(self, x: Tensor, size: int) -> None:
        pixels, self.channels = x.shape[2] * x.shape[3], x.shape[1]
        self.groups, self.group_rows = ceil(len(x) / size), size * pixels
        self.sizes = len(x) * pixels, self.group_rows, self.channels
        self.padded_groups = _power_of_two(self.groups)
        across, down, _ = self._grid(_SUMMING_TILE)
        self.parts = _power_of_two(min(down, _SUMMING_PROGRAMS / (across * self.padded_groups)))

    def _grid(self, tile: dict[str, int]) -> tuple[int, int, int]:
        across = ceil(self.channels / tile["COLUMNS"])
        return across, ceil(self.group_rows / tile["ROWS"]), self.groups

    def new_parts(self, like: Tensor) -> Tensor:
        return like.new_empty(self.groups, self.parts, 2, self.channels)

    def each_tile(self, kernel: Any, *tensors: Tensor | None, **flags: bool) -> None:
        kernel[self._grid(_TILE)](*tensors, *self.sizes, **flags, **_TILE)

    def each_part(self, kernel: Any, *tensors: Tensor | None, **flags: bool) -> None:
        grid = self._grid(_SUMMING_TILE)[0], self.parts, self.groups
        kernel[grid](*tensors, *self.sizes, **flags, **_SUMMING_TILE)

    def each_channel(self, kernel: Any, *tensors: Tensor, **constants: float) -> None:
        shape = {"GROUPS": self.padded_groups, "PARTS": self.parts, "COLUMNS": _FINISHED_COLUMNS}
        kernel[ceil(self.channels / _FINISHED_COLUMNS),](
            *tensors, *self.sizes, **constants, **shape
        )


def _power_of_two(least: float) -> int:
    return 1 << (ceil(least) - 1).bit_length()


def _kernels() -> ModuleType:
    from metamix_zoo.models import norm_kernels  # only GPU builds of torch come with Triton

    return norm_kernels


def _rows(maps: Tensor) -> Tensor:
    return maps.contiguous(memory_format=torch.channels_last)


def _new_rows(maps: Tensor) -> Tensor:
    return torch.empty_like(maps, memory_format=torch.channels_last)


@custom_op("metamix_zoo::measure", mutates_args=("running_mean", "running_var"))
def _measure(
    x: Tensor, running_mean: Tensor, running_var: Tensor, size: int, momentum: float, eps: float
) -> Tensor:
    """Groups x 2 x channels: the mean, and the reciprocal of the deviation."""
    x, launch, kernels = _rows(x), _Launcher(x, size), _kernels()
    parts = launch.new_parts(running_mean)
    statistics = _new_statistics(x, running_mean, running_var, size)
    launch.each_part(kernels.sum_values, x, parts)
    tensors = x, parts, statistics, running_mean, running_var
    launch.each_channel(kernels.finish_statistics, *tensors, MOMENTUM=momentum, EPS=eps)
    return statistics


@_measure.register_fake
def _new_statistics(x: Tensor, running_mean: Tensor, _: Tensor, size: int, *__: float) -> Tensor:
    return running_mean.new_empty(ceil(len(x) / size), 2, x.shape[1])


@custom_op("metamix_zoo::normalise", mutates_args=())
def _normalise(
    x: Tensor,
    shortcut: Tensor | None,
    weight: Tensor,
    bias: Tensor,
    statistics: Tensor,
    size: int,
    relu: bool,
) -> Tensor:
    y = _new_rows(x)
    tensors = _rows(x), None if shortcut is None else _rows(shortcut), y, statistics, weight, bias
    _Launcher(x, size).each_tile(_kernels().normalise, *tensors, RELU=relu)
    return y


_normalise.register_fake(lambda x, *_: _new_rows(x))


@custom_op("metamix_zoo::normalise_backward", mutates_args=())
def _slopes(
    x: Tensor,
    y: Tensor | None,
    weight: Tensor,
    bias: Tensor,
    statistics: Tensor,
    slopes: Tensor,
    size: int,
    relu: bool,
) -> list[Tensor]:
    """For x, the weight, the bias and, given `y`, the shortcut; through the statistics too."""
    x, slopes, launch, kernels = _rows(x), _rows(slopes), _Launcher(x, size), _kernels()
    results = _new_slopes(x, y, weight)
    masked = None if y is None else results[3]
    parts, means = launch.new_parts(weight), torch.empty_like(statistics)
    norm, relu = (statistics, weight, bias), relu and y is None
    launch.each_part(kernels.sum_slopes, x, y, slopes, masked, parts, *norm, RELU=relu)
    launch.each_channel(kernels.finish_slopes, parts, means, *results[1:3])
    slopes = slopes if masked is None else masked
    launch.each_tile(kernels.pass_slopes, x, slopes, results[0], means, *norm, RELU=relu)
    return results


@_slopes.register_fake
def _new_slopes(x: Tensor, y: Tensor | None, weight: Tensor, *_: object) -> list[Tensor]:
    results = [_new_rows(x), torch.empty_like(weight), torch.empty_like(weight)]
    return results if y is None else [*results, _new_rows(x)]


def _remember(ctx: Any, inputs: tuple[Any, ...], output: Tensor) -> None:
    x, shortcut, weight, bias, statistics, *ctx.settings = inputs
    ctx.save_for_backward(x, None if shortcut is None else output, weight, bias, statistics)


def _backward(ctx: Any, slopes: Tensor) -> tuple[Tensor | None, ...]:
    x, weight, bias, *shortcut = _slopes(*ctx.saved_tensors, slopes, *ctx.settings)
    return x, shortcut[0] if shortcut else None, weight, bias, None, None, None


_normalise.register_autograd(_backward, setup_context=_remember)


def introduce_to_compiler() -> None:
    """Otherwise it rearranges their inputs, and torch 2.11 hangs while logging that it met them."""
    from torch._inductor.lowering import make_fallback

    for operation in (_measure, _normalise, _slopes):
        make_fallback(operation._opoverload)
