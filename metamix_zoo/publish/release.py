"""What of a run is shared: an explicit list, so never the state, which holds training images."""

from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path, PurePosixPath, PureWindowsPath

from metamix_zoo.documents import Results, read_history, read_results
from metamix_zoo.errors import ZooError
from metamix_zoo.recipe.flat import flatten
from metamix_zoo.zoo.checkpoint import (
    CONFIG,
    HISTORY,
    RESULTS,
    WEIGHTS,
    check_probe,
    load_model,
    part_file,
)
from metamix_zoo.zoo.model import ZooModel


@dataclass(frozen=True)
class Release:
    model: ZooModel
    results: dict[str, Results]
    files: dict[str, bytes]
    left_out: list[str]  # files under results/ that are not results of these weights


def collect(run: Path) -> Release:
    model = load_model(run)
    check_probe(model)
    history = read_history(run / HISTORY)
    if history.get("steps") != model.header["steps"]:
        raise ZooError(f"{run / HISTORY} is not of these weights; run the same `train` again")
    candidates = [f"{RESULTS}/{path.name}" for path in sorted((run / RESULTS).glob("*.json"))]
    results = {name: found for name in candidates if (found := _results_of(model, run / name))}
    for name, document in {CONFIG: model.config, HISTORY: history, **results}.items():
        for text in set(_strings(document)) - set(model.class_names):
            if PurePosixPath(text).is_absolute() or PureWindowsPath(text).is_absolute():
                raise ZooError(f"{run / name} holds the local path {text}, so it is not shared")
    names = [CONFIG, WEIGHTS, *map(part_file, model.parts), HISTORY, *results]
    files = {name: (run / name).read_bytes() for name in names}
    return Release(model, results, files, [n for n in candidates if n not in results])


def belongs_to_weights(name: str) -> bool:
    """Whether a file left by an earlier release would mislead beside new weights."""
    return name == part_file("mixer") or (name.startswith(f"{RESULTS}/") and name.endswith(".json"))


def _results_of(model: ZooModel, path: Path) -> Results | None:
    try:
        document = read_results(path)
    except ZooError:
        return None
    matches = flatten(dict(document)).get("model.sha256") == model.header["sha256"]
    return document if matches and "clean" in document else None


def _strings(value: object) -> Iterator[str]:
    if isinstance(value, str):
        yield value
    elif isinstance(value, dict | list):
        for item in [*value, *value.values()] if isinstance(value, dict) else value:
            yield from _strings(item)
