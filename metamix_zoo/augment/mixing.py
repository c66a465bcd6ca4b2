"""What AugMix and MetaMix share: two mixed views, and the consistency loss between them."""

import math

from torch import Tensor

from metamix_zoo.augment.operations import Allowed, Chains, chains_of
from metamix_zoo.randomness import Random

VIEWS = 2
CHAINS = 3


def view_chains(images: Tensor, random: Random, allowed: Allowed | None = None) -> Chains:
    return chains_of(images, (CHAINS, VIEWS), random, allowed)


def random_weights(count: int, random: Random) -> tuple[Tensor, Tensor]:
    """AugMix's w from Dirichlet(1) and m from Beta(1, 1), for VIEWS x `count` views."""
    draws = random.uniform(CHAINS + 1, VIEWS, count)
    exponentials = -draws[1:].log()
    return exponentials / exponentials.sum(0), draws[0]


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
