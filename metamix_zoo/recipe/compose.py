"""From a name or a file, and overrides, to a validated recipe."""

import tomllib
from collections.abc import Iterable, Mapping
from dataclasses import asdict
from pathlib import Path
from typing import Any

from metamix_zoo.errors import ZooError, unknown
from metamix_zoo.files import FORMAT_VERSION, Document, check_version
from metamix_zoo.recipe.parts import base, list_recipes, part, parts
from metamix_zoo.recipe.schema import Recipe, check_combination, checked_value

_SECTIONS = ("data", "model", "train", "learner", "augmentation")
_FILE_LIMIT = 1 << 20


def load_recipe(source: Recipe | str | Path, overrides: Mapping[str, Any] | None = None) -> Recipe:
    """The recipe with this name or in this file, with `overrides` such as {"train.lr": 0.1}."""
    if isinstance(source, Recipe):
        given = flatten(asdict(source))
    elif (path := Path(source).expanduser()).suffix.lower() == ".toml" or path.is_file():
        given = _read_file(path)
    else:
        given = _parse_name(str(source))
    given |= overrides or {}
    return _compose({key: _as_meant(value) for key, value in given.items()})


def parse_overrides(assignments: Iterable[str], seed: int | None = None) -> Document:
    """`key=value` strings as typed after --set, and --seed."""
    overrides: Document = {} if seed is None else {"train.seed": seed}
    for assignment in assignments:
        key, equals, text = (piece.strip() for piece in assignment.partition("="))
        if not equals:
            raise ZooError(f"--set takes key=value, such as train.lr=0.1, not {assignment!r}")
        overrides[key] = _as_meant(text)
    return overrides


def flatten(document: Document) -> Document:
    """{"train": {"lr": 1}} as {"train.lr": 1}."""
    flat: Document = {}
    for key, value in document.items():
        if isinstance(value, dict):
            flat |= {f"{key}.{inner}": item for inner, item in flatten(value).items()}
        else:
            flat[key] = value
    return flat


def _as_meant(text: Any) -> Any:
    """A number, truth value or list that was given as text. Other text is a name, in any case."""
    if not isinstance(text, str):
        return text
    if text.lower() in ("true", "false"):
        return text.lower() == "true"
    for parse in (int, float, lambda text: tomllib.loads(f"value = {text}")["value"]):
        try:
            return parse(text)
        except ValueError:
            continue
    return text.strip().lower()


def _parse_name(name: str) -> Document:
    stem, dot, protocol = name.lower().partition(".")
    names = list_recipes(unlisted=True)
    stems = dict.fromkeys(known.partition(".")[0] for known in names)
    if stem not in stems:
        raise unknown("recipe", name, names if dot else stems)
    keys = ("augmentation.name", "learner.name", "data.name")
    return dict(zip(keys, stem.split("_"), strict=True)) | ({"protocol": protocol} if dot else {})


def _read_file(path: Path) -> Document:
    if not path.is_file():
        raise ZooError(f"there is no recipe file {path}")
    if path.stat().st_size > _FILE_LIMIT:
        raise ZooError(f"{path} is over 1 MiB, too large to be a recipe")
    try:
        document = tomllib.loads(path.read_text("utf-8-sig"))
    except UnicodeDecodeError as error:
        raise ZooError(f"{path} is not UTF-8 text; save it as UTF-8") from error
    except tomllib.TOMLDecodeError as error:
        raise ZooError(f"{path} is not valid TOML: {error}") from error
    version = _as_meant(document.pop("format_version", FORMAT_VERSION))
    check_version({"format_version": version}, path)
    return flatten(document)


def _choose_parts(given: Document) -> dict[str, str]:
    """The name of each part, in the order in which they apply."""
    for kind in ("data", "learner", "augmentation"):
        if f"{kind}.name" not in given:
            raise ZooError(f"the recipe needs {kind}.name, one of {', '.join(parts(kind))}")
    data = part("data", given["data.name"])
    protocol = given.get("protocol", data["protocols"][0])
    part("protocol", protocol)
    if protocol not in data["protocols"]:
        reason = data.get("why_no_other_protocol", f"use .{data['protocols'][0]}")
        raise ZooError(f"there is no .{protocol} recipe for {given['data.name']}: {reason}")
    return {
        "data": given["data.name"],
        "protocol": protocol,
        "learner": given["learner.name"],
        "augmentation": given["augmentation.name"],
    }


def _compose(given: Document) -> Recipe:
    chosen = _choose_parts(given)
    settings = {key if key == "protocol" else f"{key}.name": name for key, name in chosen.items()}
    limits: Document = {}
    for file in [base(), *(part(kind, name) for kind, name in chosen.items())]:
        special = [table for name, table in file.get("when", {}).items() if name in chosen.values()]
        for table in [file, *special]:
            settings |= flatten({section: table.get(section, {}) for section in _SECTIONS})
        limits |= file.get("limits", {})

    for key, value in given.items():
        if key not in settings:
            raise unknown("setting", key, settings)
        settings[key] = checked_value(key, value, settings[key], limits.get(key, {}))

    document: Document = {section: {} for section in _SECTIONS}
    for key, value in settings.items():
        section, _, name = key.rpartition(".")
        document.get(section, document)[name] = value
    recipe = Recipe.from_document(document)
    check_combination(recipe)
    return recipe
