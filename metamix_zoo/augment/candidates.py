"""Rules that are compared with `hard`."""

from typing import Any

import torch
from torch import Tensor
from torch.nn import functional as F

from metamix_zoo.augment.base import Batch, score_versions
from metamix_zoo.augment.mixer import HardMixer
from metamix_zoo.augment.mixing import jensen_shannon, mix, random_weights, view_chains
from metamix_zoo.augment.operations import COUNT, Allowed
from metamix_zoo.models.resnet import ResNet18
from metamix_zoo.randomness import Random


class UntoldMixer(HardMixer):
    """Knows the image's facts, and nothing about the chains."""

    def forward(self, context: Tensor, state: Any = None, proposal: Any = None) -> Any:
        facts = F.pad(proposal.facts[..., COUNT + 2 :], (COUNT + 2, 0))
        return super().forward(context, state, proposal._replace(facts=facts))


def through_the_step(
    metamix: Any,
    network: ResNet18,
    batch: Batch,
    facts: Tensor,
    unseen: Allowed,
    random: Random,
    context: Tensor,
    state: Tensor,
) -> None:
    """Lower the loss on AugMix views of the unseen operations after one SGD step on the mixer's."""
    images, weights = batch.images, list(network.parameters())
    held_out = mix(
        images, view_chains(images, random, unseen).images, *random_weights(len(images), random)
    )
    logits = score_versions(network, batch, torch.cat([images[None] / 255, held_out]))
    upper = F.cross_entropy(logits[0], batch.labels) + metamix.js_weight * jensen_shannon(logits)
    slopes = torch.autograd.grad(upper, weights)
    chains, proposal = metamix._draw(images, facts, (unseen[0].flip(0), COUNT - unseen[1]), random)
    w, m, _ = metamix.mixer(context, state, proposal)
    logits = score_versions(
        network, batch, torch.cat([images[None] / 255, mix(images, chains, w, m)])
    )
    steps = torch.autograd.grad(jensen_shannon(logits), weights, create_graph=True)
    gradients = torch.autograd.grad(steps, list(metamix.mixer.parameters()), slopes)
    with torch.no_grad():
        metamix.mixer.update(gradients, metamix.mixer_lr)
