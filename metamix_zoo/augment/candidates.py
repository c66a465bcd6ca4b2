"""Rules that are compared with `hard`."""

import torch
from torch.nn import functional as F

from metamix_zoo.augment.mixer import HardMixer
from metamix_zoo.augment.mixing import CHAINS, jensen_shannon, mix, random_weights, view_chains
from metamix_zoo.augment.operations import COUNT


class BatchMixer(HardMixer):
    """Seeks hard mixtures with the paper's outputs: one w and one free m for the batch."""

    def forward(self, context, state=None, proposal=None):
        preferences, state = self.preferences(context, state)
        w = preferences[0, :CHAINS].softmax(0)[:, None, None].expand_as(proposal.w)
        return w, (2 * preferences[1, 0]).sigmoid().expand_as(proposal.m), state


class UntoldMixer(HardMixer):
    """Knows the image's facts, and nothing about the chains."""

    def forward(self, context, state=None, proposal=None):
        facts = F.pad(proposal.facts[..., COUNT + 2 :], (COUNT + 2, 0))
        return super().forward(context, state, proposal._replace(facts=facts))


def through_the_step(metamix, network, batch, facts, unseen, random, context, state):
    """Lower the loss on AugMix views of the unseen operations after one SGD step on the mixer's."""
    from metamix_zoo.augment.base import score_versions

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
