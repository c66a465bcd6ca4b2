"""SGD and AdamW with all of their state in buffers, so that a step can be compiled and captured."""

from functools import partial
from itertools import groupby
from typing import Any

import torch
from timm.models import group_parameters
from torch import Tensor, nn
from torch.optim.adamw import adamw

from metamix_zoo.learners.whitening import Whitening
from metamix_zoo.models.network import Network
from metamix_zoo.models.rewiring import has_batch_norm
from metamix_zoo.recipe.schema import TrainSettings

_STAGES = 4


class Optimizer(nn.Module):
    lr: Tensor

    def __init__(self, network: Network, settings: TrainSettings) -> None:
        super().__init__()
        self.adaptive = settings.optimizer == "adamw"
        self.weight_decay = settings.weight_decay
        self.register_buffer("lr", torch.tensor(settings.lr))
        self.names = [name.replace(".", "_") for name, _ in network.named_parameters()]
        self.parts = _runs_of_one_rate(network, settings)
        self.whitening = Whitening(network) if settings.whiten else None
        if self.adaptive:
            for name, parameter in zip(self.names, network.parameters(), strict=True):
                self.register_buffer(f"mean_{name}", torch.zeros_like(parameter))
                self.register_buffer(f"square_{name}", torch.zeros_like(parameter))
                self.register_buffer(f"step_{name}", torch.tensor(0.0))

    def descend(self, network: Network, loss: Tensor) -> None:
        parameters: list[Tensor] = list(network.parameters())
        gradients = list(torch.autograd.grad(loss, parameters, materialize_grads=True))
        with torch.no_grad():
            for start, stop, factor in self.parts:
                part, lr = slice(start, stop), self.lr * factor
                step = partial(self._adamw, self.names[part]) if self.adaptive else self._sgd
                if self.whitening is None:
                    step(parameters[part], gradients[part], lr)
                    continue
                whiten = partial(self.whitening, self.names[part], precision=network.precision)
                moves = [torch.zeros_like(parameter) for parameter in parameters[part]]
                step(moves, whiten(gradients[part]), lr)
                for parameter, move in zip(parameters[part], whiten(moves), strict=True):
                    parameter.mul_(1 - lr * self.weight_decay).add_(move)

    def _sgd(self, parameters: list[Tensor], gradients: list[Tensor], lr: Tensor) -> None:
        if self.weight_decay:
            gradients = list(torch._foreach_add(gradients, parameters, alpha=self.weight_decay))
        torch._foreach_addcmul_(parameters, gradients, [lr] * len(parameters), value=-1)

    def _adamw(
        self, names: list[str], parameters: list[Tensor], gradients: list[Tensor], lr: Tensor
    ) -> None:
        means, squares, steps = (
            [getattr(self, f"{kind}_{name}") for name in names]
            for kind in ("mean", "square", "step")
        )
        compiling = torch.compiler.is_compiling()
        if not compiling:
            # The fused kernel pairs up raw memory, so a gradient needs its parameter's layout.
            gradients = [
                gradient
                if gradient.stride() == parameter.stride()
                else torch.empty_like(parameter).copy_(gradient)
                for parameter, gradient in zip(parameters, gradients, strict=True)
            ]
            # It also makes a needless copy of any gradient that does not look contiguous.
            parameters, gradients, means, squares = (
                [tensor.movedim(1, -1) if tensor.dim() == 4 else tensor for tensor in tensors]
                for tensors in (parameters, gradients, means, squares)
            )
        adamw(
            parameters,
            gradients,
            means,
            squares,
            [],
            steps,
            foreach=False,
            fused=not compiling,
            capturable=compiling,
            amsgrad=False,
            beta1=0.9,
            beta2=0.999,
            lr=lr,
            weight_decay=self.weight_decay,
            eps=1e-8,
            maximize=False,
        )


def _runs_of_one_rate(network: Any, settings: TrainSettings) -> list[tuple[int, int, float]]:
    """The start and stop of each run of parameters that share a factor of the learning rate.

    timm's coarse groups are a ResNet's stem and four stages. Any other network's share as much
    decay among them, so that `layer_decay` means the same at any depth.
    """
    head = {id(parameter) for parameter in network.classifier_layer.parameters()}
    in_head = {name for name, parameter in network.named_parameters() if id(parameter) in head}
    groups = group_parameters(network, network.group_matcher(coarse=True)).values()
    body = [names for names in groups if not in_head.intersection(names)]
    depths = {name: depth / max(len(body) - 1, 1) for depth, ns in enumerate(body) for name in ns}
    scale = 1 if has_batch_norm(network) else settings.transformer_lr_factor
    factors = [
        settings.head_lr_factor
        if name in in_head
        else scale * settings.layer_decay ** (_STAGES * (1 - depths.get(name, 1)))
        for name, _ in network.named_parameters()
    ]
    runs = [(key, [*rows]) for key, rows in groupby(range(len(factors)), factors.__getitem__)]
    return [(rows[0], rows[-1] + 1, key) for key, rows in runs]
