"""The same network rearranged for scoring many images: BatchNorm folded into the convolutions."""

from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional as F
from torch.nn.utils import fuse_conv_bn_weights

from metamix_zoo.models.resnet import Preprocess, ResNet18
from metamix_zoo.models.winograd import WinogradConvolution, pays_off

# Pixels entering the first stage at once: few enough for a CPU's cache, or enough to fill a GPU.
_CPU_PIXELS = 1 << 15
_GPU_PIXELS = 1 << 21


class InferenceNetwork:
    """From uint8 images to the logits of `network` in eval mode. Later changes are not followed."""

    def __init__(
        self, network: ResNet18, device: torch.device, precision: torch.dtype = torch.float32
    ) -> None:
        def fold(convolution: nn.Module, norm: nn.Module) -> _FoldedConvolution:
            return _FoldedConvolution(convolution, norm, device, precision, self.chunk)

        self.precision = precision
        sizes = network.preprocess.image_size, network.preprocess.input_size
        pixels = sizes[1] ** 2 // network.conv1.stride[0] ** 4
        self.chunk = max((_CPU_PIXELS if device.type == "cpu" else _GPU_PIXELS) // pixels, 1)
        self.preprocess = Preprocess(*sizes).to(device)
        self.stem, self.maxpool = fold(network.conv1, network.bn1), network.maxpool
        self.blocks = [
            (
                fold(block.conv1, block.bn1),
                fold(block.conv2, block.bn2),
                fold(*block.downsample) if block.downsample else None,
            )
            for block in network.blocks()
        ]
        self.head = network.fc.weight.detach().to(device, torch.float32, copy=True)
        self.bias = (
            network.fc.bias.detach().masked_fill(~network.seen, -torch.inf).float().to(device)
        )

    @torch.inference_mode()
    def __call__(self, images: Tensor) -> Tensor:
        return F.linear(self.features(images), self.head, self.bias)

    @torch.inference_mode()
    def features(self, images: Tensor) -> Tensor:
        return torch.cat([self._features(chunk) for chunk in images.split(self.chunk)])

    def _features(self, images: Tensor) -> Tensor:
        x = self.maxpool(self.stem(self.preprocess(images / 255).to(self.precision))).relu_()
        for first, second, shortcut in self.blocks:
            x = second(first(x).relu_()).add_(shortcut(x) if shortcut else x).relu_()
        return x.mean((2, 3), dtype=torch.float32)


class _FoldedConvolution:
    def __init__(
        self, convolution: Any, norm: Any, device: torch.device, precision: torch.dtype, batch: int
    ) -> None:
        weight, bias = fuse_conv_bn_weights(
            convolution.weight,
            None,
            norm.running_mean,
            norm.running_var,
            norm.eps,
            norm.weight,
            norm.bias,
        )
        self.weight = weight.detach().to(device, precision, memory_format=torch.channels_last)
        self.bias = bias.detach().to(device, precision)
        self.stride, self.padding, self.batch = convolution.stride, convolution.padding, batch
        self.may_use_winograd = (
            (device.type, precision) == ("cpu", torch.float32)
            and (self.padding, self.stride) == ((1, 1), (1, 1))
            and torch.backends.mkldnn.is_available()
        )
        self.winograd: WinogradConvolution | None = None

    def __call__(self, x: Tensor) -> Tensor:
        # Preparing the kernels costs as much as a few dozen images do.
        if self.may_use_winograd and len(x) == self.batch and pays_off(x.shape[2], x.shape[1]):
            self.winograd = WinogradConvolution(self.weight, self.bias, x.shape[2], self.batch)
            self.may_use_winograd = False
        if self.winograd is not None:
            return self.winograd(x)
        return F.conv2d(x, self.weight, self.bias, self.stride, self.padding)
