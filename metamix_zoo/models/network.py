"""The network that learners train: a classifier with BatchNorm statistics by group."""

from contextlib import nullcontext
from math import ceil
from typing import Any, Self

import torch
from timm.layers import BatchNormAct2d
from torch import Tensor, nn

from metamix_zoo.models.architecture import Architecture
from metamix_zoo.models.classifier import Classifier
from metamix_zoo.models.layers import Convolution, GlobalAveragePool, GroupedBatchNorm, Grouping
from metamix_zoo.models.rewiring import convolutions_with_norms, pool_before_activating

_STATISTICS_BATCH = 128
_IN_TRAINING: dict[type, type] = {
    nn.Conv2d: Convolution,
    nn.BatchNorm1d: GroupedBatchNorm,
    nn.BatchNorm2d: GroupedBatchNorm,
    BatchNormAct2d: GroupedBatchNorm,
    nn.AdaptiveAvgPool2d: GlobalAveragePool,
}


class Network(Classifier):
    """Calling it gives the logits of one training pass, over all classes."""

    grouping: Grouping
    precision = torch.float32

    @classmethod
    def for_training(
        cls, architecture: Architecture, num_classes: int, *, freeze_statistics: bool = False
    ) -> Self:
        """With PyTorch's initialisation, not timm's: the published rates were tuned on that."""
        with torch.random.fork_rng(devices=[]):
            network = cls.build(architecture, num_classes)
        pairs = convolutions_with_norms(network) if freeze_statistics else []
        network.grouping = Grouping(freeze_statistics)
        pool_before_activating(network)
        layer: Any
        for layer in network.modules():
            if isinstance(layer, nn.Conv2d | nn.BatchNorm2d | nn.Linear):
                layer.reset_parameters()
            if type(layer) in _IN_TRAINING and getattr(layer, "output_size", 1) in (1, (1, 1)):
                layer.stock, layer.__class__ = type(layer), _IN_TRAINING[type(layer)]
                layer.grouping = network.grouping
        for convolution, norm in pairs:
            vars(convolution)["norm"], norm.absorbed = norm, True  # not as a second submodule
        for parameter in network.parameters():
            if parameter.dim() == 4:
                parameter.data = parameter.data.contiguous(memory_format=torch.channels_last)
        return network

    @property
    def feature_size(self) -> int:
        return self.classifier_layer.in_features

    def forward(self, images: Tensor) -> Tensor:
        return self.run_groups(images)[1]

    def run_groups(
        self, images: Tensor, sizes: tuple[int, ...] = (), *, track: bool = True
    ) -> tuple[Tensor, Tensor]:
        """Features and logits of one training pass in which each group has its own statistics.

        With `track`, the groups move the running statistics one after another.
        """
        self.grouping.sizes, self.grouping.track = sizes, track
        reduced = self.precision != torch.float32
        with torch.autocast(images.device.type, self.precision) if reduced else nullcontext():
            features = self.forward_head(self.forward_features(images), pre_logits=True)
        self.grouping.sizes, self.grouping.track = (), True
        features = features.to(self.preprocess.mean.dtype)
        return features, self.classifier_layer(features)

    @torch.no_grad()
    def measure_statistics(self, images: Tensor) -> None:
        """Replace the running statistics with those of these uint8 images."""
        norms = [module for module in self.modules() if isinstance(module, GroupedBatchNorm)]
        usual, passes = [norm.momentum for norm in norms], ceil(len(images) / _STATISTICS_BATCH)
        for done in range(passes):
            for norm in norms:
                norm.momentum = 1 / (done + 1)
            self(images[done::passes] / 255)  # strided, in case the images are in order of class
        for norm, momentum in zip(norms, usual, strict=True):
            norm.momentum = momentum
