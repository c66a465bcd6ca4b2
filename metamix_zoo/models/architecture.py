"""Which timm network a model is, and building it."""

from dataclasses import asdict, dataclass, field
from typing import Any

from torch import nn

from metamix_zoo.errors import ZooError
from metamix_zoo.files import Document
from metamix_zoo.models.preprocess import MEAN, STD


@dataclass(frozen=True)
class Architecture:
    """A checkpoint's `model_args`. Without a `backbone`, it is ResNet-18 in this stem and width."""

    image_size: int = 32
    input_size: int = 0  # what the backbone reads, if that is larger
    stem: str = "small"
    width: int = 64
    backbone: str = ""
    backbone_args: Document = field(default_factory=dict)
    mean: list[float] = field(default_factory=lambda: [*MEAN])
    std: list[float] = field(default_factory=lambda: [*STD])

    def to_document(self) -> Document:
        return asdict(self)

    def build(self, num_classes: int, **options: Any) -> Any:
        """timm's network with random weights. `options` are timm's, such as `drop_path_rate`."""
        import timm

        name = self.backbone or "resnet18"
        # Only timm's own registry is asked, so a checkpoint cannot name code or files to load.
        create = timm.models.model_entrypoint(name) if timm.is_model(name) else None
        if create is None or not create.__module__.startswith("timm."):
            raise ZooError(f"timm {timm.__version__} has no architecture {name!r}; upgrade timm")
        arguments = self.backbone_args | {"num_classes": num_classes} | options
        if not self.backbone:
            arguments["channels"] = [self.width * 2**stage for stage in range(4)]
        try:
            network = create(pretrained=False, **arguments)
        except (TypeError, AssertionError) as error:
            raise ZooError(f"timm cannot build {name} with {arguments}: {error}") from error
        if not self.backbone:
            _fit_stem(network, self.width, small=self.stem == "small")
        return network


def _fit_stem(resnet: Any, width: int, *, small: bool) -> None:
    """timm's stem always has 64 channels, and quarters the image: too much at 32 px."""
    kernel, stride = (3, 1) if small else (7, 2)
    resnet.conv1 = nn.Conv2d(3, width, kernel, stride, kernel // 2, bias=False)
    resnet.bn1 = nn.BatchNorm2d(width)
    resnet.layer1[0].conv1 = nn.Conv2d(width, width, 3, padding=1, bias=False)
    resnet.layer1[0].downsample = None
    resnet.feature_info[0]["num_chs"] = width
    if small:
        resnet.maxpool = nn.Identity()
        for stage in resnet.feature_info:
            stage["reduction"] = max(stage["reduction"] // 4, 1)
