"""The one training loop: every recipe goes through it."""

import signal
import time
from dataclasses import dataclass, field, replace
from pathlib import Path

import torch
from torch import Tensor

from metamix_zoo.devices import describe_hardware, exact_float32, pick_precision
from metamix_zoo.documents import History
from metamix_zoo.evaluation.terminal import matrix_table
from metamix_zoo.progress import Bar, Reporter, duration
from metamix_zoo.randomness import label_salt
from metamix_zoo.recipe.parts import part
from metamix_zoo.training.accelerate import accelerate
from metamix_zoo.training.parity import Step
from metamix_zoo.training.run import Plan, Run
from metamix_zoo.training.run_folder import lock_run_folder
from metamix_zoo.training.stopping import StopRequests
from metamix_zoo.training.tensorboard import write_events

SAVE_SECONDS = 180
_LOG_ENTRIES = 400
_STEPS_WORTH_COMPILING = 10_000


@dataclass(frozen=True)
class RunOptions:
    """How a run is executed. Unlike a recipe's settings, these may change when it resumes."""

    device: torch.device
    max_steps: int | None = None
    keep_tasks: bool = False
    compile: bool | None = None
    tensorboard: bool = False
    stop: StopRequests = field(default_factory=StopRequests)
    reporter: Reporter = field(default_factory=Reporter)


@dataclass(frozen=True)
class TrainResult:
    folder: Path
    finished: bool
    history: History


def execute(plan: Plan, folder: Path, options: RunOptions) -> TrainResult:
    with lock_run_folder(folder, plan.recipe, plan.config) as config:
        run = Run(folder, replace(plan, config=config))
        gpus = [options.device] if options.device.type == "cuda" else []
        with options.stop, torch.random.fork_rng(gpus):
            _Loop(run, plan, options).go()
    if options.stop.signal is not None:
        signal.raise_signal(options.stop.signal)
    return TrainResult(folder, run.finished, run.summary())


class _Loop:
    def __init__(self, run: Run, plan: Plan, options: RunOptions) -> None:
        self.run, self.recipe, self.schedule = run, plan.recipe, plan.schedule
        self.options, self.device, self.say = options, options.device, options.reporter.say
        self.log_interval = max(1, min(self.schedule.total_steps // _LOG_ENTRIES, 100))
        self.logged: dict[str, float] = {}
        self.clock = time.monotonic()

    def go(self) -> None:
        for line in self.schedule.dataset.notes:
            self.say(line)
        run, total, most = self.run, self.schedule.total_steps, self.options.max_steps
        last_step = total if most is None else min(most, total)
        if run.saved_steps is None:
            run.save()
        else:
            run.write_model_and_history()
        self._write_events()
        if run.steps < last_step:
            verb = f"resuming at step {run.steps:,} of" if run.steps else "training for"
            self.say(f"{self.recipe.name}: {verb} {total:,} steps on {self.device}")
            with torch.enable_grad(), exact_float32(self.device, tune=True):
                self._train_until(last_step)
        if run.saved_steps != run.steps:
            self._save()
        if run.finished:
            self.say(f"Finished: the model is in {run.folder}")
        else:
            self.say(
                f"Paused at step {run.steps:,} of {total:,} and saved in {run.folder}; "
                "the same command resumes"
            )

    def _train_until(self, last_step: int) -> None:
        run, stop = self.run, self.options.stop
        images, labels = self._place_data()

        def batch(rows: Tensor) -> tuple[Tensor, Tensor]:
            return images[rows].to(self.device), labels[rows].to(self.device)

        step = self._prepare_step(batch(self.schedule.rest_of_epoch(run.steps)[0][0]))
        first_step = run.steps
        with self.options.reporter.bar(self.schedule.total_steps, run.steps) as bar:
            while run.steps < last_step and not stop.requested:
                epoch, lr = self.schedule.rest_of_epoch(run.steps)
                self._seed_torch()
                run.begin_epoch()
                run.step.learner.optimizer.lr.fill_(lr)
                for rows in epoch[: last_step - run.steps].to(images.device):
                    self._seed_torch()
                    step(*batch(rows))
                    run.history["steps"] += 1
                    if run.steps == first_step + 1:
                        self._warn_if_slow(bar)
                    self._after_step(bar)
                    if stop.requested:
                        break

    def _seed_torch(self) -> None:
        """For dropout and users' parts, whose draws must not depend on where a run resumed."""
        seed = label_salt(f"{self.recipe.train.seed} {self.run.steps}")
        torch.default_generator.manual_seed(seed)
        if self.device.type == "cuda":
            torch.cuda.manual_seed(seed)

    def _place_data(self) -> tuple[Tensor, Tensor]:
        """On the device, unless the images would take more than half of a GPU's free memory."""
        split = self.schedule.dataset.train
        on_gpu = self.device.type == "cuda"
        if on_gpu and 2 * split.images.numel() < torch.cuda.mem_get_info(self.device)[0]:
            return split.images.to(self.device), split.labels.to(self.device)
        return split.images, split.labels

    def _prepare_step(self, example: tuple[Tensor, Tensor]) -> Step:
        precision = pick_precision(self.recipe.train.precision, self.device)
        hardware = describe_hardware(self.device, precision)
        if hardware not in self.run.history["hardware"]:
            self.run.history["hardware"].append(hardware)
        step = self.run.step.place(self.device, precision)
        compile = self.options.compile
        if not step.capturable:
            if compile:
                self.say("The learner or the augmentation is not capturable, so it runs eagerly")
            return step
        if compile is False or (compile is None and self.device.type != "cuda"):
            return step
        compile = bool(compile) or self.schedule.total_steps >= _STEPS_WORTH_COMPILING
        if compile:
            self.say("Compiling the step; the first time takes a minute or two")
        self.run.begin_epoch()
        return accelerate(step, *example, self.say, compile=compile)

    def _after_step(self, bar: Bar) -> None:
        run, tasks = self.run, len(self.schedule.tasks)
        phase_ended = run.steps in self.schedule.phase_ends
        if phase_ended or run.steps % self.log_interval == 0:
            self.logged = run.flush_log()
        shown = "".join(f"  {name} {mean:.2f}" for name, mean in [*self.logged.items()][:2])
        bar.update(run.steps, f"task {min(run.tasks_done + 1, tasks)}/{tasks}{shown}")
        if phase_ended:
            with exact_float32(self.device):  # too few passes to repay tuning
                run.end_phase()
            if self.options.keep_tasks:
                run.keep_task()
            self.say(matrix_table(run.history))
        if phase_ended or time.monotonic() - self.clock >= SAVE_SECONDS:
            self._save()

    def _save(self) -> None:
        now = time.monotonic()
        self.run.history["seconds"] = round(self.run.history["seconds"] + now - self.clock, 1)
        self.clock = now
        self.run.save()
        self._write_events()

    def _write_events(self) -> None:
        if self.options.tensorboard:
            write_events(self.run.folder, self.run.history)

    def _warn_if_slow(self, bar: Bar) -> None:
        if self.recipe.protocol != "paper" or self.device.type != "cpu":
            return
        message = (
            f"A .paper recipe is meant for a GPU: on this CPU it will take about "
            f"{duration(bar.seconds_left(self.run.steps))}."
        )
        if "in1k" in part("data", self.recipe.data.name)["protocols"]:
            message += f" {self.recipe.name.partition('.')[0]}.in1k is the recipe for a CPU."
        self.say(message)
