"""MetaMix (Wang et al., 2023): Algorithms 1 to 3, with the printed mixer or a hard-seeking one."""

from functools import partial
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional as F

from metamix_zoo.augment.base import (
    Augmentation,
    Batch,
    Outcome,
    score_versions,
    score_with_unlabelled,
)
from metamix_zoo.augment.chain_facts import FACTS, chain_facts, image_facts
from metamix_zoo.augment.context import head_context, whole_context
from metamix_zoo.augment.mixer import Proposal, new_mixer
from metamix_zoo.augment.mixing import CHAINS, jensen_shannon, mix, random_weights, view_chains
from metamix_zoo.augment.operations import COUNT, Allowed
from metamix_zoo.models.resnet import ResNet18
from metamix_zoo.randomness import Random

_FEWEST_SEEN, _MOST_SEEN = 5, 7
UPPER_IMAGES = 16


class MetaMix(Augmentation):
    logged_names = ("m", *(f"w{chain + 1}" for chain in range(CHAINS)))

    def __init__(
        self, network: ResNet18, js_weight: float, mixer_lr: float, mixer_steps: int, **rule: Any
    ) -> None:
        super().__init__(network)
        self.js_weight, self.mixer_lr, self.mixer_steps = js_weight, mixer_lr, mixer_steps
        self.mixer = new_mixer(network.num_features, rule)
        self.printed = rule["rule"] == "printed"

    def forward(self, network: ResNet18, batch: Batch, random: Random) -> Outcome:
        clean_logits, context = (whole_context if self.printed else head_context)(network, batch)
        narrowed = batch.narrow(clean_logits)
        facts = image_facts(F.cross_entropy(narrowed.detach(), batch.labels, reduction="none"))
        seen, unseen = split_operations(random)
        chains, proposal = self._draw(batch.images, facts, seen, random)
        state = self.mixer.state.clone()
        with torch.no_grad():
            w, m, next_state = self.mixer(context, state, proposal)
            self.mixer.state.copy_(next_state)
        view_logits, unlabelled_logits = score_with_unlabelled(
            network, batch, mix(batch.images, chains, w, m)
        )
        upper = partial(self._train_mixer, network, batch, facts, unseen, random, context, state)
        return Outcome(
            clean_logits,
            unlabelled_logits,
            self.js_weight * jensen_shannon(torch.cat([narrowed[None], batch.narrow(view_logits)])),
            logged=torch.cat([m.mean()[None], w if proposal is None else _by_change(w, proposal)]),
            after_update=upper if self.mixer_lr else None,
        )

    def _draw(
        self, images: Tensor, facts: Tensor, allowed: Allowed, random: Random
    ) -> tuple[Tensor, Proposal | None]:
        chains = view_chains(images, random, allowed)
        if self.printed:
            return chains.images, None
        weights = random_weights(len(images), random)
        return chains.images, Proposal(*weights, chain_facts(images, facts, chains))

    def _train_mixer(
        self,
        network: ResNet18,
        batch: Batch,
        facts: Tensor,
        unseen: Allowed,
        random: Random,
        context: Tensor,
        state: Tensor,
    ) -> None:
        """The upper level. Its cross-entropy term does not depend on the mixer, so is left out."""
        if not self.printed:
            # A few dozen preferences need few images, which makes this level cheap.
            rows = slice(None, None, max(len(facts) // UPPER_IMAGES, 1))
            batch, facts = batch.part(rows), facts[rows]
        chains, proposal = self._draw(batch.images, facts, unseen, random)
        with torch.no_grad():
            clean_logits = score_versions(network, batch, batch.images[None] / 255)
        for _ in range(self.mixer_steps):
            w, m, _ = self.mixer(context, state, proposal)
            view_logits = score_versions(network, batch, mix(batch.images, chains, w, m))
            loss = self.js_weight * jensen_shannon(torch.cat([clean_logits, view_logits]))
            gradients = torch.autograd.grad(loss, list(self.mixer.parameters()))
            with torch.no_grad():
                self.mixer.update(gradients, self.mixer_lr)


def split_operations(random: Random) -> tuple[Allowed, Allowed]:
    """The pseudo-seen operations, and the rest."""
    order = random.permutation(COUNT)
    seen = _FEWEST_SEEN + random.integers(_MOST_SEEN - _FEWEST_SEEN + 1)
    return (order, seen), (order.flip(0), COUNT - seen)


def _by_change(w: Tensor, proposal: Proposal) -> Tensor:
    """The mean weight of the chain that changed its image most, and so on down."""
    order = proposal.facts[..., FACTS.index("change")].argsort(dim=0, descending=True, stable=True)
    return w.gather(0, order).mean((1, 2))
