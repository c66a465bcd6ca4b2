"""The learners, augmentations and data sets that recipes can name: ours, and users' plug-ins.

Ours are imported when they are first asked for, so that listing names needs no torch.
"""

import importlib
import inspect
import re
from collections.abc import Callable
from copy import copy
from dataclasses import MISSING, dataclass, field, fields, is_dataclass, make_dataclass
from functools import partial
from typing import Any, NamedTuple, TypeVar, get_type_hints

from metamix_zoo.errors import ZooError, unknown
from metamix_zoo.files import Document
from metamix_zoo.recipe.flat import FlatSettings
from metamix_zoo.recipe.plugins import load_installed_plugins
from metamix_zoo.recipe.schema import DataSettings

Code = TypeVar("Code", bound=Callable[..., Any])

PLUGIN_HINT = "(your own parts need --plugin)"
_GENERAL_DATA_SETTINGS = DataSettings.__annotations__.keys() - {"name", "own"}
_TITLES = {"data": "data set", "learner": "learner", "augmentation": "augmentation"}
_LEARNERS = "clser der er erace finetune joint plus"
_AUGMENTATIONS = "at augmix boundedmix deepaugment hardmix maxup metamix none ra"
_DATA = "cifar10 cifar100 folder miniimagenet synthetic tinyimagenet"
_OUR_MODULES = {
    "learner": {name: f"metamix_zoo.learners.{name}" for name in _LEARNERS.split()},
    "augmentation": {name: f"metamix_zoo.augment.{name}" for name in _AUGMENTATIONS.split()},
    "data": dict.fromkeys(_DATA.split(), "metamix_zoo.data.datasets"),
}


class Part(NamedTuple):
    code: Any  # a learner's or an augmentation's class, or a data set's function
    settings: Any  # a dataclass
    defaults: FlatSettings  # of general settings


_PARTS: dict[str, dict[str, Part]] = {kind: {} for kind in _TITLES}


def register_learner(name: str) -> Callable[[Code], Code]:
    """Decorates a subclass of `Learner`. Its inner class `Settings` gives the keys `learner.*`."""
    _check_name(name)
    return lambda code: _register_class("learner", name, code)


def register_augmentation(name: str) -> Callable[[Code], Code]:
    """Decorates a subclass of `Augmentation`, whose `Settings` are the keys `augmentation.*`."""
    _check_name(name)
    return lambda code: _register_class("augmentation", name, code)


def register_dataset(name: str, **defaults: Any) -> Callable[[Code], Code]:
    """Decorates `load(folder, size)`, which returns class names, training and test examples.

    Its keyword-only parameters become keys `data.*`. `defaults` are for `size`, `tasks` and so on.
    """
    _check_name(name)

    def register(load: Code) -> Code:
        types = get_type_hints(load, include_extras=True)
        parameters = inspect.signature(load).parameters.values()
        own = [each for each in parameters if each.kind is each.KEYWORD_ONLY]
        for each in own:
            if each.default is each.empty or each.name not in types:
                raise ZooError(f"data set {name!r}: {each.name} needs a type and a default")
            if each.name in DataSettings.__annotations__:
                raise ZooError(f"data set {name!r}: every recipe already has a data.{each.name}")
        settings = make_dataclass(
            "Settings",
            [(p.name, types[p.name], field(default_factory=partial(copy, p.default))) for p in own],
        )
        if others := sorted(defaults.keys() - _GENERAL_DATA_SETTINGS):
            raise unknown("setting", others[0], _GENERAL_DATA_SETTINGS)
        general = {f"data.{key}": value for key, value in defaults.items()}
        _register("data", name, Part(load, settings, general))
        return load

    return register


def _register_class(kind: str, name: str, code: Any) -> Any:
    if not hasattr(code, "Settings"):
        raise ZooError(f"{kind} {name!r} must be a subclass of metamix_zoo.{kind.title()}")
    for declared in reversed(code.Settings.__mro__[:-1]):
        if "__dataclass_fields__" not in vars(declared):
            try:
                dataclass(frozen=True, kw_only=True)(declared)
            except (TypeError, ValueError) as error:
                raise ZooError(f"{kind} {name!r}: {error}") from error
    assert is_dataclass(code.Settings)
    typed = {
        each.name
        for each in fields(code.Settings)
        if each.default is not MISSING or each.default_factory is not MISSING
    }
    for key in {*dir(code.Settings), *code.Settings.__dataclass_fields__}:
        if key == "name":
            raise ZooError(f"{kind} {name!r}: every recipe already has a {kind}.name")
        if key[0] != "_" and key not in typed:
            raise ZooError(f"{kind} {name!r}: the setting {key} needs a type and a default")
    _register(kind, name, Part(code, code.Settings, {}))
    return code


def _check_name(name: object) -> None:
    if not isinstance(name, str):
        raise ZooError('the decorator takes a name, as in @register_learner("mine")')
    if not re.fullmatch(r"[a-z][a-z0-9_-]*", name):
        raise ZooError(f"a part's name has only a-z, 0-9, _ and -, unlike {name!r}")


def _register(kind: str, name: str, part: Part) -> None:
    # A notebook's cell may define its own part again.
    earlier = _PARTS[kind].get(name)
    owner = _OUR_MODULES[kind].get(name) or (earlier and earlier.code.__module__)
    if owner and owner != part.code.__module__:
        raise ZooError(f"there is already a {_TITLES[kind]} named {name!r}; choose another name")
    _PARTS[kind][name] = part


def names(kind: str) -> list[str]:
    load_installed_plugins()
    return sorted({*_OUR_MODULES[kind], *_PARTS[kind]})


def is_ours(kind: str, name: str) -> bool:
    return name in _OUR_MODULES[kind]


def find(kind: str, name: str) -> Part:
    """A name never decides what is imported: plug-ins are those installed or asked for."""
    if is_ours(kind, name):
        importlib.import_module(_OUR_MODULES[kind][name])
    elif name not in names(kind):
        raise ZooError(f"{unknown(_TITLES[kind], name, names(kind))} {PLUGIN_HINT}")
    return _PARTS[kind][name]


def build(kind: str, settings: Document, *arguments: Any) -> Any:
    """The learner or the augmentation that this section of a recipe describes."""
    name, own = settings["name"], {key: v for key, v in settings.items() if key != "name"}
    part = find(kind, name)
    if extra := sorted(own.keys() - part.settings.__dataclass_fields__):
        raise ZooError(f"this run sets {kind}.{extra[0]}, which {name} no longer has")
    return part.code(*arguments, part.settings(**own))
