"""The runs of a sweep: how far each has come, and the commands that take it further."""

import os
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from metamix_zoo.corruptions.names import SEVERITIES, select
from metamix_zoo.data.datasets import load_dataset
from metamix_zoo.data.migration import old_run_dataset
from metamix_zoo.data.split import Dataset
from metamix_zoo.documents import History, Results, read_config, read_history, read_results
from metamix_zoo.errors import ZooError
from metamix_zoo.outputs import check_output, starts_with
from metamix_zoo.recipe.schema import OWN_DATA, Recipe
from metamix_zoo.text import printable
from metamix_zoo.training.run_folder import check_usable
from metamix_zoo.zoo.checkpoint import CONFIG, HISTORY, RESULTS, WEIGHTS, task_folder
from metamix_zoo.zoo.tensor_file import read_tensors

DONE, TRAINED, NEW = "done", "trained, not scored", "not started"

Command = list[str]  # the arguments of `metamix-zoo`
Fingerprint = tuple[list[str], str, str]  # of a data set: its classes, training and test images

is_log = starts_with(re.compile(r"\$ (\w+=\S* )*metamix-zoo "))


@dataclass(frozen=True)
class SweepOptions:
    """What the runs of a sweep share."""

    out: Path = Path("runs")
    assignments: tuple[str, ...] = ()
    data_dir: Path | None = None
    corruptions: str = "all"
    limit: int | None = None
    keep_tasks: bool = False
    overwrite: bool = False
    plugins: tuple[str, ...] = ()  # as `load_plugins` returns them
    # Each data set is read once in a sweep, however many runs have it.
    fingerprints: dict[str, Fingerprint] = field(default_factory=dict, compare=False)

    @property
    def logs(self) -> Path:
        return self.out / "logs"


@dataclass(frozen=True)
class Job:
    name: str
    source: str  # the recipe's name or file
    assignments: tuple[str, ...]  # the shared ones, and its point of the grid
    recipe: Recipe
    options: SweepOptions

    @property
    def folder(self) -> Path:
        return self.options.out / self.name

    @property
    def log(self) -> Path:
        """Outside the run's folder, which has to be empty when training starts."""
        return self.options.logs / f"{self.name}.log"

    def state(self) -> str:
        """Raises ZooError if the folder holds anything but this run, on this data."""
        history = self._history()
        trained = history and history.get("finished") and (self.folder / WEIGHTS).is_file()
        # A finished run needs no training state, which people delete to save space.
        if not (history and trained and Recipe.from_document(history["recipe"]) == self.recipe):
            check_usable(self.folder, self.recipe)
        if history:
            self._check_data()
            self._check_kept_tasks(history)
        if trained and self._is_scored():
            return DONE
        check_output(self.log, is_log, self.options.overwrite)
        if trained or not history:
            return TRAINED if trained else NEW
        return f"paused at step {history['steps']:,} of {history['total_steps']:,}"

    def commands_left(self, on_gpu: bool) -> Iterator[Command]:
        """Each is worked out once the one before it has run."""
        options, folder, state = self.options, str(self.folder.absolute()), self.state()
        # Under `auto`, a run would take the CPU in place of a card that does not work.
        shared = ["--device=cuda"] if on_gpu else []
        shared += [f"--plugin={plugin}" for plugin in options.plugins]
        data = [f"--data-dir={options.data_dir}"] if options.data_dir else []
        if state not in (TRAINED, DONE):
            train = ["train", self.source, f"--seed={self.recipe.train.seed}", f"--out={folder}"]
            train += [f"--set={assignment}" for assignment in self.assignments]
            train += ["--keep-tasks"] if options.keep_tasks else []
            yield [*train, *data, *shared]
        if state != DONE:
            score = ["eval", folder, f"--corruptions={options.corruptions}"]
            score += data if self.recipe.data.name != OWN_DATA else []  # it keeps its test images
            score += [f"--limit={options.limit}"] if options.limit else []
            score += ["--backward-transfer"] if self._has_backward_transfer() else []
            score += ["--overwrite"] if options.overwrite else []
            yield [*score, *shared]

    def _history(self) -> History | None:
        return read_history(self.folder / HISTORY) if (self.folder / HISTORY).is_file() else None

    def _check_data(self) -> None:
        """By content: the same path may hold other images, and another path the same ones."""
        data, data_dir, known = self.recipe.data, self.options.data_dir, self.options.fingerprints
        config = read_config(self.folder / CONFIG)
        stored = config["data"]
        if old_run_dataset(self.folder, data_dir):
            return
        if (key := f"{data.name} {data.size} {data.own}") not in known:
            known[key] = _fingerprint(load_dataset(data.name, data_dir, data.size, data.own))
        if known[key] != (
            config["label_names"],
            stored["train_fingerprint"],
            stored["test_fingerprint"],
        ):
            source = data_dir or os.environ.get("METAMIX_ZOO_DATA") or data.name
            raise ZooError(
                f"{self.folder} holds a run on other data than is now in {source}; pass what it "
                "began with as --data-dir, or choose another folder with --out"
            )

    def _check_kept_tasks(self, history: History) -> None:
        ended = sum(end <= history["steps"] for end in history["task_ends"][:-1])
        kept = all((task_folder(self.folder, task) / WEIGHTS).is_file() for task in range(ended))
        if self.options.keep_tasks and not kept:
            raise ZooError(
                f"{self.folder} was trained without --keep-tasks; choose another folder with --out"
            )

    def _has_backward_transfer(self) -> bool:
        """Not for a run that learns all of its tasks at once."""
        wanted = self.options.keep_tasks and bool(select(self.options.corruptions))
        return wanted and len(read_history(self.folder / HISTORY)["task_ends"]) > 1

    def _is_scored(self) -> bool:
        weights = read_tensors(self.folder / WEIGHTS)[1]["sha256"]
        for path in (self.folder / RESULTS).glob("*.json"):
            try:
                results = read_results(path)
                if results["model"]["sha256"] == weights and self._asks_for(results):
                    return True
            except (ValueError, KeyError, TypeError):
                continue  # a damaged or foreign file is no score
        return False

    def _asks_for(self, results: Results) -> bool:
        data, corruptions, limit = results["data"], results["corruptions"], self.options.limit
        limit_takes_all = limit is not None and limit >= data["images"] and not data["limit"]
        split, own = "test", read_history(self.folder / HISTORY)["data"]
        own_images = own["test_fingerprint"]
        if self.recipe.data.validation:
            split, own_images = "validation", own["train_fingerprint"]
        return (
            (data["limit"] == limit or limit_takes_all)
            and (data["split"], data["fingerprint"]) == (split, own_images)
            and not results.get("custom")  # other tasks, or another precision
            and set(corruptions["names"]) == set(select(self.options.corruptions))
            and tuple(corruptions["severities"]) == SEVERITIES
            and (corruptions["source"], corruptions["seed"]) == ("generated", 0)
            and (
                not self._has_backward_transfer()
                or "backward_transfer" in (results["robust"] or ())
            )
        )


def _fingerprint(dataset: Dataset) -> Fingerprint:
    return list(dataset.classes), dataset.train.fingerprint, dataset.test.fingerprint


class Status:
    """By job name: the state of each run that can go on, and the cause of each failure."""

    def __init__(self, jobs: Sequence[Job], failures: dict[str, str] | None = None) -> None:
        self.jobs, self.failures = jobs, dict(failures or {})
        self.states: dict[str, str] = {}
        for job in jobs:
            try:
                if job.name not in self.failures:
                    self.states[job.name] = job.state()
            except (ValueError, OSError) as error:
                self.failures[job.name] = str(error)
        self.left = [job for job in jobs if self.states.get(job.name, DONE) != DONE]

    def summary(self) -> str:
        states = self.states | {name: f"failed: {why}" for name, why in self.failures.items()}
        width, left = max(map(len, states)), len(self.left)
        lines = [printable(f"{job.name:{width}}  {states[job.name]}") for job in self.jobs]
        total = f"{len(self.states) - left} done, {left} left, {len(self.failures)} failed"
        return "\n".join([*lines, total])
