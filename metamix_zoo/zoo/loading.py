"""From a zoo name or a folder to a model."""

from collections.abc import Callable
from pathlib import Path

from metamix_zoo.errors import ZooError
from metamix_zoo.zoo.checkpoint import load_model
from metamix_zoo.zoo.index import BUNDLED, DEFAULT_MODEL, full_name, list_models, no_such_model
from metamix_zoo.zoo.model import ZooModel


def create_model(name: str | Path = DEFAULT_MODEL) -> ZooModel:
    """The trained model with this zoo name or in this folder: float32, in eval mode.

    It takes N x 3 x H x W floats in [0, 1], normalises them itself, and returns Class-IL logits.
    """
    return load_model(locate(name))


def locate(name: str | Path) -> Path:
    """The folder of a model. A zoo name wins over a folder of that name, which is ./NAME."""
    if isinstance(name, str) and (known := full_name(name)):
        return BUNDLED / known
    path = Path(name).expanduser()
    if path.exists():
        return path
    if path.name != name:
        raise ZooError(f"there is no folder {path}")
    raise no_such_model(str(name))


def hub_entry_points() -> dict[str, Callable[..., ZooModel]]:
    names = {name for model in list_models() for name in (model, model.partition(".")[0])}
    return {name: _entry_point(name) for name in sorted(names)}


def _entry_point(name: str) -> Callable[..., ZooModel]:
    def load(*, pretrained: bool = True) -> ZooModel:
        model = create_model(name)
        return model if pretrained else ZooModel(model.config).eval()

    load.__name__ = load.__qualname__ = name
    load.__doc__ = (
        f"{full_name(name)}: a continually learned ResNet-18, in eval mode.\n\n"
        "Takes N x 3 x H x W floats in [0, 1] (do not normalise) and returns Class-IL logits."
    )
    return load
