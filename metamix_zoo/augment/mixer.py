"""The LSTMs that turn a training context into mixing weights, one for each rule."""

from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from metamix_zoo.augment.chain_facts import FACTS
from metamix_zoo.augment.mixing import CHAINS
from metamix_zoo.files import Document

_UNITS = 5
_LARGEST_TILT = 2.0
_HEAD_DECAY = 0.05
_SHIFT_REACH, _SHIFT_STEP = 64.0, 0.25


class Proposal(NamedTuple):
    """Random weights for some views, and what is known about their chains."""

    w: Tensor  # CHAINS x views
    m: Tensor  # views
    facts: Tensor  # CHAINS x views x len(FACTS)


class Mixer(nn.Module):
    """Reads the gradient dot product, the replay loss and two mean feature vectors."""

    state: Tensor

    def __init__(self, num_features: int, outputs: int) -> None:
        super().__init__()
        self.input_gates = nn.Linear(2 + 2 * num_features, 4 * _UNITS)
        self.hidden_gates = nn.Linear(_UNITS, 4 * _UNITS, bias=False)
        self.head = nn.Linear(_UNITS, outputs)
        self.register_buffer("state", torch.randn(2, _UNITS))

    def forward(
        self, context: Tensor, state: Tensor | None = None, proposal: Proposal | None = None
    ) -> tuple[Tensor, Tensor, Tensor]:
        """w, m and the next state (hidden and cell), going on from `state` or the stored one."""
        raise NotImplementedError

    def update(self, gradients: tuple[Tensor, ...], lr: float) -> None:
        """Take a step, given the consistency loss's gradient for each parameter."""
        raise NotImplementedError

    def _advance(self, context: Tensor, state: Tensor | None) -> tuple[Tensor, Tensor]:
        hidden, cell = self.state if state is None else state
        gates = self.input_gates(context) + self.hidden_gates(hidden)
        admit, keep, candidate, reveal = gates.chunk(4)
        cell = keep.sigmoid() * cell + admit.sigmoid() * candidate.tanh()
        hidden = reveal.sigmoid() * cell.tanh()
        return self.head(hidden), torch.stack([hidden, cell])


class PrintedMixer(Mixer):
    """The paper's: one w and one m for the batch, which descend the consistency loss."""

    max_m: Tensor

    def __init__(self, num_features: int, max_m: float) -> None:
        super().__init__(num_features, CHAINS + 1)
        self.register_buffer("max_m", torch.tensor(max_m))

    def forward(
        self, context: Tensor, state: Tensor | None = None, proposal: Proposal | None = None
    ) -> tuple[Tensor, Tensor, Tensor]:
        output, state = self._advance(context, state)
        return output[:CHAINS].softmax(0), self.max_m * output[CHAINS].sigmoid(), state

    def update(self, gradients: tuple[Tensor, ...], lr: float) -> None:
        for parameter, gradient in zip(self.parameters(), gradients, strict=True):
            parameter.sub_(lr * gradient)


class HardMixer(Mixer):
    """Tilts each view's random w and m towards a high consistency loss, at a fixed mean m."""

    def __init__(self, num_features: int, mean_m: float) -> None:
        super().__init__(num_features, 2 * len(FACTS))
        self.mean_m = mean_m
        nn.init.zeros_(self.head.weight)
        nn.init.zeros_(self.head.bias)

    def preferences(self, context: Tensor, state: Tensor | None = None) -> tuple[Tensor, Tensor]:
        """What each of FACTS adds to the logits of w (first row) and m, and the next state."""
        # At their own length, the feature vectors would saturate the gates.
        features = F.normalize(context[2:].view(2, -1), dim=1).flatten()
        output, state = self._advance(torch.cat([context[:2], features]), state)
        return _LARGEST_TILT * (output.view(2, -1) / _LARGEST_TILT).tanh(), state

    def forward(
        self, context: Tensor, state: Tensor | None = None, proposal: Proposal | None = None
    ) -> tuple[Tensor, Tensor, Tensor]:
        preferences, state = self.preferences(context, state)
        if proposal is None:  # nothing tells the chains apart
            return context.new_full((CHAINS,), 1 / CHAINS), context.new_tensor(self.mean_m), state
        w_tilt, m_tilt = (proposal.facts[..., None, :] * preferences).sum(-1).unbind(-1)
        w = (proposal.w.log() + w_tilt).softmax(0)
        return w, sigmoid_with_mean(proposal.m.logit() + (w * m_tilt).sum(0), self.mean_m), state

    def update(self, gradients: tuple[Tensor, ...], lr: float) -> None:
        # A step of fixed length, since the loss's scale changes with the data and the learner.
        length = torch.stack([gradient.norm() for gradient in gradients]).norm().clamp(min=1e-12)
        for parameter, gradient in zip(self.parameters(), gradients, strict=True):
            parameter.add_(lr * gradient / length)
        # Without decay, a long run would leave every preference stuck at its bound.
        for parameter in self.head.parameters():
            parameter.div_(1 + lr * _HEAD_DECAY)


def new_mixer(num_features: int, settings: Document) -> Mixer:
    """`settings` are a MetaMix recipe's `augmentation`."""
    if settings["rule"] == "printed":
        return PrintedMixer(num_features, settings["max_m"])
    return HardMixer(num_features, settings["mean_m"])


def sigmoid_with_mean(logits: Tensor, mean: float) -> Tensor:
    """sigmoid(logits + shift), for the one shift that gives this mean."""
    logits = logits - logits.mean()
    # A grid comes close in a fixed number of operations; Newton's steps carry the gradient.
    shifts = torch.arange(-_SHIFT_REACH, _SHIFT_REACH, _SHIFT_STEP, device=logits.device)
    too_low = (logits.detach().flatten() + shifts[:, None]).sigmoid().mean(1) < mean
    logits = logits + (too_low.sum() - 0.5) * _SHIFT_STEP - _SHIFT_REACH
    for _ in range(2):
        values = logits.sigmoid()
        logits = logits - (values.mean() - mean) / (values * (1 - values)).mean().clamp(min=1e-4)
    return logits.sigmoid()
