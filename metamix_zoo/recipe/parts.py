"""The files under recipes/: one for each data set, protocol, learner and augmentation."""

import tomllib
from functools import cache
from itertools import product
from pathlib import Path

from metamix_zoo.errors import unknown
from metamix_zoo.files import Document

_PACKAGE = Path(__file__).resolve().parents[1]
# The wheel carries the folder inside the package; a checkout has it beside the package.
_INSTALLED = _PACKAGE / "recipe_files"
_FOLDER = _INSTALLED if _INSTALLED.is_dir() else _PACKAGE.parent / "recipes"


@cache
def base() -> Document:
    return tomllib.loads((_FOLDER / "base.toml").read_text("utf-8"))


@cache
def parts(kind: str) -> dict[str, Document]:
    paths = sorted((_FOLDER / kind).glob("*.toml"))
    return {path.stem: tomllib.loads(path.read_text("utf-8")) for path in paths}


def part(kind: str, name: object) -> Document:
    if str(name) not in parts(kind):
        raise unknown("data set" if kind == "data" else kind, str(name), parts(kind))
    return parts(kind)[str(name)]


def list_recipes(*, unlisted: bool = False) -> list[str]:
    """Every benchmark recipe as NAME.TAG; with `unlisted`, those for other data too."""
    return [
        f"{augmentation}_{learner}_{data}.{protocol}"
        for data, learner, augmentation in product(
            parts("data"), parts("learner"), parts("augmentation")
        )
        if unlisted or parts("data")[data].get("listed", True)
        for protocol in parts("data")[data]["protocols"]
    ]


def is_recipe_name(name: str) -> bool:
    """With or without its tag."""
    return any(name in (known, known.partition(".")[0]) for known in list_recipes(unlisted=True))
