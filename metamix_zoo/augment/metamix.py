"""MetaMix (Wang et al., 2023): Algorithms 1 to 3, with a bound on m."""

from functools import partial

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
from metamix_zoo.augment.mixer import Mixer
from metamix_zoo.augment.mixing import CHAINS, jensen_shannon, mix, view_chains
from metamix_zoo.augment.operations import COUNT
from metamix_zoo.models.resnet import ResNet18
from metamix_zoo.randomness import Random

_FEWEST_SEEN, _MOST_SEEN = 5, 7


class MetaMix(Augmentation):
    logged_names = ("m", *(f"w{chain + 1}" for chain in range(CHAINS)))

    def __init__(
        self, network: ResNet18, js_weight: float, max_m: float, mixer_lr: float, mixer_steps: int
    ) -> None:
        super().__init__(network)
        self.js_weight, self.mixer_lr, self.mixer_steps = js_weight, mixer_lr, mixer_steps
        self.mixer = Mixer(network.num_features, max_m)

    def forward(self, network: ResNet18, batch: Batch, random: Random) -> Outcome:
        clean_logits, context = read_context(network, batch)
        state = self.mixer.state.clone()
        with torch.no_grad():
            w, m, next_state = self.mixer(context, state)
            self.mixer.state.copy_(next_state)
        seen, unseen = split_chains(batch.images, random)
        view_logits, unlabelled_logits = score_with_unlabelled(
            network, batch, mix(batch.images, seen, w, m)
        )
        return Outcome(
            clean_logits,
            unlabelled_logits,
            self.js_weight * jensen_shannon(torch.cat([clean_logits[None], view_logits])),
            logged=torch.cat([m[None], w]),
            after_update=partial(self._train_mixer, network, batch, unseen, context, state),
        )

    def _train_mixer(
        self, network: ResNet18, batch: Batch, chains: Tensor, context: Tensor, state: Tensor
    ) -> None:
        """The upper level. Its cross-entropy term does not depend on the mixer, so is left out."""
        with torch.no_grad():
            clean_logits = score_versions(network, batch, batch.images[None] / 255)
        parameters = list(self.mixer.parameters())
        for _ in range(self.mixer_steps):
            w, m, _ = self.mixer(context, state)
            view_logits = score_versions(network, batch, mix(batch.images, chains, w, m))
            loss = self.js_weight * jensen_shannon(torch.cat([clean_logits, view_logits]))
            gradients = torch.autograd.grad(loss, parameters)
            with torch.no_grad():
                for parameter, gradient in zip(parameters, gradients, strict=True):
                    parameter.sub_(self.mixer_lr * gradient)


def split_chains(images: Tensor, random: Random) -> tuple[Tensor, Tensor]:
    """Chains from the pseudo-seen operations, and chains from the rest."""
    order = random.permutation(COUNT)
    seen = _FEWEST_SEEN + random.integers(_MOST_SEEN - _FEWEST_SEEN + 1)
    return (
        view_chains(images, random, (order, seen)),
        view_chains(images, random, (order.flip(0), COUNT - seen)),
    )


def read_context(network: ResNet18, batch: Batch) -> tuple[Tensor, Tensor]:
    """The clean logits, and the mixer's input (equation 5) from the same forward passes."""
    # A pass for each group, so that each gradient goes back through its own images only.
    passes = [
        network.run_groups(group / 255, (len(group),))
        for group in batch.images.split(list(batch.groups))
    ]
    if len(passes) == 1:
        passes = list(zip(*(tensor.chunk(2) for tensor in passes[0]), strict=True))
    (stream_features, stream_logits), (replay_features, replay_logits) = passes
    stream_labels, replay_labels = batch.labels.chunk(2)
    replay_loss = F.cross_entropy(replay_logits, replay_labels)
    parameters = list(network.parameters())
    stream_gradients, replay_gradients = (
        torch.autograd.grad(loss, parameters, retain_graph=True)
        for loss in (F.cross_entropy(stream_logits, stream_labels), replay_loss)
    )
    products = [(a * b).sum() for a, b in zip(stream_gradients, replay_gradients, strict=True)]
    # The dot product is unbounded; asinh keeps its sign and its order of magnitude.
    scalars = torch.stack([torch.stack(products).sum().asinh(), replay_loss])
    context = torch.cat([scalars, replay_features.mean(0), stream_features.mean(0)])
    return torch.cat([stream_logits, replay_logits]), context.detach()
