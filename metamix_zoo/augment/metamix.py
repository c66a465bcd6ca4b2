"""MetaMix (Wang et al., CVPR 2023): Algorithms 1 to 3, in the paper's symbols."""

from functools import partial
from typing import Literal

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from metamix_zoo.augment.base import (
    Augmentation,
    Batch,
    Outcome,
    score_versions,
    score_with_unlabelled,
)
from metamix_zoo.augment.mixing import CHAINS, jensen_shannon, mix, view_chains
from metamix_zoo.augment.operations import COUNT, Allowed
from metamix_zoo.models.network import Network
from metamix_zoo.randomness import Random
from metamix_zoo.recipe.registry import register_augmentation
from metamix_zoo.recipe.schema import setting

_UNITS = 5
_FEWEST_SEEN, _MOST_SEEN = 5, 7


@register_augmentation("metamix")
class MetaMix(Augmentation):
    class Settings:
        js_weight: float = setting(12.0, ge=0)  # lambda
        mixer_lr: float = setting(2e-6, ge=0)  # beta
        mixer_steps: int = setting(1, ge=1, le=10)  # J
        mixer: Literal["lstm", "stateless", "mlp"] = "lstm"  # the others are the paper's ablation

    fixed_settings = published = ("mixer",)
    logged_names = ("m", *(f"w{chain + 1}" for chain in range(CHAINS)))

    def __init__(self, network: Network, settings: Settings) -> None:
        super().__init__(network, settings)
        self.mixer = self.new_mixer(network.classifier_layer.in_features)

    def new_mixer(self, feature_size: int) -> "Mixer":
        return (MlpMixer if self.settings.mixer == "mlp" else Mixer)(feature_size)

    def forward(self, network: Network, batch: Batch, random: Random) -> Outcome:
        """Algorithm 3, lines 5 to 12. The learner takes the lower-level step, on this penalty."""
        x_b, state = batch.images, self.mixer.state.clone()
        logits, I_t = context(network, batch)
        with torch.no_grad():
            w_t, m_t, next_state = self.mixer(I_t, state)
            if self.settings.mixer == "lstm":
                self.mixer.state.copy_(next_state)
        S_t, U_t = split_operations(random)
        views = mix(x_b, view_chains(x_b, random, S_t).images, w_t, m_t)  # Algorithm 1
        view_logits, unlabelled_logits = score_with_unlabelled(network, batch, views)
        js = jensen_shannon(batch.narrow(torch.cat([logits[None], view_logits])))
        upper_level = partial(self.upper_level, network, batch, I_t, state, U_t, random)
        return Outcome(
            logits,
            unlabelled_logits,
            self.settings.js_weight * js,
            logged=torch.cat([m_t[None], w_t]),
            after_update=upper_level if self.settings.mixer_lr else None,
        )

    def upper_level(
        self,
        network: Network,
        batch: Batch,
        I_t: Tensor,
        state: Tensor,
        U_t: Allowed,
        random: Random,
    ) -> None:
        """Algorithm 2, lines 3 to 8. E's cross-entropy does not depend on phi, so is left out."""
        x_b, phi = batch.images, list(self.mixer.parameters())
        chains = view_chains(x_b, random, U_t).images
        with torch.no_grad():
            logits = score_versions(network, batch, x_b[None] / 255)
        for _ in range(self.settings.mixer_steps):
            w, m, _ = self.mixer(I_t, state)
            view_logits = score_versions(network, batch, mix(x_b, chains, w, m))
            E = self.settings.js_weight * jensen_shannon(torch.cat([logits, view_logits]))
            gradients = torch.autograd.grad(E, phi)
            with torch.no_grad():
                for parameter, gradient in zip(phi, gradients, strict=True):
                    parameter.sub_(self.settings.mixer_lr * gradient)


class Mixer(nn.Module):
    state: Tensor  # h and g

    def __init__(self, feature_size: int, outputs: int = CHAINS + 1) -> None:
        super().__init__()
        self.input_gates = nn.Linear(2 + 2 * feature_size, 4 * _UNITS)
        self.hidden_gates = nn.Linear(_UNITS, 4 * _UNITS, bias=False)
        self.head = nn.Linear(_UNITS, outputs)
        self.register_buffer("state", torch.randn(2, _UNITS))

    def forward(self, I_t: Tensor, state: Tensor | None = None) -> tuple[Tensor, Tensor, Tensor]:
        """Equation 4: w, m and the next state, going on from `state` or the stored one."""
        o, state = self.advance(I_t, self.state if state is None else state)
        return o[:CHAINS].softmax(0), o[CHAINS].sigmoid(), state

    def advance(self, I_t: Tensor, state: Tensor) -> tuple[Tensor, Tensor]:
        """Equation 3. torch's own LSTM cannot be compiled into the step."""
        h, g = state
        admit, keep, candidate, reveal = (self.input_gates(I_t) + self.hidden_gates(h)).chunk(4)
        g = keep.sigmoid() * g + admit.sigmoid() * candidate.tanh()
        h = reveal.sigmoid() * g.tanh()
        return self.head(h), torch.stack([h, g])


class MlpMixer(Mixer):
    """One hidden layer as wide as the LSTM's gates, so about as many parameters."""

    def __init__(self, feature_size: int) -> None:
        super().__init__(feature_size)
        del self.hidden_gates
        self.head = nn.Linear(4 * _UNITS, CHAINS + 1)

    def advance(self, I_t: Tensor, state: Tensor) -> tuple[Tensor, Tensor]:
        return self.head(self.input_gates(I_t).tanh()), state


def context(network: Network, batch: Batch) -> tuple[Tensor, Tensor]:
    """The logits of x_b, and equation 5 from the same forward pass."""
    # With a pass for each group, each gradient goes back through its own images only.
    passes = [network.run_groups(group / 255) for group in batch.images.split([*batch.groups])]
    features, logits = (torch.cat(tensors) for tensors in zip(*passes, strict=True))
    apart = len(passes) == 2 and batch.groups[0] == batch.stream_size
    L_t, L_r = (
        F.cross_entropy(
            batch.part(rows).narrow(passes[side][1] if apart else logits[rows]), batch.labels[rows]
        )
        for side, rows in enumerate(batch.stream_and_replay)
    )
    theta = [parameter for parameter in network.parameters() if parameter.requires_grad]
    g_t, g_r = (
        torch.autograd.grad(loss, theta, retain_graph=True, materialize_grads=True)
        for loss in (L_t, L_r)
    )
    dot = torch.stack([(a * b).sum() for a, b in zip(g_t, g_r, strict=True)]).sum()
    return logits, context_vector(dot, L_r, features, batch)


def context_vector(dot: Tensor, replay_loss: Tensor, features: Tensor, batch: Batch) -> Tensor:
    e_t, e_r = (features[rows].mean(0) for rows in batch.stream_and_replay)
    # The dot product is unbounded; asinh keeps its sign and its order of magnitude.
    return torch.cat([torch.stack([dot.asinh(), replay_loss]), e_r, e_t]).detach()


def split_operations(random: Random) -> tuple[Allowed, Allowed]:
    """The pseudo-seen operations, and the rest."""
    order = random.permutation(COUNT)
    seen = _FEWEST_SEEN + random.integers(_MOST_SEEN - _FEWEST_SEEN + 1)
    return (order, seen), (order.flip(0), COUNT - seen)
