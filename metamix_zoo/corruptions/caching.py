"""A cache for the constant tensors that the corruptions reuse from one chunk to the next."""

import functools
from collections.abc import Callable
from typing import Any, Protocol, Self, TypeVar

import torch


class _Movable(Protocol):
    def to(self, device: torch.device, /) -> Self: ...


_Constant = TypeVar("_Constant", bound=_Movable)


def device_constant(build: Callable[..., _Constant]) -> Callable[..., _Constant]:
    """Turn `build(*args)` into a cached `constant(device, *args)`. Never modify what it returns.

    Building on the CPU gives every device the same values.
    """

    @functools.lru_cache(maxsize=256)
    def constant(device: torch.device, *args: Any) -> _Constant:
        with torch.device("cpu"):
            return build(*args).to(device)

    return constant


@device_constant
def vector(values: tuple[float, ...], dtype: torch.dtype) -> torch.Tensor:
    """A short list of numbers as a tensor, without a transfer to the device at each use."""
    return torch.tensor(values, dtype=dtype)
