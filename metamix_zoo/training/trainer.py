"""The one trainer: every recipe goes through this loop."""

import signal
import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch

from metamix_zoo.data.datasets import load_dataset
from metamix_zoo.devices import describe_hardware, pick_device, pick_precision
from metamix_zoo.evaluation.tables import matrix_table
from metamix_zoo.files import Document
from metamix_zoo.progress import Bar, Reporter, duration
from metamix_zoo.recipe.compose import load_recipe
from metamix_zoo.recipe.parts import part
from metamix_zoo.recipe.schema import Recipe
from metamix_zoo.training.accelerate import Step, accelerate
from metamix_zoo.training.curriculum import Curriculum
from metamix_zoo.training.run import Run
from metamix_zoo.training.run_folder import check_usable, claim, default_folder
from metamix_zoo.training.stopping import StopRequests
from metamix_zoo.zoo.checkpoint import make_config

SAVE_SECONDS = 180
_LOG_ENTRIES = 400


@dataclass(frozen=True)
class TrainResult:
    folder: Path
    finished: bool
    history: Document  # the content of training.json


def train(
    recipe: Recipe | str | Path,
    out: Path | str | None = None,
    *,
    overrides: Mapping[str, Any] | None = None,
    data_dir: Path | str | None = None,
    device: str | torch.device = "auto",
    max_steps: int | None = None,
    time_limit: float | None = None,
    keep_tasks: bool = False,
    compile: bool | None = None,
    quiet: bool = False,
) -> TrainResult:
    """Train a recipe in the folder `out`, or go on with the run that is there.

    `max_steps` (a total) and `time_limit` (seconds) pause the run and leave a loadable model.
    Ctrl-C and SIGTERM take their usual effect once the run is saved. `compile` is on by default
    on a GPU only.
    """
    stop = StopRequests(time_limit)
    recipe = load_recipe(recipe, overrides)
    folder = default_folder(recipe) if out is None else Path(out).expanduser()
    check_usable(folder, recipe)
    device = pick_device(device)
    dataset = load_dataset(recipe.data.name, data_dir, recipe.data.size)
    curriculum = Curriculum(recipe, dataset)
    config = make_config(recipe, dataset, curriculum.tasks)
    with claim(folder, recipe, config):
        run = Run(folder, recipe, config, curriculum)
        compile = device.type == "cuda" if compile is None else compile
        with stop:
            Trainer(run, recipe, device, Reporter(quiet), keep_tasks).go(stop, max_steps, compile)
    if stop.signal is not None:
        signal.raise_signal(stop.signal)
    return TrainResult(folder, run.finished, run.summary())


class Trainer:
    def __init__(
        self, run: Run, recipe: Recipe, device: torch.device, reporter: Reporter, keep_tasks: bool
    ) -> None:
        self.run, self.recipe, self.device = run, recipe, device
        self.reporter, self.keep_tasks = reporter, keep_tasks
        self.curriculum = run.curriculum
        self.precision = pick_precision(recipe.train.precision, device)
        self.log_interval = max(1, min(self.curriculum.total_steps // _LOG_ENTRIES, 100))
        self.logged: Document = {}
        self.clock = time.monotonic()

    def go(self, stop: StopRequests, max_steps: int | None, compile: bool) -> None:
        run, total = self.run, self.curriculum.total_steps
        last_step = total if max_steps is None else min(max_steps, total)
        if run.saved_steps is None:
            run.save()
        else:
            run.write_model_and_history()
        if run.steps < last_step:
            verb = f"Resuming at step {run.steps:,} of" if run.steps else "Training for"
            self.reporter.say(f"{self.recipe.name}: {verb} {total:,} steps on {self.device}")
            self._train_until(last_step, lambda: stop.requested, compile)
        if run.finished:
            self.reporter.say(f"Finished: the model is in {run.folder}")
        else:
            self.reporter.say(
                f"Paused at step {run.steps:,} of {total:,} and saved in {run.folder}; "
                "the same command resumes"
            )

    def _train_until(self, last_step: int, stopped: Callable[[], bool], compile: bool) -> None:
        run = self.run
        hardware = describe_hardware(self.device, self.precision)
        if hardware not in run.history["hardware"]:
            run.history["hardware"].append(hardware)
        images, labels = self._place_data()
        step: Step = run.step.place(self.device, self.precision)
        first_step = run.steps
        with torch.enable_grad(), torch.backends.cudnn.flags(enabled=True, benchmark=True):
            if compile:
                self.reporter.say("Compiling the step; the first time takes a few minutes")
                rows = self.curriculum.rest_of_epoch(run.steps)[0][0].to(images.device)
                example = images[rows].to(self.device), labels[rows].to(self.device)
                step = accelerate(run.step, *example, self.reporter.say)
            with self.reporter.bar(self.curriculum.total_steps, run.steps) as bar:
                while run.steps < last_step and not stopped():
                    epoch, lr = self.curriculum.rest_of_epoch(run.steps)
                    run.meet_task(self.curriculum.tasks_done(run.steps))
                    run.step.learner.optimizer.lr.fill_(lr)
                    for rows in epoch[: last_step - run.steps].to(images.device):
                        step(images[rows].to(self.device), labels[rows].to(self.device))
                        run.history["steps"] += 1
                        if run.steps == first_step + 1:
                            self._warn_if_slow(bar)
                        self._after_step(bar)
                        if stopped():
                            break
        if run.saved_steps != run.steps:
            self._save()

    def _place_data(self) -> tuple[torch.Tensor, torch.Tensor]:
        """On the device, unless the images would take more than half of a GPU's free memory."""
        split = self.curriculum.dataset.train
        on_gpu = self.device.type == "cuda"
        if on_gpu and 2 * split.images.numel() < torch.cuda.mem_get_info(self.device)[0]:
            return split.images.to(self.device), split.labels.to(self.device)
        return split.images, split.labels

    def _after_step(self, bar: Bar) -> None:
        run = self.run
        task_ended = self.curriculum.tasks_done(run.steps) > run.tasks_scored
        if task_ended or run.steps % self.log_interval == 0:
            self.logged = run.flush_log()
        shown = "".join(f"  {n} {self.logged[n]:.2f}" for n in ("loss", "m") if n in self.logged)
        bar.update(run.steps, f"task {run.tasks_scored + 1}/{len(self.curriculum.tasks)}{shown}")
        if task_ended:
            run.score_task()
            if self.keep_tasks:
                run.keep_task()
            self.reporter.say(matrix_table(run.history))
        if task_ended or time.monotonic() - self.clock >= SAVE_SECONDS:
            self._save()

    def _save(self) -> None:
        now = time.monotonic()
        self.run.history["seconds"] = round(self.run.history["seconds"] + now - self.clock, 1)
        self.clock = now
        self.run.save()

    def _warn_if_slow(self, bar: Bar) -> None:
        if self.recipe.protocol != "paper" or self.device.type != "cpu":
            return
        message = (
            f"A .paper recipe is meant for a GPU: on this CPU it will take about "
            f"{duration(bar.seconds_left(self.run.steps))}."
        )
        if "in1k" in part("data", self.recipe.data.name)["protocols"]:
            message += f" {self.recipe.name.partition('.')[0]}.in1k is the recipe for a CPU."
        self.reporter.say(message)
