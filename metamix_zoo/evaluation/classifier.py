"""Any model as a function from uint8 images to logits, on some device and in some precision."""

import copy
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass

import torch
from torch import Tensor, nn

from metamix_zoo.devices import pick_device
from metamix_zoo.errors import ZooError, unknown

Model = Callable[[Tensor], Tensor]
PerChannel = float | Sequence[float]

_PRECISIONS = ("auto", "float32", "bfloat16", "float16")


def placement(
    model: Model, stored: bool, device: str | torch.device, precision: str
) -> tuple[torch.device, torch.dtype]:
    """`auto` is the fastest for a `stored` zoo model, and leaves any other where it is."""
    if precision not in _PRECISIONS:
        raise unknown("precision", precision, _PRECISIONS)
    home, dtype = _home_of(model)
    if stored or device != "auto":
        home = pick_device(device)
    if stored:
        dtype = torch.float16 if home.type == "cuda" else torch.float32
    return home, dtype if precision == "auto" else getattr(torch, precision)


def _home_of(model: Model) -> tuple[torch.device, torch.dtype]:
    parameters = model.parameters() if isinstance(model, nn.Module) else ()
    first = next((p for p in parameters if p.is_floating_point()), torch.empty(0))
    return first.device, first.dtype


def placed(model: Model, device: torch.device, precision: torch.dtype) -> Model:
    """The model itself if it is there already, else a copy."""
    if isinstance(model, nn.Module) and _home_of(model) != (device, precision):
        return copy.deepcopy(model).to(device, precision)
    return model


@dataclass(frozen=True)
class Classifier:
    """Gives `model` (x - mean) / std for x in [0, 1], and checks what it returns."""

    model: Model
    classes: int  # the fewest logits that it may return
    mean: PerChannel
    std: PerChannel

    def __call__(self, images: Tensor) -> Tensor:
        mean, std = (
            torch.as_tensor(value, dtype=torch.float32, device=images.device).reshape(-1, 1, 1)
            for value in (self.mean, self.std)
        )
        if not {len(mean), len(std)} <= {1, 3} or not (std > 0).all():
            raise ZooError("mean and std are each one number or three, and std is positive")
        scaled = ((images / 255 - mean) / std).to(_home_of(self.model)[1])
        with _eval_mode(self.model):
            logits = self.model(scaled.contiguous())
        if not isinstance(logits, Tensor):
            raise ZooError(
                f"the model returned a {type(logits).__name__}; wrap it to return only its logits"
            )
        if logits.dim() != 2 or len(logits) != len(images) or logits.shape[1] < self.classes:
            raise ZooError(
                f"the model returned shape {tuple(logits.shape)} for {len(images)} images, but the "
                f"task map needs {self.classes} logits for each; pass its own map as tasks="
            )
        return logits


@contextmanager
def _eval_mode(model: Model) -> Iterator[None]:
    modes = {}
    if isinstance(model, nn.Module):
        modes = {part: part.training for part in model.modules()}
        model.eval()
    try:
        yield
    finally:
        for part, training in modes.items():
            part.training = training
