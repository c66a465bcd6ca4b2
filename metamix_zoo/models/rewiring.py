"""Rearrangements of a network that leave its function as it is, for training and for scoring."""

from collections import Counter
from typing import Any

from timm.layers import BatchNormAct2d
from timm.models import ResNet
from torch import Tensor, fx, nn

from metamix_zoo.models.classifier import Classifier


def convolutions_with_norms(network: Classifier) -> list[tuple[Any, Any]]:
    """Each plain convolution whose result goes to a BatchNorm and nowhere else, with that norm."""
    if not has_batch_norm(network):
        return []
    root = _Backbone(network)
    try:
        nodes = _Tracer().trace(root).find_nodes(op="call_module")
    except Exception:  # any code that branches on a tensor; such a network is only slower
        return []
    layers = {node: root.get_submodule(str(node.target)) for node in nodes}
    calls = Counter(layers.values())
    return [
        (layers[node], layers[user])
        for node in nodes
        if type(layers[node]) is nn.Conv2d and len(node.users) == 1
        for user in node.users
        if type(layers.get(user)) in (nn.BatchNorm2d, BatchNormAct2d)
        and layers[user].affine
        and layers[user].track_running_stats
        and calls[layers[node]] == calls[layers[user]] == 1
    ]


def pool_before_activating(network: Any) -> None:
    """In a ResNet's stem ReLU commutes with max-pooling, which leaves it a quarter of the work."""
    if isinstance(network, ResNet) and (type(network.act1), type(network.maxpool)) == (
        nn.ReLU,
        nn.MaxPool2d,
    ):
        network.act1, network.maxpool = network.maxpool, network.act1


class _Backbone(nn.Module):
    def __init__(self, network: Classifier) -> None:
        super().__init__()
        self.network = network

    def forward(self, images: Tensor) -> Tensor:
        return self.network.forward_head(self.network.forward_features(images), pre_logits=True)


class _Tracer(fx.Tracer):
    def is_leaf_module(self, module: nn.Module, name: str) -> bool:
        return isinstance(module, nn.BatchNorm2d) or not has_batch_norm(module)


def has_batch_norm(module: nn.Module) -> bool:
    return any(isinstance(layer, nn.BatchNorm2d) for layer in module.modules())
