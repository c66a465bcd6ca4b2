"""What a run sees at each step: a function of the recipe and the step's number alone."""

from bisect import bisect_right
from itertools import accumulate
from math import ceil

import torch
from torch import Tensor

from metamix_zoo.data.split import Dataset, everything, hold_out, rank_in_class
from metamix_zoo.data.tasks import TaskMap, build_task_map
from metamix_zoo.errors import ZooError
from metamix_zoo.randomness import Random
from metamix_zoo.recipe.schema import Recipe

_LR_DROP = 0.1


class Curriculum:
    def __init__(self, recipe: Recipe, dataset: Dataset) -> None:
        self.settings = recipe.train
        self.dataset = dataset
        shuffle_seed = recipe.train.seed if recipe.data.shuffle_classes else None
        self.tasks: TaskMap = build_task_map(dataset.classes, recipe.data.tasks, shuffle_seed)
        train, validation = hold_out(everything(dataset.train), recipe.data.validation)
        if recipe.data.train_per_class:
            train = train[rank_in_class(train.labels) < recipe.data.train_per_class]
        self.scored_split = "validation" if recipe.data.validation else "test"
        self.scored = validation if recipe.data.validation else everything(dataset.test)
        self._rows = [train.of_classes(task).rows for task in self.tasks]
        for number, rows in enumerate(self._rows, 1):
            if not len(rows):
                raise ZooError(f"task {number} has no training images")
        self._epoch_steps = [ceil(len(rows) / self.settings.batch_size) for rows in self._rows]
        self.task_ends = list(accumulate(n * self.settings.epochs for n in self._epoch_steps))
        self.total_steps = self.task_ends[-1]

    def tasks_done(self, steps: int) -> int:
        """The number of whole tasks in so many steps, which is also the task of the next step."""
        return bisect_right(self.task_ends, steps)

    def rest_of_epoch(self, step: int) -> tuple[Tensor, float]:
        """The training rows of each step from `step` to its epoch's end, and the learning rate."""
        task = self.tasks_done(step)
        start = self.task_ends[task - 1] if task else 0
        epoch, done = divmod(step - start, self._epoch_steps[task])
        rows = self._rows[task]
        random = Random.from_seed(self.settings.seed).fork(f"task {task} epoch {epoch}")
        # Shapes are fixed, so the last batch is filled up from the start of the epoch.
        positions = torch.arange(self._epoch_steps[task] * self.settings.batch_size) % len(rows)
        batches = rows[random.permutation(len(rows))[positions]].view(-1, self.settings.batch_size)
        drops = sum(epoch >= drop for drop in self.settings.lr_drops)
        return batches[done:], self.settings.lr * _LR_DROP**drops
