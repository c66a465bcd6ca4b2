"""Damping a convolution's steps along the directions in which its input is large.

Those directions move every image's features, old tasks' too, and they limit the learning rate of a
network without batch statistics. With S = (I + 2 C / mean eigenvalue)^(-1/2) for the second moment
C of the input channels, the optimiser works on V, where the weight is W + V S.
"""

from functools import partial

import torch
from torch import Tensor, nn

from metamix_zoo.models.network import Network

_DAMPING = 2.0
_GAIN = 4.0  # of the undamped directions' rate over the other parameters'
_CHUNK = 64


class Whitening(nn.Module):
    def __init__(self, network: Network) -> None:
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
    def measure(self, network: Network, images: Tensor) -> None:
        """Take the second moments from these uint8 images."""
        if not (convolutions := _convolutions(network)):
            return
        moments = {name: torch.zeros_like(getattr(self, name)) for name in convolutions}

        def gather(moment: Tensor, _: nn.Module, inputs: tuple[Tensor, ...]) -> None:
            channels = inputs[0].permute(0, 2, 3, 1).flatten(0, 2).to(moment.dtype)
            moment.addmm_(channels.T, channels)

        hooks = [
            convolution.register_forward_pre_hook(partial(gather, moments[name]))
            for name, convolution in convolutions.items()
        ]
        for chunk in images.tensor_split(max(len(images) // _CHUNK, 1)):
            network.run_groups(chunk / 255, track=False)
        for hook in hooks:
            hook.remove()
        for name, moment in moments.items():
            # In float32, eigh fails to converge where many channels are dead.
            values, vectors = torch.linalg.eigh(moment.cpu().double())
            relative = values.clamp(min=0) / values.mean().clamp(min=1e-12)
            factors = _GAIN * (1 + _DAMPING * relative).rsqrt()
            getattr(self, name).copy_((vectors * factors) @ vectors.T)


def _times(kernel: Tensor, matrix: Tensor, precision: torch.dtype) -> Tensor:
    taps = kernel.permute(0, 2, 3, 1)
    if precision != torch.float32:
        taps, matrix = taps.to(precision), matrix.to(precision)
    return (taps @ matrix).to(kernel.dtype).permute(0, 3, 1, 2)


def _convolutions(network: Network) -> dict[str, nn.Conv2d]:
    """All that mix their channels but the stem's, by the optimiser's names for their weights."""
    found = [(name, m) for name, m in network.named_modules() if isinstance(m, nn.Conv2d)]
    return {f"{name}.weight".replace(".", "_"): m for name, m in found[1:] if m.groups == 1}
