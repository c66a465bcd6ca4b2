"""Any timm network, with its preprocessing inside and a mask of the classes that it has met."""

from functools import cache
from typing import Any, Self

import torch
from torch import Tensor, nn

from metamix_zoo.errors import ZooError
from metamix_zoo.models.architecture import Architecture
from metamix_zoo.models.preprocess import Preprocess


class Classifier(nn.Module):
    """Takes N x 3 x H x W floats in [0, 1] and returns Class-IL logits.

    It is mixed into the timm network's own class, so it has timm's modules, names and methods.
    In eval mode, a class that the model has not met yet has a logit of minus infinity.
    """

    preprocess: Preprocess
    seen: Tensor
    num_classes: int
    num_features: int

    @classmethod
    def build(cls, architecture: Architecture, num_classes: int, **options: Any) -> Self:
        """With random weights. `options` are timm's."""
        network = architecture.build(num_classes, **options)
        classes: tuple[type, type] = cls, type(network)
        network.__class__ = _mixed(*classes)
        size, mean, std = architecture.image_size, architecture.mean, architecture.std
        network.preprocess = Preprocess(size, max(architecture.input_size, size), mean, std)
        # First among the children, for the many tools that run those in turn.
        for name in [*network._modules][:-1]:
            network._modules[name] = network._modules.pop(name)
        network.register_buffer("seen", torch.ones(num_classes, dtype=torch.bool))
        scale = size / network.preprocess.input_size
        for stage in getattr(network, "feature_info", ()):  # from the size that users see
            stage["reduction"] = max(round(stage["reduction"] * scale), 1)
        network.classifier_layer.has_known_classes = True
        return network

    @property
    def classifier_layer(self) -> Any:
        network: Any = self
        return network.get_classifier()

    @property
    def has_own_head(self) -> bool:
        """False once a user has put another in its place, whose classes we know nothing about."""
        return getattr(self.classifier_layer, "has_known_classes", False)

    def forward(self, images: Tensor) -> Tensor:
        return self.forward_head(self.forward_features(images))

    def forward_features(self, images: Tensor, *arguments: Any, **options: Any) -> Tensor:
        network: Any = super()
        return network.forward_features(self.preprocess(images), *arguments, **options)

    def forward_intermediates(self, images: Tensor, *arguments: Any, **options: Any) -> Any:
        network: Any = super()
        return network.forward_intermediates(self.preprocess(images), *arguments, **options)

    def forward_head(self, feature_maps: Tensor, pre_logits: bool = False) -> Tensor:
        network: Any = super()
        output = network.forward_head(feature_maps, pre_logits=pre_logits)
        if pre_logits or self.training or not self.has_own_head:
            return output
        return output.masked_fill(self.seen.logical_not(), -torch.inf)

    def reset_classifier(self, num_classes: int, *arguments: Any, **options: Any) -> None:
        """A new, untrained head; with 0, none."""
        if num_classes < 0:
            raise ZooError(f"num_classes must be at least 0, not {num_classes}")
        network: Any = super()
        network.reset_classifier(num_classes, *arguments, **options)
        self.classifier_layer.to(self.preprocess.mean)
        self.seen = self.seen.new_ones(num_classes)

    def _load_from_state_dict(self, state: Any, prefix: str, *arguments: Any) -> None:
        # After `model.fc = ...` the mask is still of the old head's classes, and is not used.
        if not self.has_own_head:
            state[f"{prefix}seen"] = self.seen
        super()._load_from_state_dict(state, prefix, *arguments)

    def __reduce_ex__(self, protocol: Any) -> tuple[Any, ...]:
        # pickle finds a class by its name, and the mixed one is made at run time.
        return _blank, type(self).__bases__, self.__getstate__()


@cache
def _mixed(mixin: type, network: type) -> type:
    return type(network.__name__, (mixin, network), {"__module__": __name__})


def _blank(mixin: type, network: type) -> Any:
    return object.__new__(_mixed(mixin, network))
