"""Damping a convolution's steps along the directions in which its input is large.

Those directions move every image's features, old tasks' too, and they limit the learning rate of a
network without batch statistics. With S = (I + 2 C / mean eigenvalue)^(-1/2) for the second moment
C of the input channels, the optimiser works on V, where the weight is W + V S.
"""

from functools import partial

import torch
from torch import Tensor, nn

from metamix_zoo.models.resnet import ResNet18

_DAMPING = 2.0
_GAIN = 4.0  # of the undamped directions' rate over the other parameters'
_CHUNK = 64


class Whitening(nn.Module):
    def __init__(self, network: ResNet18) -> None:
        super().__init__()
        for name, convolution in _convolutions(network).items():
            self.register_buffer(name, torch.eye(convolution.in_channels))

    def forward(
        self, names: list[str], tensors: list[Tensor], precision: torch.dtype
    ) -> list[Tensor]:
        """Gradients for V from the weights', or the weights' moves from V's: both are times S."""
        return [
            _times(tensor, getattr(self, name), precision) if hasattr(self, name) else tensor
            for name, tensor in zip(names, tensors, strict=True)
        ]

    @torch.no_grad()
    def measure(self, network: ResNet18, images: Tensor) -> None:
        """Take the second moments from these uint8 images."""
        convolutions = _convolutions(network)
        moments = {name: torch.zeros_like(getattr(self, name)) for name in convolutions}

        def gather(moment: Tensor, _: nn.Module, inputs: tuple[Tensor, ...]) -> None:
            channels = inputs[0].permute(0, 2, 3, 1).flatten(0, 2).to(moment.dtype)
            moment.addmm_(channels.T, channels)

        hooks = [
            convolution.register_forward_pre_hook(partial(gather, moments[name]))
            for name, convolution in convolutions.items()
        ]
        for chunk in images.tensor_split(max(len(images) // _CHUNK, 1)):
            network.run_groups(chunk / 255, (len(chunk),), track=False)
        for hook in hooks:
            hook.remove()
        for name, moment in moments.items():
            values, vectors = torch.linalg.eigh(moment.cpu())
            relative = values.clamp(min=0) / values.mean().clamp(min=1e-12)
            factors = _GAIN * (1 + _DAMPING * relative).rsqrt()
            getattr(self, name).copy_((vectors * factors) @ vectors.T)


def _times(kernel: Tensor, matrix: Tensor, precision: torch.dtype) -> Tensor:
    taps = kernel.permute(0, 2, 3, 1)
    if precision != torch.float32:
        taps, matrix = taps.to(precision), matrix.to(precision)
    return (taps @ matrix).to(kernel.dtype).permute(0, 3, 1, 2)


def _convolutions(network: ResNet18) -> dict[str, nn.Conv2d]:
    """All but the stem's, by the optimiser's names for their weights."""
    return {
        f"{name}.weight".replace(".", "_"): module
        for name, module in network.named_modules()
        if isinstance(module, nn.Conv2d) and module is not network.conv1
    }
