"""The same network rearranged for scoring many images."""

import copy

import torch
from torch import Tensor, nn
from torch.nn.utils import fuse_conv_bn_eval

from metamix_zoo.models.resnet import Block, ResNet18


def for_inference(network: ResNet18, device: torch.device) -> nn.Module:
    folded = copy.deepcopy(network).eval().requires_grad_(False)
    folded.to(device)
    return lambda images: folded(images / 255)
