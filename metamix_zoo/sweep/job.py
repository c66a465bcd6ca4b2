"""One run of a sweep: how far it has come, and the commands that take it further."""

from dataclasses import dataclass
from pathlib import Path

from metamix_zoo.corruptions.names import SEVERITIES, select
from metamix_zoo.files import Document, read_document
from metamix_zoo.recipe.schema import Recipe
from metamix_zoo.training.run_folder import check_usable
from metamix_zoo.zoo.checkpoint import HISTORY, RESULTS, WEIGHTS
from metamix_zoo.zoo.tensor_file import read_tensors

DONE, TRAINED, NEW = "done", "trained, not scored", "not started"

Command = list[str]  # the arguments of `metamix-zoo`


@dataclass(frozen=True)
class Options:
    """What the runs of a sweep share."""

    out: Path = Path("runs")
    assignments: tuple[str, ...] = ()
    data_dir: Path | None = None
    corruptions: str = "all"
    limit: int | None = None

    @property
    def logs(self) -> Path:
        return self.out / "logs"


@dataclass(frozen=True)
class Job:
    name: str
    source: str  # the recipe's name or file
    recipe: Recipe
    options: Options

    @property
    def folder(self) -> Path:
        return self.options.out / self.name

    @property
    def log(self) -> Path:
        """Outside the run's folder, which has to be empty when training starts."""
        return self.options.logs / f"{self.name}.log"

    def state(self) -> str:
        """Raises ZooError if the folder holds anything but this run."""
        has_history = (self.folder / HISTORY).is_file()
        history = read_document(self.folder / HISTORY) if has_history else {}
        # A finished run needs no training state, which people delete to save space.
        if history.get("finished") and Recipe.from_document(history["recipe"]) == self.recipe:
            return DONE if self._is_scored() else TRAINED
        check_usable(self.folder, self.recipe)
        if not history:
            return NEW
        return f"paused at step {history['steps']:,} of {history['total_steps']:,}"

    def commands_left(self) -> list[Command]:
        options, folder = self.options, str(self.folder.absolute())
        data = [f"--data-dir={options.data_dir}"] if options.data_dir else []
        limit = [f"--limit={options.limit}"] if options.limit else []
        train = ["train", self.source, f"--seed={self.recipe.train.seed}", f"--out={folder}", *data]
        train += [f"--set={assignment}" for assignment in options.assignments]
        score = ["eval", folder, f"--corruptions={options.corruptions}", *data, *limit]
        return {DONE: [], TRAINED: [score]}.get(self.state(), [train, score])

    def _is_scored(self) -> bool:
        weights = read_tensors(self.folder / WEIGHTS)[1]["sha256"]
        for path in (self.folder / RESULTS).glob("*.json"):
            try:
                results = read_document(path)
                if results["model"]["sha256"] == weights and self._asks_for(results):
                    return True
            except (ValueError, KeyError):
                continue  # a damaged or foreign file is no score
        return False

    def _asks_for(self, results: Document) -> bool:
        data, corruptions, limit = results["data"], results["corruptions"], self.options.limit
        limit_takes_all = limit is not None and limit >= data["images"] and not data["limit"]
        return (
            (data["limit"] == limit or limit_takes_all)
            and data["split"] == ("validation" if self.recipe.data.validation else "test")
            and set(corruptions["names"]) == set(select(self.options.corruptions))
            and tuple(corruptions["severities"]) == SEVERITIES
            and (corruptions["source"], corruptions["seed"]) == ("generated", 0)
        )
