"""Importing this registers the zoo with timm, and lets timm load published folders and repos."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import torch
from timm.models import FeatureListNet, generate_default_cfgs, register_model
from torch import Tensor, nn

from metamix_zoo.errors import ZooError
from metamix_zoo.files import Document
from metamix_zoo.zoo.checkpoint import ARCHITECTURE, WEIGHTS
from metamix_zoo.zoo.hub import HubId
from metamix_zoo.zoo.index import full_name, home_of, read_index
from metamix_zoo.zoo.loading import Source, create_model, read_config
from metamix_zoo.zoo.model import ZooModel

# timm's scripts pass these, and with these values they ask for nothing.
_NEUTRAL = {"in_chans": 3, "global_pool": "avg", "drop_rate": 0, "drop_path_rate": 0}
_STAGES = ("layer1", "layer2", "layer3", "layer4")


class TimmModel(ZooModel):
    """A zoo model with the methods that timm's users expect."""

    def get_classifier(self) -> nn.Module:
        return self.fc

    def reset_classifier(self, num_classes: int) -> None:
        """A new, untrained head, which has no class names or tasks; with 0, no head."""
        if num_classes < 0:
            raise ZooError(f"num_classes must be at least 0, not {num_classes}")
        device, dtype = self.conv1.weight.device, self.conv1.weight.dtype
        head = nn.Linear(self.num_features, num_classes) if num_classes else nn.Identity()
        self.add_module("fc", head.to(device, dtype))
        self.seen = torch.ones(num_classes, dtype=torch.bool, device=device)
        self.num_classes, self.class_names = num_classes, []
        self.config = {**self.config, "num_classes": num_classes, "label_names": [], "tasks": []}

    def forward_head(self, feature_maps: Tensor, pre_logits: bool = False) -> Tensor:
        return super().forward_head(feature_maps, pre_logits or not self.num_classes)

    @property
    def feature_info(self) -> list[Document]:
        """Reductions are from the training size, which is what every image is resized to."""
        stem = self.conv1.stride[0] ** 2  # the stem that strides also pools
        scale = stem * self.preprocess.image_size / self.preprocess.input_size
        return [
            {
                "module": name,
                "num_chs": self.conv1.out_channels * 2**stage,
                "reduction": max(1, round(scale * 2**stage)),
            }
            for stage, name in enumerate(_STAGES)
        ]


def _build(
    source: Source,
    pretrained: bool,
    *,
    num_classes: int | None = None,
    features_only: bool = False,
    pretrained_model_args: Document | None = None,  # timm's copy of config.json's model_args
    **options: Any,
) -> nn.Module:
    model = _restore(create_model(source)) if pretrained else TimmModel(read_config(source))
    stages: Sequence[int] = range(len(_STAGES))
    if features_only:
        stages = options.pop("out_indices", stages)
        if not stages or not all(-len(_STAGES) <= stage < len(_STAGES) for stage in stages):
            raise ZooError(f"out_indices takes stages from 0 to {len(_STAGES) - 1}, not {stages}")
    supported = _NEUTRAL | model.config["model_args"]
    for key, value in options.items():
        if value is not None and value != supported.get(key):
            raise ZooError(f"metamix-zoo models do not support {key}={value!r}")
    if num_classes not in (None, model.num_classes):
        model.reset_classifier(num_classes)
    built: Any = FeatureListNet(model, out_indices=tuple(stages)) if features_only else model
    architecture, _, tag = model.name.partition(".")
    built.pretrained_cfg = built.default_cfg = {
        **_timm_config(model.config["pretrained_cfg"]),
        "architecture": architecture,
        "tag": tag,
        "label_names": model.class_names,
    }
    return built.train(not pretrained)


def _restore(loaded: ZooModel) -> TimmModel:
    with torch.device("meta"):
        model = TimmModel(loaded.config)
    model.load_state_dict(loaded.state_dict(), assign=True)
    model.header, model.folder = loaded.header, loaded.folder
    if loaded.mixer is not None:
        model.attach_mixer(loaded.mixer)
    return model


def _timm_config(stored: Document) -> Document:
    return {key: tuple(v) if isinstance(v, list) else v for key, v in stored.items()}


def _source(name: str, pretrained_cfg: Any) -> Source:
    """timm passes the tag as `pretrained_cfg`, or else the config of a folder or repo."""
    if name != ARCHITECTURE and isinstance(pretrained_cfg, str | None):
        return f"{name}.{pretrained_cfg}" if pretrained_cfg else name
    match pretrained_cfg:
        case {"source": "local-dir", "file": folder}:
            return Path(folder)
        case {"source": "hf-hub", "hf_hub_id": hub_id}:
            return HubId(*hub_id.split("@"))
    raise ZooError("give timm a zoo name, local-dir:FOLDER or hf-hub:ORG/NAME, and no other config")


def _register(name: str) -> None:
    def entry_point(pretrained: bool = False, pretrained_cfg: Any = None, **options: Any) -> Any:
        return _build(_source(name, pretrained_cfg), pretrained, **options)

    entry_point.__name__ = name
    register_model(entry_point)


def _listing(name: str, entry: Document) -> tuple[str, Document]:
    """A model as timm lists it; a star marks the tag that a bare name stands for."""
    home = home_of(name)
    place = {"file": str(home / WEIGHTS)} if isinstance(home, Path) else {"hf_hub_id": str(home)}
    star = "*" if full_name(name.partition(".")[0]) == name else ""
    return name + star, _timm_config(entry["pretrained_cfg"]) | place


# register_model looks this name up in the module.
default_cfgs = generate_default_cfgs(dict(_listing(*item) for item in read_index().items()))

for _name in (ARCHITECTURE, *default_cfgs):
    _register(_name)
