"""What a run sees at each step: a function of the recipe and the step's number alone."""

from bisect import bisect_right
from itertools import accumulate
from math import ceil

import torch
from torch import Tensor

from metamix_zoo.data.split import Dataset, Selection, everything, hold_out, rank_in_class
from metamix_zoo.data.tasks import TaskMap, build_task_map, classes_in
from metamix_zoo.errors import ZooError
from metamix_zoo.randomness import Random
from metamix_zoo.recipe.registry import find
from metamix_zoo.recipe.schema import Recipe

_LR_DROP = 0.1


class Schedule:
    """A run goes through phases: one for each task or, in an extension or in joint training, a
    single one with all of its training images, which ends with the last task."""

    def __init__(self, recipe: Recipe, dataset: Dataset, *, extends: bool = False) -> None:
        self.settings = settings = recipe.train
        self.dataset = dataset
        shuffle_seed = settings.seed if recipe.data.shuffle_classes else None
        self.tasks: TaskMap = build_task_map(dataset.classes, recipe.data.tasks, shuffle_seed)
        train, validation = hold_out(everything(dataset.train), recipe.data.validation)
        if recipe.data.train_per_class:
            train = train[rank_in_class(train.labels) < recipe.data.train_per_class]
        self.scored_split = "validation" if recipe.data.validation else "test"
        self.scored = validation if recipe.data.validation else everything(dataset.test)
        self.phases: list[Selection] = [train.of_classes(task) for task in self.tasks]
        if extends or find("learner", recipe.learner["name"]).code.all_tasks_at_once:
            self.phases = [train.of_classes(classes_in(self.tasks))]
        self.first_task = len(self.tasks) - len(self.phases)
        if not extends:
            present = set(train.labels.tolist())
            if missing := [c for c in classes_in(self.tasks) if c not in present]:
                raise ZooError(f"class {dataset.classes[missing[0]]!r} has no images to train on")
        self._epoch_steps = [ceil(len(phase) / settings.batch_size) for phase in self.phases]
        self.phase_ends = list(
            accumulate(
                steps * max(settings.epochs, ceil(settings.min_task_steps / steps))
                for steps in self._epoch_steps
            )
        )
        self.total_steps = self.phase_ends[-1]

    def phases_done(self, steps: int) -> int:
        """The number of whole phases in so many steps, which is the phase of the next step."""
        return bisect_right(self.phase_ends, steps)

    def rest_of_epoch(self, step: int) -> tuple[Tensor, float]:
        """The training rows of each step from `step` to its epoch's end, and the learning rate."""
        phase = self.phases_done(step)
        start = self.phase_ends[phase - 1] if phase else 0
        epoch, done = divmod(step - start, self._epoch_steps[phase])
        rows = self.phases[phase].rows
        stream = f"task {self.first_task + phase} epoch {epoch}"
        order = Random.from_seed(self.settings.seed).fork(stream).permutation(len(rows))
        # Shapes are fixed, so the last batch is filled up from the start of the epoch.
        positions = torch.arange(self._epoch_steps[phase] * self.settings.batch_size) % len(rows)
        batches = rows[order[positions]].view(-1, self.settings.batch_size)
        drops = sum(epoch >= drop for drop in self.settings.lr_drops)
        return batches[done:], self.settings.lr * _LR_DROP**drops
