"""`plus`: replay that protects the features, under a head that is fitted to class statistics."""

import copy
from typing import Literal

import torch
from torch import Tensor
from torch.nn import functional as F

from metamix_zoo.augment.operations import random_chains
from metamix_zoo.data.extension import Corrections
from metamix_zoo.data.split import Selection, rank_in_class
from metamix_zoo.learners.base import Augment
from metamix_zoo.learners.class_statistics import ClassStatistics
from metamix_zoo.learners.der import DarkExperienceReplay
from metamix_zoo.models.inference import InferenceNetwork
from metamix_zoo.models.network import Network
from metamix_zoo.randomness import Random
from metamix_zoo.recipe.registry import register_learner
from metamix_zoo.recipe.schema import TrainSettings, setting

_IMAGES_PER_CLASS = 200
_CHUNK = 256
_WARM_UP = 10


@register_learner("plus")
class Plus(DarkExperienceReplay):
    class Settings:
        buffer_size: int = 500
        alpha: float = setting(0.3, ge=0)
        beta: float = setting(1.0, ge=0)
        stored_logits: Literal["clean", "augmented"] = "clean"
        decay: float = setting(0.99, ge=0, le=1)
        head: Literal["cosine", "lda", "trained"] = "cosine"

    fixed_settings = ("head",)
    current: Tensor
    updates: Tensor

    def __init__(self, network: Network, train: TrainSettings, settings: Settings) -> None:
        super().__init__(network, train, settings)
        self.seed = train.seed
        self.average = copy.deepcopy(network).requires_grad_(False)
        self.anchor = copy.deepcopy(self.average)  # the average that `statistics` describes
        self.statistics = ClassStatistics(network.num_classes, network.feature_size)
        self.register_buffer("current", torch.zeros_like(network.seen))
        self.register_buffer("updates", torch.tensor(0))

    @property
    def model(self) -> Network:
        return self.average

    def begin_task(self, classes: list[int]) -> None:
        self.current.fill_(False)[classes] = True
        if len(classes) == 1:  # alone, it would have nothing to be told apart from
            self.current.copy_(self.average.seen)

    def step(self, images: Tensor, labels: Tensor, augment: Augment, random: Random) -> Tensor:
        loss = super().step(images, labels, augment, random)
        self.updates.add_(1)
        share = (_WARM_UP / (self.updates + _WARM_UP)).clamp(min=1 - self.settings.decay)
        for own, working in zip(_averaged(self.average), _averaged(self.network), strict=True):
            own.lerp_(working.detach(), share.to(own.dtype))
        return loss

    def batch_norm_groups(self, batch_size: int) -> tuple[int, ...]:
        # By itself the stream has one task's statistics, which no test image will be given.
        return (2 * batch_size,)

    def candidates(self, batch_size: int) -> Tensor:
        """The stream competes within its own task, so it does not push old classes down."""
        return torch.stack([self.current, self.average.seen]).repeat_interleave(batch_size, 0)

    @torch.no_grad()
    def end_task(self, images: Selection) -> None:
        if self.settings.head == "trained":
            return
        device = self.updates.device
        sample = images[rank_in_class(images.labels) < _IMAGES_PER_CLASS]
        now, then = (InferenceNetwork(n, device, n.precision) for n in (self.average, self.anchor))
        random = Random.from_seed(self.seed, device).fork(self.updates)
        drifted = bool(self.statistics.counts.any())
        clean, augmented, before = [], [], []
        for start in range(0, len(sample), _CHUNK):
            chunk = sample[start : start + _CHUNK].images.to(device)
            clean.append(now.features(chunk))
            augmented.append(now.features(random_chains(chunk, 1, random)[0]))
            before += [then.features(chunk)] if drifted else []
        if drifted:
            stored = self.buffer.filled("images")
            self.statistics.follow_drift(
                torch.cat([*before, then.features(stored)]),
                torch.cat([*clean, now.features(stored)]),
            )
        labels = sample.labels.to(device)
        self.statistics.add(torch.cat(clean + augmented), labels.repeat(2))
        self._fit_head(torch.cat(augmented), labels)
        self.anchor.load_state_dict(self.average.state_dict())

    def _fit_head(self, features: Tensor, labels: Tensor) -> None:
        """Features are not Gaussian, so the head is too sure of itself until it is cooled."""
        weight, bias = self.statistics.head(cosine=self.settings.head == "cosine")
        logits = F.linear(features, weight, bias).masked_fill(~self.average.seen, -torch.inf)
        factors = torch.logspace(-2, 0, 25).tolist()
        factor = min(factors, key=lambda f: F.cross_entropy(f * logits, labels).item())
        self.average.classifier_layer.weight.copy_(factor * weight)
        self.average.classifier_layer.bias.copy_(factor * bias)

    def correct_labels(self, corrections: Corrections) -> None:
        super().correct_labels(corrections)
        # One image cannot be taken out of a mean, but a class that is given whole can start again.
        self.statistics.forget(corrections.restated)

    def rebuild(self, images: Selection, offered: int, random: Random) -> None:
        super().rebuild(images, offered, random)
        self.updates.fill_(offered)  # long past the warm-up of the average
        self.end_task(images)


def _averaged(network: Network) -> list[Tensor]:
    running = [tensor for name, tensor in network.named_buffers() if "running" in name]
    return [*network.parameters(), *running]
