"""A cache for the constant tensors that the corruptions reuse from one chunk to the next."""

from collections.abc import Callable
from typing import Any, Protocol, Self, TypeVar

import torch

# For each kind of constant, so that a stream of photographs of many sizes cannot fill the memory.
_MOST_ENTRIES, _MOST_BYTES = 512, 64 << 20


class _Movable(Protocol):
    @property
    def nbytes(self) -> int: ...

    def to(self, device: torch.device, /) -> Self: ...


_Constant = TypeVar("_Constant", bound=_Movable)


def device_constant(build: Callable[..., _Constant]) -> Callable[..., _Constant]:
    """Turn `build(*args)` into a cached `constant(device, *args)`. Never modify what it returns.

    Building on the CPU gives every device the same values.
    """
    cache: dict[tuple[Any, ...], _Constant] = {}

    def constant(device: torch.device, *args: Any) -> _Constant:
        value = cache.get((device, *args))
        if value is None:
            kept = list(cache.values())
            if len(kept) >= _MOST_ENTRIES or sum(entry.nbytes for entry in kept) > _MOST_BYTES:
                cache.clear()
            with torch.device("cpu"):
                value = cache[device, *args] = build(*args).to(device)
        return value

    return constant


@device_constant
def vector(values: tuple[float, ...], dtype: torch.dtype) -> torch.Tensor:
    """A short list of numbers as a tensor, without a transfer to the device at each use."""
    return torch.tensor(values, dtype=dtype)
