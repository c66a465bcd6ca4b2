"""A copy of a network, rearranged for scoring many images."""

import copy
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional as F
from torch.nn.utils import fuse_conv_bn_weights

from metamix_zoo.models.classifier import Classifier
from metamix_zoo.models.rewiring import convolutions_with_norms, pool_before_activating
from metamix_zoo.models.winograd import WinogradConvolution, pays_off

# Pixels entering the first stage at once: few enough for a CPU's cache, or enough to fill a GPU.
_CPU_PIXELS = 1 << 15
_GPU_PIXELS = 1 << 21


class InferenceNetwork:
    """From uint8 images to the logits of `network` in eval mode. Later changes are not followed."""

    def __init__(
        self, network: Classifier, device: torch.device, precision: torch.dtype = torch.float32
    ) -> None:
        self.network = network = copy.deepcopy(network).eval().requires_grad_(False)
        for layer in network.modules():
            layer.__class__ = vars(layer).get("stock", type(layer))
        network.to(device, torch.float32)
        network.preprocess.checks_range = False
        self.head, self.unmet = copy.deepcopy(network.classifier_layer), ~network.seen
        stem = next((m for m in network.modules() if isinstance(m, nn.Conv2d)), None)
        reduction = 1 if stem is not None and stem.stride == (1, 1) else 4
        pixels = (network.preprocess.input_size // reduction) ** 2
        self.chunk = max((_CPU_PIXELS if device.type == "cpu" else _GPU_PIXELS) // pixels, 1)
        for convolution, norm in convolutions_with_norms(network):
            _fold(convolution, norm)
            if (device.type, precision) == ("cpu", torch.float32) and _suits_winograd(convolution):
                convolution.__class__, convolution.batch = _SmallMapConvolution, self.chunk
        pool_before_activating(network)
        # Half precision would round the mean and the deviation, so only the result is cast.
        preprocess = copy.deepcopy(network.preprocess)
        preprocess.register_forward_hook(lambda _, __, x: x.to(precision))
        network.to(precision).preprocess = preprocess

    @torch.inference_mode()
    def __call__(self, images: Tensor) -> Tensor:
        logits = self.head(self.features(images))
        return logits.masked_fill(self.unmet, -torch.inf) if self.network.has_own_head else logits

    @torch.inference_mode()
    def features(self, images: Tensor) -> Tensor:
        network = self.network
        maps = (network.forward_features(chunk / 255) for chunk in images.split(self.chunk))
        return torch.cat([network.forward_head(each, pre_logits=True).float() for each in maps])


def _fold(convolution: Any, norm: Any) -> None:
    statistics = norm.running_mean, norm.running_var, norm.eps
    convolution.weight, convolution.bias = fuse_conv_bn_weights(
        convolution.weight, convolution.bias, *statistics, norm.weight, norm.bias
    )
    convolution.to(memory_format=torch.channels_last)
    norm.__class__ = _FoldedNorm


class _FoldedNorm(nn.Module):
    def forward(self, x: Tensor) -> Tensor:
        activation = self._modules.get("act")  # timm's BatchNormAct2d has one
        return x if activation is None else activation(x)


def _suits_winograd(layer: nn.Conv2d) -> bool:
    geometry = layer.kernel_size, layer.stride, layer.padding, layer.dilation
    plain = (layer.groups, layer.padding_mode) == (1, "zeros")
    return plain and geometry == ((3, 3), (1, 1), (1, 1), (1, 1))


class _SmallMapConvolution(nn.Conv2d):
    batch: int
    bias: Any
    winograd: WinogradConvolution | None = None

    def forward(self, x: Tensor) -> Tensor:
        # Its kernels are packed for one batch size, at the cost of a few dozen images.
        if len(x) != self.batch or not pays_off(x.shape[2], x.shape[1]):
            return F.conv2d(x, self.weight, self.bias, padding=1)
        if self.winograd is None:
            self.winograd = WinogradConvolution(self.weight, self.bias, x.shape[2], self.batch)
        return self.winograd(x)
