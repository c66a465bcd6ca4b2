"""Checking settings against their declared types and limits."""

import math
import tomllib
from dataclasses import fields
from typing import Annotated, Any, Literal, NamedTuple, get_args, get_origin, get_type_hints

import msgspec

from metamix_zoo.errors import ZooError
from metamix_zoo.files import Document
from metamix_zoo.recipe.schema import ModelSettings, Recipe, TaskLayout

_Count = Annotated[int, msgspec.Meta(ge=1)]
_Filled = msgspec.Meta(min_length=1)
_TASK_LAYOUTS = (
    _Count,
    Annotated[list[_Count], _Filled],
    Annotated[list[Annotated[list[str], _Filled]], _Filled],
)
_LARGEST_BUFFER = 100_000


class Declaration(NamedTuple):
    type: Any
    default: Any


def declared(section: str, settings: Any) -> dict[str, Declaration]:
    """The fields of a dataclass, by dotted key."""
    types, defaults = get_type_hints(settings, include_extras=True), settings()
    return {
        f"{section}.{each.name}": Declaration(
            Annotated[types[each.name], msgspec.Meta(**each.metadata)]
            if each.metadata
            else types[each.name],
            getattr(defaults, each.name),
        )
        for each in fields(settings)
    }


def as_meant(text: Any) -> Any:
    """A number, truth value or list that was given as text."""
    if not isinstance(text, str):
        return text
    if text.lower() in ("true", "false"):
        return text.lower() == "true"
    for parse in (int, float, lambda text: tomllib.loads(f"value = {text}")["value"]):
        try:
            return parse(text)
        except ValueError:
            continue
    return text.strip()


def checked(key: str, value: Any, kind: Any) -> Any:
    """`value` as a recipe stores it, if it is of this type."""
    meant = as_meant(value) if kind is not str else str(value) if type(value) is int else value
    if kind == TaskLayout:
        return _checked_tasks(meant)
    if get_origin(kind) is Literal:
        for choice in get_args(kind):
            if str(choice).lower() == str(meant).lower():
                return choice
        raise ZooError(f"{key} must be {' or '.join(map(repr, get_args(kind)))}, not {value!r}")
    if get_origin(kind) in (list, tuple) and not isinstance(meant, list | tuple):
        meant = [meant]
    if meant is None:
        raise ZooError(f"{key} cannot be None, which a recipe file has no way to write")
    if isinstance(meant, float) and not math.isfinite(meant):
        raise ZooError(f"{key} cannot be {value!r}: expected a finite number")
    try:
        return msgspec.json.decode(msgspec.json.encode(msgspec.convert(meant, kind, strict=False)))
    except (msgspec.ValidationError, TypeError) as error:
        expected = str(error).replace("`", "").partition(", got")[0]
        raise ZooError(f"{key} cannot be {value!r}: {expected[0].lower()}{expected[1:]}") from error


def _checked_tasks(layout: Any) -> TaskLayout:
    for kind in _TASK_LAYOUTS:  # msgspec takes no union of two kinds of list
        try:
            return msgspec.convert(layout, kind)
        except msgspec.ValidationError:
            continue
    raise ZooError(
        "data.tasks must be a number of tasks, a list of their sizes such as [50, 25, 25], or "
        f"lists of class names, not {layout!r}"
    )


def check_combination(recipe: Recipe, data: Document) -> None:
    """Refuse settings that are each in range and do not work together, or with this data set."""
    batch_size, model = recipe.train.batch_size, recipe.model
    if not batch_size <= recipe.learner.get("buffer_size", batch_size) <= _LARGEST_BUFFER:
        raise ZooError(
            f"learner.buffer_size must be at least train.batch_size ({batch_size}), and at most "
            f"{_LARGEST_BUFFER:,}"
        )
    if min(recipe.train.lr_drops, default=1) < 1:
        raise ZooError("train.lr_drops are epochs, from 1")
    if model.pretrained and (model.stem, model.width) != ("imagenet", ModelSettings.width):
        raise ZooError(
            f"{model.pretrained} has its own stem and width; model.stem and model.width are for "
            "training from scratch, with model.pretrained=''"
        )
    if recipe.data.size != data.get("fixed_size", recipe.data.size):
        raise ZooError(f"data.size must be {data['fixed_size']} for {recipe.data.name}")
