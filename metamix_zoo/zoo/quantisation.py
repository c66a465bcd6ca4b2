"""The precision in which weights are stored: 16 bits, or 8 with a scale for each channel."""

import torch
from torch import Tensor

from metamix_zoo.models.classifier import Classifier

_SCALE = ".scale_of_int8"


def stored_weights(network: Classifier, bits: int = 16) -> dict[str, Tensor]:
    """Only the backbone's kernels and matrices are reduced. The rest is small, and variances
    could overflow. Storing weights that were restored gives the same tensors again."""
    head = {id(parameter) for parameter in network.classifier_layer.parameters()}
    large = {n for n, p in network.named_parameters() if p.dim() in (2, 4) and id(p) not in head}
    stored = {}
    for name, tensor in network.state_dict().items():
        tensor = tensor.cpu().contiguous()
        if name not in large:
            stored[name] = tensor
        elif bits == 16:
            stored[name] = tensor.half()
        else:
            peak = tensor.float().abs().amax(tuple(range(1, tensor.dim())), keepdim=True)
            # With so few digits, 127 times the scale is exact, and so is the way back.
            scale = (peak / 127).clamp(min=2.0**-100).bfloat16()
            stored[name] = (tensor / scale.float()).round().clamp(-127, 127).to(torch.int8)
            stored[name + _SCALE] = scale
    return stored


def restored_weights(stored: dict[str, Tensor]) -> dict[str, Tensor]:
    """In float32, with kernels channels-last."""
    restored = {}
    for name, tensor in stored.items():
        if name.endswith(_SCALE):
            continue
        reduced = tensor.dtype in (torch.float16, torch.int8)
        layout = torch.channels_last if tensor.dim() == 4 else torch.contiguous_format
        dtype = torch.float32 if reduced else tensor.dtype
        restored[name] = tensor.to(dtype, memory_format=layout, copy=True)
        if name + _SCALE in stored:
            restored[name] *= stored[name + _SCALE]
    return restored
