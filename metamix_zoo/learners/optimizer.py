"""SGD and AdamW with all of their state in buffers, so that a step can be compiled and captured."""

import torch
from torch import Tensor, nn
from torch.optim.adamw import adamw

from metamix_zoo.recipe.schema import TrainSettings


class Optimizer(nn.Module):
    lr: Tensor

    def __init__(self, network: nn.Module, settings: TrainSettings) -> None:
        super().__init__()
        self.adaptive = settings.optimizer == "adamw"
        self.weight_decay, self.head_lr_factor = settings.weight_decay, settings.head_lr_factor
        self.register_buffer("lr", torch.tensor(settings.lr))
        self.names = [name.replace(".", "_") for name, _ in network.named_parameters()]
        if self.adaptive:
            for name, parameter in zip(self.names, network.parameters(), strict=True):
                self.register_buffer(f"mean_{name}", torch.zeros_like(parameter))
                self.register_buffer(f"square_{name}", torch.zeros_like(parameter))
                self.register_buffer(f"step_{name}", torch.tensor(0.0))

    def descend(self, network: nn.Module, loss: Tensor) -> None:
        parameters: list[Tensor] = list(network.parameters())
        gradients = list(torch.autograd.grad(loss, parameters))
        body, head = slice(-2), slice(-2, None)
        with torch.no_grad():
            for part, lr in ((body, self.lr), (head, self.lr * self.head_lr_factor)):
                if self.adaptive:
                    self._adamw(self.names[part], parameters[part], gradients[part], lr)
                else:
                    self._sgd(parameters[part], gradients[part], lr)

    def _sgd(self, parameters: list[Tensor], gradients: list[Tensor], lr: Tensor) -> None:
        for parameter, gradient in zip(parameters, gradients, strict=True):
            if self.weight_decay:
                gradient = gradient + self.weight_decay * parameter
            parameter.addcmul_(gradient, lr, value=-1)

    def _adamw(
        self, names: list[str], parameters: list[Tensor], gradients: list[Tensor], lr: Tensor
    ) -> None:
        means, squares, steps = (
            [getattr(self, f"{kind}_{name}") for name in names]
            for kind in ("mean", "square", "step")
        )
        compiling = torch.compiler.is_compiling()
        # The fused kernel pairs up raw memory, so a gradient needs its parameter's layout.
        gradients = [
            gradient
            if compiling or gradient.stride() == parameter.stride()
            else torch.empty_like(parameter).copy_(gradient)
            for parameter, gradient in zip(parameters, gradients, strict=True)
        ]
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
