"""Which recipes have trained weights, and where those are. Imports no torch."""

from pathlib import Path

from metamix_zoo.errors import ZooError, unknown
from metamix_zoo.files import Document, read_document
from metamix_zoo.recipe.parts import list_recipes

INDEX = Path(__file__).with_name("index.json")
BUNDLED = Path(__file__).with_name("weights")
DEFAULT_MODEL = "metamix_der_cifar100"
_PREFERRED_TAGS = ("paper", "in1k")


def read_index() -> dict[str, Document]:
    return read_document(INDEX)["models"]


def list_models() -> list[str]:
    """Every trained model as NAME.TAG."""
    return sorted(read_index())


def full_name(name: str) -> str | None:
    """The model that a name stands for. Without a tag, .paper weights come before .in1k ones."""
    models = read_index()
    candidates = [name, *(f"{name}.{tag}" for tag in _PREFERRED_TAGS)]
    return next((candidate for candidate in candidates if candidate in models), None)


def no_such_model(name: str) -> ZooError:
    if any(name in (recipe, recipe.partition(".")[0]) for recipe in list_recipes(unlisted=True)):
        return ZooError(f"{name} has no published weights; train it with: metamix-zoo train {name}")
    models = list_models()
    return unknown("model", name, models if "." in name else [m.partition(".")[0] for m in models])
