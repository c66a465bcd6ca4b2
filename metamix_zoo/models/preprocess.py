"""Normalising and resizing, inside the model."""

import torch
from torch import Tensor, nn
from torch.nn import functional as F

MEAN = (0.485, 0.456, 0.406)
STD = (0.229, 0.224, 0.225)


class Preprocess(nn.Module):
    """From images in [0, 1] of any size to what the first convolution reads."""

    mean: Tensor
    std: Tensor

    def __init__(self, image_size: int, input_size: int) -> None:
        super().__init__()
        self.image_size = image_size
        self.input_size = input_size
        self.register_buffer("mean", torch.tensor(MEAN).view(3, 1, 1))
        self.register_buffer("std", torch.tensor(STD).view(3, 1, 1))

    def forward(self, images: Tensor) -> Tensor:
        if not images.is_floating_point() or images.dim() != 4 or images.shape[1] != 3:
            raise ValueError(
                "the model takes N x 3 x H x W floats in [0, 1], not "
                f"{images.dtype} of shape {tuple(images.shape)}"
            )
        x = (images - self.mean) / self.std
        # Going through the training size gives the detail that the network learned from.
        for size in (self.image_size, self.input_size):
            if x.shape[2:] != (size, size):
                shrinks = max(x.shape[2:]) > size
                x = F.interpolate(x, (size, size), mode="bilinear", antialias=shrinks)
        return x.contiguous(memory_format=torch.channels_last)
