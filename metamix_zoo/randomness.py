"""Counter-based random numbers in plain tensor code.

A draw is a hash of a key and a position, so there is no generator state to save, the CPU and a
GPU draw the same numbers, and compiled code draws what eager code does.
"""

import math
import zlib

import torch
from torch import Tensor

_LOW_32 = 0xFFFFFFFF


def _scramble(x: Tensor) -> Tensor:
    """A bijection on 32-bit values held in int64, where its products cannot overflow."""
    x = (x ^ (x >> 16)).mul_(0x21F0AAAD).bitwise_and_(_LOW_32)
    x = x.bitwise_xor_(x >> 15).mul_(0x735A2D97).bitwise_and_(_LOW_32)
    return x.bitwise_xor_(x >> 15)


def label_salt(label: str | int) -> int:
    return zlib.crc32(str(label).encode())


class Random:
    """One random stream for each element of `key`. Draws have shape `(*key.shape, *shape)`."""

    def __init__(self, key: Tensor) -> None:
        self.key = key
        self._position = 0

    @classmethod
    def from_seed(cls, seed: int, device: torch.device | str = "cpu") -> "Random":
        return cls(torch.tensor(label_salt(seed), device=device))

    def fork(self, label: str | int | Tensor) -> "Random":
        """An independent stream for `label`, or one for each element of an int64 tensor."""
        salt = label & _LOW_32 if isinstance(label, Tensor) else label_salt(label)
        return Random(_scramble(_scramble(self.key ^ 0x9E3779B9) ^ salt))

    def bits(self, *shape: int) -> Tensor:
        """Integers uniform on [0, 2**32), as int64. Each call continues the stream."""
        start, self._position = self._position, self._position + math.prod(shape)
        positions = _scramble(torch.arange(start, self._position, device=self.key.device))
        return _scramble(self.key[..., None] ^ positions).view((*self.key.shape, *shape))

    def uniform(self, *shape: int) -> Tensor:
        """float32, uniform on (0, 1): never 0 or 1."""
        return (self.bits(*shape) >> 9).float().add_(0.5).mul_(2.0**-23)

    def normal(self, *shape: int) -> Tensor:
        return self.uniform(*shape).mul_(2).sub_(1).erfinv_().mul_(math.sqrt(2))

    def integers(self, high: int | Tensor, *shape: int) -> Tensor:
        """int64, uniform on 0..high-1, for `high` up to 2**31."""
        return (self.bits(*shape) * high) >> 32

    def permutation(self, length: int) -> Tensor:
        # One stream's draws are all distinct, so no tie is left for the sort to break.
        return self.bits(length).argsort(-1)
