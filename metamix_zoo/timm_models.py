"""Importing this registers the zoo with timm, and lets timm load published folders and repos."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from timm.models import ResNet, generate_default_cfgs, register_model
from timm.models._features import FeatureGetterNet
from torch import nn

from metamix_zoo.errors import ZooError
from metamix_zoo.zoo.checkpoint import ARCHITECTURE, WEIGHTS
from metamix_zoo.zoo.hub import HubId
from metamix_zoo.zoo.index import IndexEntry, full_name, home_of, read_index
from metamix_zoo.zoo.loading import ModelSource, config_of, create_model
from metamix_zoo.zoo.model import timm_config

_ARCHITECTURES = (ARCHITECTURE, "metamix_resnet18")  # in configs of format 4, and of earlier ones


def _build(
    source: ModelSource,
    pretrained: bool,
    *,
    features_only: bool = False,
    pretrained_model_args: object = None,  # timm's copy of config.json's model_args
    **options: Any,
) -> nn.Module:
    stages = options.pop("out_indices", None) if features_only else None
    as_they_are = {"in_chans": 3} | config_of(source)["model_args"]
    options = {k: v for k, v in options.items() if v is not None and v != as_they_are.get(k)}
    model = create_model(source, pretrained=pretrained, **options)
    return (_feature_network(model, stages) if features_only else model).train(not pretrained)


def _feature_network(model: Any, stages: Sequence[int] | int | None) -> nn.Module:
    """Of a ResNet's maps, those of the four stages are counted, and the stem's is not."""
    known = range(isinstance(model, ResNet), len(model.feature_info))
    if not isinstance(stages, Sequence):
        chosen = [*known[-(stages or 4) :]]
    elif stages and all(-len(known) <= stage < len(known) for stage in stages):
        chosen = [known[stage] for stage in stages]
    else:
        raise ZooError(f"out_indices takes stages from 0 to {len(known) - 1}, not {stages}")
    network: Any = FeatureGetterNet(model, out_indices=tuple(chosen))
    network.pretrained_cfg = network.default_cfg = model.pretrained_cfg
    return network


def _source(name: str, pretrained_cfg: Any) -> ModelSource:
    """timm passes the tag as `pretrained_cfg`, or else the config of a folder or repo."""
    if name not in _ARCHITECTURES and isinstance(pretrained_cfg, str | None):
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


def _listing(name: str, entry: IndexEntry) -> tuple[str, dict[str, Any]]:
    """A model as timm lists it; a star marks the tag that a bare name stands for."""
    home = home_of(name)
    place = {"file": str(home / WEIGHTS)} if isinstance(home, Path) else {"hf_hub_id": str(home)}
    star = "*" if full_name(name.partition(".")[0]) == name else ""
    return name + star, timm_config(entry) | place


# register_model looks this name up in the module.
default_cfgs = generate_default_cfgs(dict(_listing(*item) for item in read_index().items()))

for _name in (*_ARCHITECTURES, *default_cfgs):
    _register(_name)
