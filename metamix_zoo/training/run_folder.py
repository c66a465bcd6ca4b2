"""A run on disk: a model folder, plus its history and the state that resuming needs."""

import shlex
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from filelock import FileLock, Timeout

from metamix_zoo.documents import Config, read_config
from metamix_zoo.errors import ZooError
from metamix_zoo.files import PARTIAL_SUFFIX, write_document
from metamix_zoo.recipe.flat import as_options, differences
from metamix_zoo.recipe.migration import settings_of
from metamix_zoo.recipe.schema import Recipe
from metamix_zoo.zoo.checkpoint import CONFIG, WEIGHTS

STATE = "state.safetensors"
_LOCK = ".lock"


def default_folder(recipe: Recipe) -> Path:
    return Path("runs") / f"{recipe.name}-seed{recipe.train.seed}"


def check_usable(folder: Path, recipe: Recipe) -> None:
    """Refuse a folder that holds anything but a run of this very recipe."""
    if folder.exists() and not folder.is_dir():
        raise ZooError(f"{folder} is a file; choose a folder with --out")
    if not (folder / CONFIG).is_file():
        if any(not path.name.startswith(".") for path in folder.glob("*")):
            raise ZooError(f"{folder} is not empty and is not a run; choose another with --out")
        return
    config = read_config(folder / CONFIG)
    stored, wanted = settings_of(config.get("recipe", {})), settings_of(recipe.to_document())
    if changes := differences(stored, wanted):
        told = [f"{key} is {old!r} there, {wanted.get(key)!r} here" for key, old in changes.items()]
        remedy = "choose another folder with --out"
        if config.get("name") == recipe.name:  # as the release that began it named it
            # Defaults change between releases, so the command that began a run may not resume it.
            options = [*as_options(changes), f"--out {shlex.quote(str(folder))}"]
            remedy += f", or go on with that run by adding {' '.join(options)}"
        raise ZooError(f"{folder} holds a run of other settings ({'; '.join(told[:3])}); {remedy}")
    if (folder / WEIGHTS).exists() and not (folder / STATE).exists():
        raise ZooError(
            f"{folder} holds a model without its {STATE}, so it cannot be resumed; "
            "choose another folder with --out"
        )


@contextmanager
def lock_run_folder(folder: Path, recipe: Recipe, config: Config) -> Iterator[Config]:
    """Hold the folder against other processes, for a run with this configuration.

    Yields the configuration as the folder has it, in the format of the release that began the run.
    """
    check_usable(folder, recipe)
    folder.mkdir(parents=True, exist_ok=True)
    try:
        lock = FileLock(folder / _LOCK).acquire(blocking=False)
    except Timeout as error:
        raise ZooError(f"another process is training in {folder}") from error
    with lock:
        if not (folder / CONFIG).is_file():
            write_document(folder / CONFIG, config)
        stored = read_config(folder / CONFIG)
        if _data_of(stored) != _data_of(config):
            raise ZooError(
                f"{folder} holds a run on other data; pass what it began with, or "
                "choose another folder with --out"
            )
        for left_by_a_kill in folder.rglob(f".*{PARTIAL_SUFFIX}"):
            left_by_a_kill.unlink()
        try:
            yield stored
        finally:
            if [*folder.glob("[!.]*")] == [folder / CONFIG]:  # never begun: let other settings in
                (folder / CONFIG).unlink()


def _data_of(config: Config) -> list[object]:
    """The rest follows from the recipe, in the words of whichever release began the run."""
    parent = config["extends"]["sha256"] if "extends" in config else None
    return [config["data"], config["label_names"], config["tasks"], parent]
