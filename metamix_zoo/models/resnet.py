"""ResNet-18 with timm's parameter names, and its preprocessing inside."""

from contextlib import nullcontext
from math import ceil

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from metamix_zoo.models.batch_norm import GroupedBatchNorm, Grouping
from metamix_zoo.models.convolution import Convolution
from metamix_zoo.models.preprocess import Preprocess

_STATISTICS_BATCH = 128


class Block(nn.Module):
    def __init__(self, inputs: int, outputs: int, stride: int, grouping: Grouping) -> None:
        super().__init__()
        self.grouping = grouping
        self.conv1 = Convolution(inputs, outputs, 3, stride)
        self.bn1 = GroupedBatchNorm(outputs, grouping)
        self.conv2 = Convolution(outputs, outputs, 3)
        self.bn2 = GroupedBatchNorm(outputs, grouping)
        self.downsample = nn.Sequential()
        if stride > 1:
            self.downsample.append(Convolution(inputs, outputs, 1, stride))
            self.downsample.append(GroupedBatchNorm(outputs, grouping))

    def forward(self, x: Tensor) -> Tensor:
        branch = self.grouping.activate(self.conv1, self.bn1, x)
        return self.grouping.activate(self.conv2, self.bn2, branch, self.downsample(x))


class ResNet18(nn.Module):
    """Takes N x 3 x H x W floats in [0, 1] and returns Class-IL logits.

    In eval mode, a class that the model has not met yet has a logit of minus infinity.
    """

    seen: Tensor

    def __init__(
        self,
        num_classes: int,
        *,
        image_size: int = 32,
        input_size: int = 0,
        stem: str = "small",
        width: int = 64,
    ) -> None:
        super().__init__()
        self.num_classes = num_classes
        self.num_features = 8 * width
        self.precision = torch.float32
        self.grouping = Grouping()
        small = stem == "small"
        self.preprocess = Preprocess(image_size, max(input_size, image_size))
        self.conv1 = Convolution(3, width, 3) if small else Convolution(3, width, 7, 2)
        self.bn1 = GroupedBatchNorm(width, self.grouping)
        self.maxpool = nn.Identity() if small else nn.MaxPool2d(3, 2, 1)
        self.act1 = nn.ReLU(inplace=True)
        self.layer1 = self._stage(width, width, 1)
        self.layer2 = self._stage(width, 2 * width, 2)
        self.layer3 = self._stage(2 * width, 4 * width, 2)
        self.layer4 = self._stage(4 * width, 8 * width, 2)
        self.fc = nn.Linear(self.num_features, num_classes)
        self.register_buffer("seen", torch.ones(num_classes, dtype=torch.bool))

    def _stage(self, inputs: int, outputs: int, stride: int) -> nn.Sequential:
        return nn.Sequential(
            Block(inputs, outputs, stride, self.grouping), Block(outputs, outputs, 1, self.grouping)
        )

    def blocks(self) -> list[Block]:
        return [module for module in self.modules() if isinstance(module, Block)]

    def forward_features(self, images: Tensor) -> Tensor:
        x = self.preprocess(images)
        if self.grouping.fuses(x):
            x = self.maxpool(self.grouping.activate(self.conv1, self.bn1, x))
        else:  # ReLU commutes with max-pooling, and has a quarter of the values to do after it.
            x = self.act1(self.maxpool(self.grouping.normalise(self.conv1, self.bn1, x)))
        return self.layer4(self.layer3(self.layer2(self.layer1(x))))

    def forward_head(self, feature_maps: Tensor, pre_logits: bool = False) -> Tensor:
        # Unlike mean(), this pooling keeps the gradient channels-last all the way back.
        features = F.avg_pool2d(feature_maps, tuple(feature_maps.shape[2:]))
        features = features.flatten(1).to(self.conv1.weight.dtype)
        if pre_logits:
            return features
        logits = self.fc(features)
        return logits if self.training else logits.masked_fill(~self.seen, -torch.inf)

    def forward(self, images: Tensor) -> Tensor:
        return self.forward_head(self.forward_features(images))

    def run_groups(
        self, images: Tensor, sizes: tuple[int, ...], *, track: bool = True
    ) -> tuple[Tensor, Tensor]:
        """Features and logits of one training pass in which each group has its own statistics.

        With `track`, the groups move the running statistics one after another.
        """
        self.grouping.sizes, self.grouping.track = sizes, track
        reduced = self.precision != torch.float32
        with torch.autocast(images.device.type, self.precision) if reduced else nullcontext():
            feature_maps = self.forward_features(images)
        self.grouping.sizes, self.grouping.track = (), True
        features = self.forward_head(feature_maps, pre_logits=True)
        return features, self.fc(features)

    @torch.no_grad()
    def measure_statistics(self, images: Tensor) -> None:
        """Replace the running statistics with those of these uint8 images."""
        norms = [module for module in self.modules() if isinstance(module, GroupedBatchNorm)]
        usual, passes = norms[0].momentum, ceil(len(images) / _STATISTICS_BATCH)
        for done in range(passes):
            for norm in norms:
                norm.momentum = 1 / (done + 1)
            batch = images[done::passes]  # strided, in case the images are in order of class
            self.run_groups(batch / 255, (len(batch),))
        for norm in norms:
            norm.momentum = usual
