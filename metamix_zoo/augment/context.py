"""The clean logits, and the mixer's input (the paper's equation 5) from the same forward pass."""

import torch
from torch import Tensor
from torch.nn import functional as F

from metamix_zoo.augment.base import Batch
from metamix_zoo.models.resnet import ResNet18


def whole_context(network: ResNet18, batch: Batch) -> tuple[Tensor, Tensor]:
    """With the dot product of the gradients for all weights, which takes two backward passes."""
    # A pass for each group, so that each gradient goes back through its own images only.
    passes = [
        network.run_groups(group / 255, (len(group),))
        for group in batch.images.split(list(batch.groups))
    ]
    features, logits = (torch.cat(tensors) for tensors in zip(*passes, strict=True))
    half = len(logits) // 2
    halves = [
        batch.part(rows).narrow(logits[rows] if len(passes) == 1 else passes[side][1])
        for side, rows in enumerate((slice(half), slice(half, None)))
    ]
    parameters = list(network.parameters())
    stream, replay = (
        torch.autograd.grad(F.cross_entropy(each, labels), parameters, retain_graph=True)
        for each, labels in zip(halves, batch.labels.chunk(2), strict=True)
    )
    dot = torch.stack([(a * b).sum() for a, b in zip(stream, replay, strict=True)]).sum()
    return logits, _context(dot, features, torch.cat(halves), batch.labels)


def head_context(network: ResNet18, batch: Batch) -> tuple[Tensor, Tensor]:
    """With the dot product of the gradients for the head alone, which has a closed form."""
    features, logits = network.run_groups(batch.images / 255, batch.groups)
    truth = batch.labels[:, None] == torch.arange(logits.shape[1], device=logits.device)
    narrowed = batch.narrow(logits.detach())
    stream_errors, replay_errors = (narrowed.softmax(1) - truth.to(logits.dtype)).chunk(2)
    stream, replay = features.detach().chunk(2)
    dot = ((stream_errors @ replay_errors.T) * (stream @ replay.T + 1)).mean()
    return logits, _context(dot, features, narrowed, batch.labels)


def _context(dot: Tensor, features: Tensor, logits: Tensor, labels: Tensor) -> Tensor:
    stream, replay = features.detach().chunk(2)
    replay_loss = F.cross_entropy(logits.detach().chunk(2)[1], labels.chunk(2)[1])
    # The dot product is unbounded; asinh keeps its sign and its order of magnitude.
    return torch.cat([torch.stack([dot.asinh(), replay_loss]), replay.mean(0), stream.mean(0)])
