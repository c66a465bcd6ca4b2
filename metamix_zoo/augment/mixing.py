"""What AugMix and MetaMix share: two mixed views, and the consistency loss between them."""

import math

from torch import Tensor

from metamix_zoo.augment.operations import random_chains
from metamix_zoo.randomness import Random

VIEWS = 2
CHAINS = 3


def view_chains(
    images: Tensor, random: Random, allowed: tuple[Tensor, Tensor] | None = None
) -> Tensor:
    """CHAINS x VIEWS x N uint8 images."""
    return random_chains(images, CHAINS * VIEWS, random, allowed).unflatten(0, (CHAINS, VIEWS))


def mix(images: Tensor, chains: Tensor, w: Tensor, m: Tensor) -> Tensor:
    """VIEWS x N views in [0, 1]: m * image + (1 - m) * the sum of w[i] * chains[i].

    `m` and each `w[i]` are scalars, or VIEWS x N.
    """
    shares = ((1 - m) * w / 255)[..., None, None, None]
    views = (m / 255)[..., None, None, None] * images.float().expand_as(chains[0])
    for share, chain in zip(shares, chains, strict=True):
        views.addcmul_(share, chain.float())
    return views


def jensen_shannon(logits: Tensor) -> Tensor:
    """The divergence among V x N predictions, averaged over the N images."""
    log_p = logits.log_softmax(2)
    log_mean = log_p.logsumexp(0) - math.log(len(logits))
    return (log_p.exp() * (log_p - log_mean)).sum(2).mean()
