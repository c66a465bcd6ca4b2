"""Finding results in runs, folders of runs, zoo models and files."""

from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import TypeVar

from metamix_zoo.documents import (
    Config,
    History,
    ModelInfo,
    read_config,
    read_history,
    read_results,
)
from metamix_zoo.errors import ZooError
from metamix_zoo.evaluation.results import FULL_BENCHMARK
from metamix_zoo.recipe.schema import OWN_DATA
from metamix_zoo.report.result import Result
from metamix_zoo.zoo.checkpoint import CONFIG, HISTORY, RESULTS, WEIGHTS
from metamix_zoo.zoo.hub import HubId, download
from metamix_zoo.zoo.loading import locate
from metamix_zoo.zoo.tensor_file import read_tensors

Stored = TypeVar("Stored", Config, History)


class FoundResults:
    """The usable results, and a line for each thing that was left out."""

    def __init__(self, sources: Sequence[str | Path]) -> None:
        self.results: list[Result] = []
        self.left_out: list[str] = []
        self._visited: set[Path] = set()
        self._checksums: dict[Path, str] = {}
        for source in sources:
            home = locate(source)
            path = home if isinstance(home, Path) else _fetch_benchmark(home)
            if not path.is_dir():
                self._add_file(path)
            elif not self._add_folder(path):
                raise ZooError(f"there are no runs or results in {path}")
        if not self.results:
            reason = self.left_out[0] if self.left_out else "name a run or a results file"
            raise ZooError(f"nothing to report: {reason}")

    def _add_folder(self, folder: Path) -> bool:
        """Whether there was a run or a results file in it, usable or not."""
        if not self._is_first_visit(folder):
            return True
        is_model = (folder / WEIGHTS).is_file()
        files = sorted(
            (folder / RESULTS if is_model else folder).glob("*.json"), key=lambda p: p.stem
        )
        # Elsewhere than in a run's own results, other programs' JSON is to be expected.
        files = [path for path in files if is_model or _looks_like_results(path)]
        for path in files:
            try:
                self._add_file(path)
            except ZooError as error:
                self.left_out.append(str(error))
        if is_model:
            if not files:
                self.left_out.append(f"{folder} has no results; score it with `metamix-zoo eval`")
            return True
        inner = [path for path in sorted(folder.glob("[!.]*")) if path.is_dir()]
        return any([*map(self._add_folder, inner), *files])

    def _add_file(self, path: Path) -> None:
        if not self._is_first_visit(path):
            return
        result, run = read_result(path), run_of(path)
        if (run / WEIGHTS).is_file() and result.sha256 != self._checksum(run):
            self.left_out.append(f"{path} is of other weights than its run's; score it again")
        else:
            self.results.append(result)

    def _checksum(self, folder: Path) -> str:
        if folder not in self._checksums:
            self._checksums[folder] = read_tensors(folder / WEIGHTS)[1]["sha256"]
        return self._checksums[folder]

    def _is_first_visit(self, path: Path) -> bool:
        is_new = path.resolve() not in self._visited
        self._visited.add(path.resolve())
        return is_new


def read_result(path: Path) -> Result:
    document, run = read_results(path), run_of(path)
    try:
        model = document["model"]
        history = _of_this_model(read_history, run / HISTORY, model, "recipe", "steps")
        return Result.parse(path, document, history, _parent(run, model))
    except (AttributeError, KeyError, TypeError, ValueError) as error:
        raise ZooError(f"{path} is not a results file of `metamix-zoo eval`") from error


def run_of(path: Path) -> Path:
    folder = path.absolute().parent
    return folder.parent if folder.name == RESULTS and not (folder / HISTORY).is_file() else folder


def _fetch_benchmark(source: HubId) -> Path:
    """A published model's full results, with the same commit's other JSON cached beside them."""
    commit = HubId(source.repo, download(source, HISTORY).parent.name)
    download(commit, CONFIG)
    return download(commit, f"{RESULTS}/{FULL_BENCHMARK}")


def _looks_like_results(path: Path) -> bool:
    """By its start alone, so that a truncated file is reported rather than passed over."""
    if path.name in (CONFIG, HISTORY) or not path.is_file():
        return False
    with path.open("rb") as file:
        start = file.read(4096)
    return b'"by_corruption"' in start or (b'"format_version"' in start and b'"model"' in start)


def _of_this_model(
    read: Callable[[Path], Stored], path: Path, model: Mapping[str, object], *keys: str
) -> Stored | None:
    """The document at `path`, if it agrees with the results' `model` in these keys."""
    try:
        document = read(path)
    except (ZooError, OSError):
        return None  # the scores stand without it
    return (
        document if all(key in model and document.get(key) == model[key] for key in keys) else None
    )


def _parent(run: Path, model: ModelInfo) -> str | None:
    """The checksum of the model that this one extends."""
    origin = (
        model if "extends" in model else _of_this_model(read_config, run / CONFIG, model, "recipe")
    )
    if origin is not None:
        return parent.get("sha256") if (parent := origin.get("extends")) else None
    # Results of format 3 do not say. An extension has its own images, and tasks by class name.
    data = model.get("recipe", {}).get("data", {})
    if (
        data.get("name") == OWN_DATA
        and isinstance(data["tasks"], list)
        and isinstance(data["tasks"][0], list)
    ):
        return f"?{model['sha256']}"
    return None
