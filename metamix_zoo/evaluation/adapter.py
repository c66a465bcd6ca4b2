"""Any model as a function from uint8 images to logits, on some device and in some precision."""

import copy
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass

import torch
from torch import Tensor, nn

from metamix_zoo.devices import pick_device
from metamix_zoo.errors import ZooError, explained, unknown

Model = Callable[[Tensor], Tensor]
PerChannel = float | Sequence[float]

_PRECISIONS = ("auto", "float32", "bfloat16", "float16")


def placement(
    model: Model, device: str | torch.device, precision: str, *, stored: bool
) -> tuple[torch.device, torch.dtype]:
    """`auto` is the fastest for a `stored` zoo model, and leaves any other as it is."""
    if precision not in _PRECISIONS:
        raise unknown("precision", precision, _PRECISIONS)
    home, dtype = _home_of(model)
    if stored or device not in ("auto", home, home.type):
        home = pick_device(device)
    if stored:
        dtype = torch.float16 if home.type == "cuda" else torch.float32
    return home, dtype if precision == "auto" else getattr(torch, precision)


def image_device(device: torch.device) -> torch.device:
    """Where to corrupt images and count answers. Both need float64, which Apple's MPS lacks."""
    return device if device.type == "cuda" else torch.device("cpu")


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
class ExternalClassifier:
    """Gives `model` (x - mean) / std for x in [0, 1], a chunk at a time, and checks its logits."""

    model: Model
    device: torch.device
    precision: torch.dtype
    chunk: int
    mean: PerChannel
    std: PerChannel
    classes: int  # the fewest logits that it may return
    resize: Callable[[Tensor], Tensor] | None = None
    columns: list[int] | None = None  # the logit of each class, if that is not its id

    def __call__(self, images: Tensor) -> Tensor:
        mean, std = (
            torch.as_tensor(value, dtype=torch.float32).reshape(-1, 1, 1).to(images.device)
            for value in (self.mean, self.std)
        )
        if not {len(mean), len(std)} <= {1, 3} or not (std > 0).all():
            raise ZooError("mean and std are each one number or three, and std is positive")
        chunks = map(self.resize or nn.Identity(), images.split(self.chunk))
        failure = f"the model failed on images of shape {tuple(images.shape[1:])}"
        with explained(failure), torch.inference_mode(), _eval_mode(self.model):
            logits = [self._logits((chunk / 255 - mean) / std) for chunk in chunks]
        return torch.cat(logits).to(images.device)[:, self.columns or slice(None)]

    def _logits(self, inputs: Tensor) -> Tensor:
        logits = self.model(inputs.to(self.device, self.precision).contiguous())
        if not isinstance(logits, Tensor):
            raise ZooError(
                f"the model returned a {type(logits).__name__}; wrap it to return only its logits"
            )
        if logits.dim() != 2 or len(logits) != len(inputs) or logits.shape[1] < self.classes:
            raise ZooError(
                f"the model returned shape {tuple(logits.shape)} for {len(inputs)} images, but the "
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
