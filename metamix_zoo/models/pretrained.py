"""A network to start training from: random, or with ImageNet weights."""

import torch
from safetensors.torch import load_file

from metamix_zoo.errors import ZooError
from metamix_zoo.files import Document
from metamix_zoo.models.resnet import ResNet18
from metamix_zoo.recipe.schema import Recipe

_REVISIONS = {"timm/resnet18.a1_in1k": "491b427b45c94c7fb0e78b5474cc919aff584bbf"}


def network_arguments(recipe: Recipe) -> Document:
    model = recipe.model
    return {
        "image_size": recipe.data.size,
        "input_size": model.input_size,
        "stem": model.stem,
        "width": model.width,
    }


def new_network(recipe: Recipe, num_classes: int) -> ResNet18:
    """With PyTorch's default initialisation, on which the published learning rates were tuned."""
    network = ResNet18(num_classes, **network_arguments(recipe))
    network.grouping.frozen = recipe.model.freezes_statistics
    for parameter in network.parameters():
        if parameter.dim() == 4:
            parameter.data = parameter.data.contiguous(memory_format=torch.channels_last)
    return network


def load_backbone(network: ResNet18, repo: str) -> None:
    from huggingface_hub import hf_hub_download

    try:
        path = hf_hub_download(repo, "model.safetensors", revision=_REVISIONS[repo])
    except Exception as error:  # the client passes on its HTTP library's errors, which vary
        raise ZooError(
            f"cannot download the starting weights {repo} ({type(error).__name__}); on a machine "
            f"with a network run `hf download {repo} --revision {_REVISIONS[repo]}` and copy "
            "its Hugging Face cache here"
        ) from error
    backbone = {key: value for key, value in load_file(path).items() if not key.startswith("fc.")}
    network.load_state_dict(network.state_dict() | backbone)
