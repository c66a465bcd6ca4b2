"""What `hardmix` tells its mixer about each chain, and about the image that went into it."""

import torch
from torch import Tensor

from metamix_zoo.augment.operations import COUNT, NAMES, Chains

FACTS = (*NAMES, "change", "roughness", "replayed", "loss")


def image_facts(losses: Tensor, stream_size: int) -> Tensor:
    """The last two of FACTS, from the losses of the stream's images and the replayed ones."""
    replayed = torch.arange(len(losses), device=losses.device) >= stream_size
    return torch.stack([2 * replayed.to(losses.dtype) - 1, _standardised(losses.log1p())], 1)


def chain_facts(images: Tensor, of_images: Tensor, chains: Chains) -> Tensor:
    """CHAINS x VIEWS x N x len(FACTS), each of a spread near 1."""
    used = (chains.operations[..., None] == torch.arange(COUNT, device=images.device)).any(0)
    change = chains.images.to(torch.int16) - images
    fine_change = change.diff(dim=-1).diff(dim=-2)
    sizes = [
        _standardised(each.abs().mean((-3, -2, -1), dtype=of_images.dtype).log1p())
        for each in (change, fine_change)
    ]
    return torch.cat([2.0 * used, torch.stack(sizes, -1), of_images.expand(*used.shape[:3], 2)], -1)


def _standardised(values: Tensor) -> Tensor:
    return (values - values.mean()) / (values.std() + 1e-6)
