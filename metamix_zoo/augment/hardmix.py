"""`hardmix`: MetaMix's LSTM tilts each view's random w and m towards a high consistency loss.

The mean of m is fixed, so unlike the paper's mixer it cannot turn augmentation off.
"""

from functools import partial
from typing import NamedTuple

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
from metamix_zoo.augment.chain_facts import FACTS, chain_facts, image_facts
from metamix_zoo.augment.metamix import MetaMix, Mixer, context_vector, split_operations
from metamix_zoo.augment.mixing import CHAINS, jensen_shannon, mix, random_weights, view_chains
from metamix_zoo.augment.operations import Allowed
from metamix_zoo.models.network import Network
from metamix_zoo.randomness import Random
from metamix_zoo.recipe.registry import register_augmentation
from metamix_zoo.recipe.schema import setting

UPPER_IMAGES = 16  # a few dozen preferences need few images, which makes the upper level cheap
_LARGEST_TILT = 2.0
_HEAD_DECAY = 0.05
_SHIFT_REACH, _SHIFT_STEP = 64.0, 0.25


class Proposal(NamedTuple):
    """AugMix's random weights for each view, and the facts of its chains."""

    w: Tensor
    m: Tensor
    facts: Tensor


@register_augmentation("hardmix")
class HardMix(Augmentation):
    class Settings:
        js_weight: float = setting(12.0, ge=0)
        mixer_lr: float = setting(0.1, ge=0)
        mixer_steps: int = setting(1, ge=1, le=10)
        mean_m: float = setting(0.2, ge=0.01, le=0.99)  # m is the original image's share of a view

    published, logged_names = MetaMix.published, MetaMix.logged_names

    def __init__(self, network: Network, settings: Settings) -> None:
        super().__init__(network, settings)
        self.mixer = HardMixer(network.classifier_layer.in_features, settings.mean_m)

    def forward(self, network: Network, batch: Batch, random: Random) -> Outcome:
        features, logits = network.run_groups(batch.images / 255, batch.groups)
        narrowed = batch.narrow(logits)
        losses = F.cross_entropy(narrowed.detach(), batch.labels, reduction="none")
        context = _context(features.detach(), narrowed.detach(), losses, batch)
        facts, state = image_facts(losses, batch.stream_size), self.mixer.state.clone()
        seen, unseen = split_operations(random)
        chains, proposal = _propose(batch.images, facts, seen, random)
        with torch.no_grad():
            w, m, next_state = self.mixer(context, state, proposal)
            self.mixer.state.copy_(next_state)
        views = mix(batch.images, chains, w, m)
        view_logits, unlabelled_logits = score_with_unlabelled(network, batch, views)
        js = jensen_shannon(torch.cat([narrowed[None], batch.narrow(view_logits)]))
        upper = partial(self.upper_level, network, batch, facts, unseen, random, context, state)
        # w1 is logged for the chain that changed its image most, and so on down.
        change = proposal.facts[..., FACTS.index("change")]
        ranked = w.gather(0, change.argsort(dim=0, descending=True, stable=True))
        return Outcome(
            logits,
            unlabelled_logits,
            self.settings.js_weight * js,
            logged=torch.cat([m.mean()[None], ranked.mean((1, 2))]),
            after_update=upper if self.settings.mixer_lr else None,
        )

    def upper_level(
        self,
        network: Network,
        batch: Batch,
        facts: Tensor,
        unseen: Allowed,
        random: Random,
        context: Tensor,
        state: Tensor,
    ) -> None:
        rows = slice(None, None, max(len(facts) // UPPER_IMAGES, 1))
        batch = batch.part(rows)
        chains, proposal = _propose(batch.images, facts[rows], unseen, random)
        with torch.no_grad():
            logits = score_versions(network, batch, batch.images[None] / 255)
        for _ in range(self.settings.mixer_steps):
            w, m, _ = self.mixer(context, state, proposal)
            view_logits = score_versions(network, batch, mix(batch.images, chains, w, m))
            loss = self.settings.js_weight * jensen_shannon(torch.cat([logits, view_logits]))
            self.mixer.ascend(loss, self.settings.mixer_lr)


class HardMixer(Mixer):
    def __init__(self, feature_size: int, mean_m: float) -> None:
        super().__init__(feature_size, 2 * len(FACTS))
        self.mean_m = mean_m
        nn.init.zeros_(self.head.weight)
        nn.init.zeros_(self.head.bias)

    def preferences(self, context: Tensor, state: Tensor | None = None) -> tuple[Tensor, Tensor]:
        """What each of FACTS adds to the logits of w (first row) and m, and the next state."""
        # At their own length, the feature vectors would saturate the gates.
        features = F.normalize(context[2:].view(2, -1), dim=1).flatten()
        state = self.state if state is None else state
        output, state = self.advance(torch.cat([context[:2], features]), state)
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

    def ascend(self, loss: Tensor, lr: float) -> None:
        gradients = torch.autograd.grad(loss, list(self.parameters()))
        # A step of fixed length, since the loss's scale changes with the data and the learner.
        length = torch.stack([gradient.norm() for gradient in gradients]).norm().clamp(min=1e-12)
        with torch.no_grad():
            for parameter, gradient in zip(self.parameters(), gradients, strict=True):
                parameter.add_(lr * gradient / length)
            # Without decay, a long run would leave every preference stuck at its bound.
            for parameter in self.head.parameters():
                parameter.div_(1 + lr * _HEAD_DECAY)


def _propose(
    images: Tensor, facts: Tensor, allowed: Allowed, random: Random
) -> tuple[Tensor, Proposal]:
    chains = view_chains(images, random, allowed)
    weights = random_weights(len(images), random)
    return chains.images, Proposal(*weights, chain_facts(images, facts, chains))


def _context(features: Tensor, logits: Tensor, losses: Tensor, batch: Batch) -> Tensor:
    """MetaMix's, with the gradients for the head alone, whose dot product has a closed form."""
    stream, replay = batch.stream_and_replay
    truth = batch.labels[:, None] == torch.arange(logits.shape[1], device=logits.device)
    errors = logits.softmax(1) - truth.to(logits.dtype)
    dot = (errors[stream] @ errors[replay].T) * (features[stream] @ features[replay].T + 1)
    return context_vector(dot.mean(), losses[replay].mean(), features, batch)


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
