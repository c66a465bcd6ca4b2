"""SGD and AdamW with all of their state in buffers, so that a step can be compiled and captured."""

from functools import partial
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
        self.whitening = Whitening(network) if settings.whiten else None
        self.head_lr_factor = settings.head_lr_factor
        self.factors: dict[str, float] = {}  # of the learning rate, for each parameter in turn
        self.adopted: list[Tensor] = []
        factors = _rate_factors(network, settings)
        for (name, parameter), factor in zip(network.named_parameters(), factors, strict=True):
            self._add(name, parameter, factor)

    def adopt(self, learner: nn.Module) -> None:
        """Train a learner's own layers too, such as a projection head, at the head's rate."""
        known = {id(parameter) for parameter in learner.get_submodule("network").parameters()}
        for name, parameter in learner.named_parameters():
            if parameter.requires_grad and id(parameter) not in known:
                self._add(f"learner.{name}", parameter, self.head_lr_factor)
                self.adopted.append(parameter)

    def _add(self, name: str, parameter: Tensor, factor: float) -> None:
        self.factors[name := name.replace(".", "_")] = factor
        if self.adaptive:
            self.register_buffer(f"mean_{name}", torch.zeros_like(parameter))
            self.register_buffer(f"square_{name}", torch.zeros_like(parameter))
            self.register_buffer(f"step_{name}", torch.tensor(0.0))

    def descend(self, network: Network, loss: Tensor) -> None:
        """As in torch, a parameter that is frozen, or that the loss does not use, is left alone."""
        every = zip(self.factors, [*network.parameters(), *self.adopted], strict=True)
        free = {name: parameter for name, parameter in every if parameter.requires_grad}
        found = torch.autograd.grad(loss, list(free.values()), allow_unused=True)
        gradients = {name: g for name, g in zip(free, found, strict=True) if g is not None}
        with torch.no_grad():
            for factor in dict.fromkeys(self.factors.values()):
                if names := [name for name in gradients if self.factors[name] == factor]:
                    tensors = ([each[name] for name in names] for each in (free, gradients))
                    self._step(names, self.lr * factor, network.precision, *tensors)

    def _step(
        self,
        names: list[str],
        lr: Tensor,
        precision: torch.dtype,
        parameters: list[Tensor],
        gradients: list[Tensor],
    ) -> None:
        step = partial(self._adamw, names) if self.adaptive else self._sgd
        if self.whitening is None:
            step(parameters, gradients, lr)
            return
        whiten = partial(self.whitening, names, precision=precision)
        moves = [torch.zeros_like(parameter) for parameter in parameters]
        step(moves, whiten(gradients), lr)
        for parameter, move in zip(parameters, whiten(moves), strict=True):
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


def _rate_factors(network: Any, settings: TrainSettings) -> list[float]:
    """For each parameter, its factor of the learning rate.

    timm's coarse groups are a ResNet's stem and four stages. Any other network's share as much
    decay among them, so that `layer_decay` means the same at any depth.
    """
    head = {id(parameter) for parameter in network.classifier_layer.parameters()}
    in_head = {name for name, parameter in network.named_parameters() if id(parameter) in head}
    groups = group_parameters(network, network.group_matcher(coarse=True)).values()
    body = [names for names in groups if not in_head.intersection(names)]
    depths = {name: depth / max(len(body) - 1, 1) for depth, ns in enumerate(body) for name in ns}
    scale = 1 if has_batch_norm(network) else settings.transformer_lr_factor
    return [
        settings.head_lr_factor
        if name in in_head
        else scale * settings.layer_decay ** (_STAGES * (1 - depths.get(name, 1)))
        for name, _ in network.named_parameters()
    ]
