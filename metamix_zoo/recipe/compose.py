"""From a name or a file, and overrides, to a validated recipe."""

import tomllib
from collections.abc import Iterable, Mapping
from dataclasses import asdict
from pathlib import Path
from typing import Any

from metamix_zoo.errors import ZooError, unknown
from metamix_zoo.files import FORMAT_VERSION, Document, check_version
from metamix_zoo.recipe.flat import flatten, nest
from metamix_zoo.recipe.migration import settings_of
from metamix_zoo.recipe.parts import base, list_recipes, part, parts
from metamix_zoo.recipe.schema import Recipe, check_combination, checked_value

_SECTIONS = ("data", "model", "train", "learner", "augmentation")
_RULE = "augmentation.rule"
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
    document["format_version"] = _as_meant(document.get("format_version", FORMAT_VERSION))
    check_version(document, path)
    return settings_of(document)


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


def _choose_rule(given: Document, augmentation: Document) -> dict[str, str]:
    """The rule of an augmentation that has several: as given, or as a given setting implies."""
    if "rule" not in augmentation.get("augmentation", {}):
        return {}
    default, limit = augmentation["augmentation"]["rule"], augmentation["limits"][_RULE]
    keys = {rule: flatten(augmentation["when"][rule]).keys() for rule in limit["choices"]}
    needs = {key: [rule for rule in keys if key in keys[rule]] for key in given}
    implied = next((rules[0] for rules in needs.values() if len(rules) == 1), default)
    rule = checked_value(_RULE, given.get(_RULE, implied), default, limit)
    for key, rules in needs.items():
        if rules and rule not in rules:
            raise ZooError(f"{key} is for {_RULE} = {rules[0]!r}, and this recipe's is {rule!r}")
    return {_RULE: rule}


def _compose(given: Document) -> Recipe:
    chosen = _choose_parts(given)
    rule = _choose_rule(given, part("augmentation", chosen["augmentation"]))
    names = [*chosen.values(), *rule.values()]
    settings = {key if key == "protocol" else f"{key}.name": name for key, name in chosen.items()}
    limits: Document = {}
    for file in [base(), *(part(kind, name) for kind, name in chosen.items())]:
        special = [table for name, table in file.get("when", {}).items() if name in names]
        for table in [file, *special]:
            settings |= flatten({section: table.get(section, {}) for section in _SECTIONS})
        limits |= file.get("limits", {})

    for key, value in (given | rule).items():
        if key not in settings:
            raise unknown("setting", key, settings)
        settings[key] = checked_value(key, value, settings[key], limits.get(key, {}))

    recipe = Recipe.from_document(nest(settings))
    check_combination(recipe)
    return recipe
