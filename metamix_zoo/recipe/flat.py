"""A recipe's settings by dotted key, which is how users name them."""

import json
import shlex
from typing import Any

from metamix_zoo.files import Document

FlatSettings = dict[str, Any]  # such as {"train.lr": 0.1}


def flatten(document: Document) -> FlatSettings:
    """{"train": {"lr": 1}} as {"train.lr": 1}."""
    flat: FlatSettings = {}
    for key, value in document.items():
        if isinstance(value, dict):
            flat |= {f"{key}.{inner}": item for inner, item in flatten(value).items()}
        else:
            flat[key] = value
    return flat


def nest(settings: FlatSettings) -> Document:
    """The inverse of `flatten`, for keys with at most one dot."""
    document: Document = {}
    for key, value in settings.items():
        section, _, name = key.rpartition(".")
        (document.setdefault(section, {}) if section else document)[name] = value
    return document


def differences(settings: FlatSettings, reference: FlatSettings) -> FlatSettings:
    """The settings that are not as in `reference`; None for one that only it has."""
    keys = reference | settings
    return {key: settings.get(key) for key in keys if settings.get(key) != reference.get(key)}


def as_options(settings: FlatSettings) -> list[str]:
    """--set options, quoted for a shell."""
    changes = settings.items()
    return [f"--set {shlex.quote(f'{k}={_toml(v)}')}" for k, v in changes if v is not None]


def _toml(value: object) -> str:
    # JSON is TOML for these values, but for one control character that JSON leaves bare.
    return json.dumps(value, ensure_ascii=False).replace("\x7f", "\\u007f")
