"""The files under recipes/, one for each of our data sets and protocols, and the recipes' names."""

import tomllib
from functools import cache
from itertools import product
from pathlib import Path

from metamix_zoo.errors import unknown
from metamix_zoo.files import Document
from metamix_zoo.recipe import registry
from metamix_zoo.recipe.flat import nest

_PACKAGE = Path(__file__).resolve().parents[1]
# The wheel carries the folder inside the package; a checkout has it beside the package.
_INSTALLED = _PACKAGE / "recipe_files"
_FOLDER = _INSTALLED if _INSTALLED.is_dir() else _PACKAGE.parent / "recipes"
_UNLISTED_AUGMENTATIONS = {"boundedmix"}


@cache
def parts(kind: str) -> dict[str, Document]:
    """The files of the kind `data` or `protocol`, by name."""
    paths = sorted((_FOLDER / kind).glob("*.toml"))
    return {path.stem: tomllib.loads(path.read_text("utf-8")) for path in paths}


def part(kind: str, name: str) -> Document:
    """A plug-in's data set has no file, and takes any protocol."""
    if name in parts(kind):
        return parts(kind)[name]
    if kind == "protocol":
        raise unknown(kind, name, parts(kind))
    protocols = sorted(parts("protocol"), key=lambda protocol: protocol != "in1k")
    return {"protocols": protocols, **nest(registry.find("data", name).defaults)}


def combinations() -> list[tuple[str, str, str]]:
    """Every augmentation, learner and data set, in the order in which names have them."""
    kinds = (registry.names(kind) for kind in ("data", "learner", "augmentation"))
    return [(augmentation, learner, data) for data, learner, augmentation in product(*kinds)]


def list_recipes(*, unlisted: bool = False) -> list[str]:
    """Every benchmark recipe as NAME.TAG; with `unlisted`, those for other data too."""
    return [
        f"{augmentation}_{learner}_{data}.{protocol}"
        for augmentation, learner, data in combinations()
        if unlisted
        or (part("data", data).get("listed", True) and augmentation not in _UNLISTED_AUGMENTATIONS)
        for protocol in part("data", data)["protocols"]
    ]


def is_recipe_name(name: str) -> bool:
    """With or without its tag."""
    return any(name in (known, known.partition(".")[0]) for known in list_recipes(unlisted=True))
