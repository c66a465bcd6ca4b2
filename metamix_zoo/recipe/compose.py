"""From a name or a file, and overrides, to a validated recipe."""

import tomllib
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

from metamix_zoo.errors import ZooError, unknown
from metamix_zoo.files import FORMAT_VERSION, check_version
from metamix_zoo.recipe import registry
from metamix_zoo.recipe.flat import FlatSettings, flatten, nest
from metamix_zoo.recipe.migration import settings_of
from metamix_zoo.recipe.parts import combinations, list_recipes, part
from metamix_zoo.recipe.schema import DataSettings, ModelSettings, Recipe, TrainSettings
from metamix_zoo.recipe.validation import as_meant, check_combination, checked, declared

_KINDS = ("augmentation", "learner", "data")
_SECTIONS = ("data", "model", "train", "learner", "augmentation")
_FILE_LIMIT = 1 << 20


def load_recipe(source: Recipe | str | Path, overrides: Mapping[str, Any] | None = None) -> Recipe:
    """The recipe with this name or in this file, with `overrides` such as {"train.lr": 0.1}."""
    if isinstance(source, Recipe):
        given = settings_of(source.to_document())
    elif (path := Path(source).expanduser()).suffix.lower() == ".toml" or path.is_file():
        given = _read_file(path)
    else:
        given = _parse_name(str(source))
    return _compose(given | dict(overrides or {}))


def parse_overrides(assignments: Iterable[str], seed: int | None = None) -> FlatSettings:
    """`key=value` strings as typed after --set, and --seed."""
    overrides: FlatSettings = {} if seed is None else {"train.seed": seed}
    for assignment in assignments:
        key, equals, text = (piece.strip() for piece in assignment.partition("="))
        if not equals:
            raise ZooError(f"--set takes key=value, such as train.lr=0.1, not {assignment!r}")
        overrides[key] = as_meant(text)
    return overrides


def _parse_name(name: str) -> FlatSettings:
    """A part's own name may have underscores, so the name is matched, not split."""
    stem, dot, protocol = name.lower().partition(".")
    readings = [each for each in combinations() if "_".join(each) == stem]
    if not readings:
        stems = map("_".join, combinations())
        error = unknown("recipe", name, list_recipes(unlisted=True) if dot else stems)
        raise ZooError(f"{error} {registry.PLUGIN_HINT}")
    if len(readings) > 1:
        both = " and as ".join(" + ".join(reading) for reading in readings)
        raise ZooError(f"{stem} can be read as {both}; rename one of these parts")
    given = {f"{kind}.name": each for kind, each in zip(_KINDS, readings[0], strict=True)}
    return given | ({"protocol": protocol} if dot else {})


def _read_file(path: Path) -> FlatSettings:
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
    document["format_version"] = as_meant(document.get("format_version", FORMAT_VERSION))
    check_version(document, path)
    return settings_of(document)


def _choose_parts(given: FlatSettings) -> dict[str, str]:
    chosen = {}
    for kind in reversed(_KINDS):
        if (key := f"{kind}.name") not in given:
            raise ZooError(f"the recipe needs {key}, one of {', '.join(registry.names(kind))}")
        chosen[key] = str(given[key]).strip().lower()
    data = part("data", chosen["data.name"])
    protocol = str(given.get("protocol", data["protocols"][0])).strip().lower()
    part("protocol", protocol)
    if protocol not in data["protocols"]:
        reason = data.get("why_no_other_protocol", f"use .{data['protocols'][0]}")
        raise ZooError(f"there is no .{protocol} recipe for {chosen['data.name']}: {reason}")
    return {"protocol": protocol, **chosen}


def _compose(given: FlatSettings) -> Recipe:
    """Each setting's own default, then the data set's file, the protocol's, and what is given.

    A file's table [when.NAME] applies to the recipes that have a part of that name.
    """
    chosen = _choose_parts(given)
    known = declared("data", DataSettings) | declared("model", ModelSettings)
    known |= declared("train", TrainSettings)
    del known["data.own"]
    for kind in reversed(_KINDS):
        known |= declared(kind, registry.find(kind, chosen[f"{kind}.name"]).settings)
    settings = {key: declaration.default for key, declaration in known.items()}
    for file in (part("data", chosen["data.name"]), part("protocol", chosen["protocol"])):
        special = [table for name, table in file.get("when", {}).items() if name in chosen.values()]
        for table in [file, *special]:
            preset = flatten({section: table.get(section, {}) for section in _SECTIONS})
            settings |= {key: value for key, value in preset.items() if key in known}
    if given.get("model.pretrained"):
        settings["model.stem"], settings["model.width"] = "imagenet", ModelSettings.width
    for key, value in (settings | given).items():
        if key in known:
            settings[key] = checked(key, value, known[key].type)
        elif key not in chosen:
            raise unknown("setting", key, [*chosen, *known])
    recipe = Recipe.from_document(nest(chosen | settings | chosen))
    check_combination(recipe, part("data", recipe.data.name))
    return recipe
