"""The replay buffer: a preallocated reservoir that lives on the device."""

import torch
from torch import Tensor, nn

from metamix_zoo.randomness import Random


class Reservoir(nn.Module):
    """Holds a uniform sample of all the examples offered so far, in named columns."""

    offered: Tensor

    def __init__(self, capacity: int, **example: Tensor) -> None:
        """`example` gives the shape and type of one row of each column."""
        super().__init__()
        self.capacity = capacity
        self.register_buffer("offered", torch.tensor(0))
        for name, row in example.items():
            self.register_buffer(name, row.new_zeros(capacity, *row.shape))

    def filled(self, column: str) -> Tensor:
        """A column without its empty slots. Its length varies, so it is not for the step."""
        return self.get_buffer(column)[: int(self.offered)]

    def draw(self, count: int, random: Random) -> Tensor:
        """The slots of `count` different examples, if that many have been offered."""
        slots = torch.arange(self.capacity, device=self.offered.device)
        priority = random.bits(self.capacity).masked_fill(slots >= self.offered, -1)
        return priority.topk(count).indices

    def offer(self, random: Random, **columns: Tensor) -> None:
        """The same as offering the rows one by one."""
        count = len(columns["labels"])
        rows = torch.arange(count, device=self.offered.device)
        number = self.offered + rows
        wanted = torch.where(number < self.capacity, number, random.integers(number + 1, count))
        # Shapes are fixed, so every row writes. Rows that meet in a slot all write the same thing:
        # the last example that wanted it, or else what is already there.
        slots = wanted.clamp(max=self.capacity - 1)
        winners = torch.where(slots[:, None] == wanted, rows, -1).amax(1)
        for name, offered in columns.items():
            stored = getattr(self, name)
            taken = (winners >= 0).view(-1, *[1] * (offered.dim() - 1))
            stored[slots] = torch.where(taken, offered[winners], stored[slots])
        self.offered.add_(count)
