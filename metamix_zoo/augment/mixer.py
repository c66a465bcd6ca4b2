"""The LSTM that turns a training context into mixing weights."""

import torch
from torch import Tensor, nn

from metamix_zoo.augment.mixing import CHAINS

_UNITS = 5


class Mixer(nn.Module):
    """Reads the gradient dot product, the replay loss and two mean feature vectors."""

    state: Tensor
    max_m: Tensor

    def __init__(self, num_features: int, max_m: float = 1.0) -> None:
        super().__init__()
        self.input_gates = nn.Linear(2 + 2 * num_features, 4 * _UNITS)
        self.hidden_gates = nn.Linear(_UNITS, 4 * _UNITS, bias=False)
        self.head = nn.Linear(_UNITS, CHAINS + 1)
        self.register_buffer("state", torch.randn(2, _UNITS))
        self.register_buffer("max_m", torch.tensor(max_m))

    def forward(self, context: Tensor, state: Tensor | None = None) -> tuple[Tensor, ...]:
        """w, m and the next state (hidden and cell), going on from `state` or the stored one."""
        hidden, cell = self.state if state is None else state
        gates = self.input_gates(context) + self.hidden_gates(hidden)
        admit, keep, candidate, reveal = gates.chunk(4)
        cell = keep.sigmoid() * cell + admit.sigmoid() * candidate.tanh()
        hidden = reveal.sigmoid() * cell.tanh()
        output = self.head(hidden)
        w, m = output[:CHAINS].softmax(0), self.max_m * output[CHAINS].sigmoid()
        return w, m, torch.stack([hidden, cell])
