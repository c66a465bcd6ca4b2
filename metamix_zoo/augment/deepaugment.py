"""DeepAugment (Hendrycks et al., 2021) as Noise2Net: a new untrained network for every image."""

from functools import partial

import torch
from torch import Tensor
from torch.nn import functional as F

from metamix_zoo.augment.base import Augmentation, Batch
from metamix_zoo.augment.rows import update_rows
from metamix_zoo.models.network import Network
from metamix_zoo.randomness import Random
from metamix_zoo.recipe.registry import register_augmentation
from metamix_zoo.recipe.schema import setting

_BLOCKS = 4
_GROUPS = 4
_GROUP_WIDTH = 16


@register_augmentation("deepaugment")
class DeepAugment(Augmentation):
    class Settings:
        max_strength: float = setting(0.75, ge=0, le=2)

    def transform(self, network: Network, batch: Batch, random: Random) -> Tensor:
        images = batch.images / 255
        chosen = random.permutation(len(images))[: len(images) // 2]
        strength = self.settings.max_strength * (1 + random.uniform()) / 2
        mean, std = network.preprocess.mean, network.preprocess.std
        x = (images[chosen] - mean) / std
        for _ in range(_BLOCKS):
            x = x + strength * noise_block(x, random)
        return images.index_copy(0, chosen, (x * std + mean).to(images.dtype))


def noise_block(x: Tensor, random: Random) -> Tensor:
    """A Res2Net block. Every convolution is followed by a norm, so weights need no scale."""
    first, *others = (_norm(_pointwise(x, _GROUP_WIDTH, random)).relu_() for _ in range(_GROUPS))
    outputs = [_norm(_spatial(first, random)).relu_()]
    for group in others[:-1]:
        outputs.append(_norm(_spatial(group.add_(outputs[-1]), random)).relu_())
    return _norm(_pointwise(torch.cat([*outputs, others[-1]], 1), 3, random))


def _norm(x: Tensor) -> Tensor:
    return F.layer_norm(x, x.shape[2:])


def _pointwise(x: Tensor, outputs: int, random: Random) -> Tensor:
    weights = random.uniform(len(x), outputs, x.shape[1]).to(x.dtype) - 0.5
    return (weights @ x.flatten(2)).unflatten(2, x.shape[2:])


def _spatial(x: Tensor, random: Random) -> Tensor:
    """For each image, a 1 x 1 convolution or, as often, a 3 x 3 one of dilation 1, 2 or 3."""
    weights = random.uniform(len(x), _GROUP_WIDTH, _GROUP_WIDTH, 3, 3).to(x.dtype) - 0.5
    dilations = (random.integers(6, len(x)) - 2).clamp(min=0)
    for dilation in range(4):
        x = update_rows(dilations == dilation, partial(_convolve, dilation=dilation), x, weights)
    return x


def _convolve(x: Tensor, weights: Tensor, dilation: int) -> Tensor:
    if dilation == 0:
        return (weights[..., 1, 1] @ x.flatten(2)).view_as(x)
    side_by_side = x.flatten(0, 1)[None]
    return F.conv2d(
        side_by_side, weights.flatten(0, 1), padding=dilation, dilation=dilation, groups=len(x)
    ).reshape(x.shape)
