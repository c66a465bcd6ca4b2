"""The time of the network passes that a recipe's equations need, and of nothing else."""

import torch

from benchmarks.stock import input_side, stock_network
from benchmarks.timing import best_ms
from metamix_zoo.augment.hardmix import UPPER_IMAGES
from metamix_zoo.recipe.schema import Recipe

_BATCHES_A_PASS = 3


def passes(recipe: Recipe) -> dict[str, float]:
    """In batches. `train` is forward and backward; `input` is that without weight gradients."""
    learner, settings = recipe.learner["name"], recipe.augmentation
    needed = {"train": 3.0, "forward": 2.0 * (learner == "clser"), "backward": 0.0, "input": 0.0}
    match settings["name"]:
        case "at":
            needed["input"] += 2 * settings["steps"]
        case "maxup":
            needed["forward"] += 2 * settings["copies"]
        case "augmix":
            needed["train"] += 4
        case "metamix" | "hardmix":
            upper = min(UPPER_IMAGES / recipe.train.batch_size, 2)
            if settings["name"] == "metamix":
                # The context's two gradients each go back through a whole BatchNorm group.
                upper, needed["backward"] = 2, 2 if learner == "der" else 4
            needed["train"] += 4
            needed["forward"] += upper
            needed["input"] += 2 * upper * settings["mixer_steps"]
    replaces_images = settings["name"] in ("at", "deepaugment", "maxup", "ra")
    if replaces_images and recipe.learner.get("stored_logits") == "clean":
        needed["forward"] += 1 if learner == "der" else 2
    return needed


def batch_ms(recipe: Recipe, device: torch.device, precision: torch.dtype) -> dict[str, float]:
    """Each kind of pass, for one batch: timm's network, channels-last, with no optimiser."""
    network = stock_network(recipe).to(device, memory_format=torch.channels_last)
    side = input_side(recipe)
    images = torch.rand(_BATCHES_A_PASS * recipe.train.batch_size, 3, side, side, device=device)
    images = images.contiguous(memory_format=torch.channels_last)

    def forward(x: torch.Tensor) -> torch.Tensor:
        with torch.autocast(device.type, precision, enabled=precision != torch.float32):
            maps = network.forward_features(x)
        # timm's own pooling would send a slower memory layout down the backward pass.
        return torch.nn.functional.avg_pool2d(maps, maps.shape[2:]).float().square().sum()

    weights = list(network.parameters())[:-2]
    attacked = images.clone().requires_grad_()
    work = {
        "forward": torch.no_grad()(lambda: forward(images)),
        "train": lambda: torch.autograd.grad(forward(images), weights),
        "input": lambda: torch.autograd.grad(forward(attacked), attacked),
    }
    calls = 20 if device.type == "cuda" else 1
    times = {kind: best_ms(run, device, 3, calls) / _BATCHES_A_PASS for kind, run in work.items()}
    return times | {"backward": times["train"] - times["forward"]}
