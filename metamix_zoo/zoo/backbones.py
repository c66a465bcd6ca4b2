"""The network that a recipe starts from: ResNet-18 from scratch, or a timm model on the Hub."""

import json
from dataclasses import replace
from math import ceil
from pathlib import Path
from typing import Any

import timm
import torch
from timm.layers import to_2tuple
from torch import nn

from metamix_zoo.documents import Backbone, NetworkConfig
from metamix_zoo.errors import ZooError, first_line
from metamix_zoo.models.architecture import Architecture
from metamix_zoo.models.network import Network
from metamix_zoo.recipe.schema import Recipe
from metamix_zoo.zoo.hub import HubId, download, parse_hub_id

# The commits that the zoo's own recipes were measured with.
_REVISIONS = {"timm/resnet18.a1_in1k": "491b427b45c94c7fb0e78b5474cc919aff584bbf"}


def resnet18_of(recipe: Recipe) -> Architecture:
    model = recipe.model
    return Architecture(recipe.data.size, model.input_size, model.stem, model.width)


def describe_network(recipe: Recipe) -> NetworkConfig:
    """A new run's `model_args`, and the repo and commit of its `backbone`, if it has one."""
    if not recipe.model.pretrained:
        return {"model_args": resnet18_of(recipe).to_document()}
    path = _fetch(source := _source(recipe), "config.json")
    try:
        config = json.loads(path.read_bytes())
        name, usual = config["architecture"], config["pretrained_cfg"]
        mean, std, arguments = usual["mean"], usual["std"], config.get("model_args", {})
    except (ValueError, KeyError, TypeError) as error:
        raise ZooError(f"{source} is not a timm model: see huggingface.co/timm for some") from error
    found = replace(resnet18_of(recipe), backbone=name, backbone_args=arguments, mean=mean, std=std)
    found = _sized(found, usual.get("fixed_input_size", False))
    backbone: Backbone = {"repo": source.repo, "revision": path.parent.name}
    return {"model_args": found.to_document(), "backbone": backbone}


def load_backbone(network: Network, recipe: Recipe, config: NetworkConfig) -> None:
    """Put the pretrained weights into all of the network but its head."""
    source = HubId(**pinned) if (pinned := config.get("backbone")) else _source(recipe)
    _fetch(source, "config.json")
    folder, size = _fetch(source, "model.safetensors").parent, network.preprocess.input_size
    arguments = config["model_args"].get("backbone_args", {}) | {"num_classes": network.num_classes}
    image = torch.rand(2, 3, *[network.preprocess.image_size] * 2, generator=torch.Generator())
    try:
        with torch.random.fork_rng(devices=[]), torch.no_grad():
            # timm's loader fits position embeddings to the input size.
            stock: Any = timm.create_model(f"local-dir:{folder}", True, **arguments).eval()
            stock.get_classifier().load_state_dict(network.classifier_layer.state_dict())
            network.load_state_dict(network.state_dict() | stock.state_dict())
            expected, found = stock(network.preprocess(image)), network.eval()(image)
            torch.testing.assert_close(found, expected, atol=1e-2, rtol=1e-2)
            network.train()
    except Exception as error:  # each of a thousand architectures fails in its own way
        raise ZooError(
            f"{source.repo} does not work as a backbone at {size} px ({first_line(error)}); "
            "try its own size as model.input_size, or another backbone"
        ) from error


def _source(recipe: Recipe) -> HubId:
    source = parse_hub_id(recipe.model.pretrained.removeprefix("hf-hub:"))
    if source is None:
        raise ZooError(
            "model.pretrained takes a timm model on the Hub, such as timm/resnet50.a1_in1k or "
            f"ORG/NAME@REVISION, not {recipe.model.pretrained!r}"
        )
    return HubId(source.repo, source.revision or _REVISIONS.get(source.repo))


def _fetch(source: HubId, file: str) -> Path:
    try:
        return download(HubId(source.repo, source.revision or "main"), file)
    except ZooError as error:
        revision = f" --revision {source.revision}" if source.revision else ""
        raise ZooError(
            f"{error}. Without a network, run `hf download {source.repo}{revision}` elsewhere and "
            "copy its Hugging Face cache here"
        ) from error


def _sized(architecture: Architecture, fixed: bool) -> Architecture:
    """A transformer is built for one input size, and would drop what is left of a patch."""
    with torch.device("meta"):
        network = architecture.build(2)
    if not isinstance(network.get_classifier(), nn.Linear):
        raise ZooError(f"{architecture.backbone} does not end in one linear layer; choose another")
    patch = max(to_2tuple(getattr(getattr(network, "patch_embed", None), "patch_size", 1)))
    if patch == 1 and not fixed:
        return architecture
    size = patch * ceil(max(architecture.input_size, architecture.image_size) / patch)
    arguments = architecture.backbone_args | {"img_size": size}
    return replace(architecture, input_size=size, backbone_args=arguments)
