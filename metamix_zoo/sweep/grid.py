"""`--grid KEY=A,B,C`: a run for each combination of values, and a short name for it."""

import json
import re
from collections.abc import Sequence
from itertools import product
from math import prod

from metamix_zoo.errors import ZooError
from metamix_zoo.recipe.flat import flatten
from metamix_zoo.recipe.schema import Recipe
from metamix_zoo.text import short_digest

Point = dict[str, str]  # a value for each key, as typed

_MOST_POINTS = 1000
_LONGEST_VALUE = 32
_TOKEN = re.compile(r""""(?:\\.|[^"\\])*"|'[^']*'|.""", re.DOTALL)


def grid_points(axes: Sequence[str]) -> list[Point]:
    """With no axis there is one point, which changes nothing."""
    values: dict[str, list[str]] = {}
    for axis in axes:
        key, _, text = (piece.strip() for piece in axis.partition("="))
        if not key or not text:
            raise ZooError(f"--grid takes key=a,b,c, such as train.lr=0.1,0.03, not {axis!r}")
        if key in values:
            raise ZooError(f"--grid has {key} twice; give all of its values at once")
        values[key] = _split(text)
    if (count := prod(map(len, values.values()))) > _MOST_POINTS:
        raise ZooError(f"--grid has {count:,} combinations; the most is {_MOST_POINTS:,}")
    return [dict(zip(values, point, strict=True)) for point in product(*values.values())]


def _split(text: str) -> list[str]:
    """At the commas outside of brackets and quotes."""
    values, depth = [""], 0
    for token in _TOKEN.findall(text):
        depth += (token == "[") - (token == "]")
        if token == "," and not depth:
            values.append("")
        else:
            values[-1] += token
    if depth or not all(map(str.strip, values)):
        raise ZooError(f'--grid has an open bracket or no value in {text!r}; empty text is ""')
    return values


def run_name(recipe: Recipe, point: Point) -> str:
    """As `train` names a run, with the grid's values as the recipe reads them: 1e-1 is 0.1."""
    settings = flatten(recipe.to_document())
    keys = sorted(key for key in point if key != "protocol" and not key.endswith(".name"))
    short = [key.rpartition(".")[2] for key in keys]
    pieces = [
        f"{name if short.count(name) == 1 else key}={_spelt(settings.get(key, point[key]))}"
        for key, name in zip(keys, short, strict=True)
    ]
    return "-".join([recipe.name, *pieces, f"seed{recipe.train.seed}"])


def _spelt(value: object) -> str:
    """Safe in a file's name and in a shell."""
    text = json.dumps(value, ensure_ascii=False, separators=("+", "+")).strip('[]"')
    text = re.sub(r"[^\w.+-]+", "_", text.removesuffix(".0") if type(value) is float else text)
    if len(text) > _LONGEST_VALUE:
        return f"{text[: _LONGEST_VALUE - 9]}_{short_digest(value)}"
    return text or "none"
