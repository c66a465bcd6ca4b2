"""Whitened steps against torch's optimisers on a reparametrised network of stock layers."""

import copy
from dataclasses import replace

import numpy as np
import pytest
import torch
from torch import nn

from metamix_zoo import load_recipe
from metamix_zoo.data.split import everything
from metamix_zoo.data.synthetic import synthetic_dataset
from metamix_zoo.randomness import Random
from metamix_zoo.training.step import new_step

TRAIN = everything(synthetic_dataset().train)


def new_learner(**overrides):
    settings = {"model.width": 2, "train.whiten": True, "train.weight_decay": 0} | overrides
    settings |= {"model.keep_pretrained_statistics": True}
    recipe = load_recipe("none_der_synthetic", settings)
    recipe = replace(recipe, model=replace(recipe.model, pretrained="as/if"))
    return new_step(recipe, 6).learner.double()


def matrices(network, images):
    """S = 4 (I + 2 C / mean eigenvalue)^(-1/2) for each convolution after the stem."""
    network, found = copy.deepcopy(network).eval(), {}
    for name, module in network.named_modules():
        if isinstance(module, nn.Conv2d) and name != "conv1":
            module.register_forward_pre_hook(lambda _, x, name=name: found.update({name: x[0]}))
    with torch.no_grad():
        network(images / 255)
    for name, x in found.items():
        moment = np.einsum("nahw,nbhw->ab", x.numpy(), x.numpy())
        u, values, _ = np.linalg.svd(
            np.eye(len(moment)) + 2 * len(moment) * moment / moment.trace()
        )
        yield f"{name}.weight", torch.from_numpy(4 * u / np.sqrt(values) @ u.T)


@pytest.mark.parametrize(("name", "stock"), [("adamw", torch.optim.Adam), ("sgd", torch.optim.SGD)])
def test_steps_are_torchs_on_the_reparametrised_weights(name, stock):
    learner = new_learner(**{"train.optimizer": name})
    stored = TRAIN[torch.arange(50)]
    columns = {"images": stored.images, "labels": stored.labels}
    learner.buffer.offer(Random.from_seed(0), **columns)
    new = TRAIN[torch.arange(300, 428)]
    learner.measure_inputs(new)
    network = learner.network
    measured = torch.cat([stored.images, new.images, new.images])
    whiteners = dict(matrices(network, measured))
    assert len(whiteners) == 19
    start = {key: value.detach().clone() for key, value in network.named_parameters()}
    free = {key: torch.zeros_like(value, requires_grad=True) for key, value in start.items()}
    optimizer = stock(free.values(), 0.003)

    def weights():
        moves = {k: torch.einsum("oihw,ij->ojhw", free[k], s) for k, s in whiteners.items()}
        return [start[key] + (free | moves)[key] for key in start]

    torch.manual_seed(0)
    for _ in range(3):
        gradients = [torch.randn_like(value) for value in start.values()]
        ours, theirs = (
            sum((p * gradient).sum() for p, gradient in zip(each, gradients, strict=True))
            for each in (network.parameters(), weights())
        )
        learner.optimizer.descend(network, ours)
        optimizer.zero_grad()
        theirs.backward()
        optimizer.step()
    torch.testing.assert_close([*network.parameters()], weights(), atol=1e-6, rtol=1e-5)


def test_weights_still_decay():
    learner = new_learner(**{"train.weight_decay": 0.5})
    expected = [
        parameter.detach() * (1 - 0.003 * 0.5) for parameter in learner.network.parameters()
    ]
    learner.optimizer.descend(
        learner.network, 0 * sum(map(torch.sum, learner.network.parameters()))
    )
    torch.testing.assert_close([*learner.network.parameters()], expected)


def test_one_image_that_leaves_a_layer_silent_gives_finite_matrices():
    learner = new_learner()
    nn.init.constant_(learner.network.bn1.bias, -100)
    learner.measure_inputs(TRAIN[torch.arange(1)])
    assert all(matrix.isfinite().all() for matrix in learner.optimizer.whitening.buffers())
