"""The task map: which classes are learned together, and in which order."""

import unicodedata
from collections import Counter
from collections.abc import Sequence
from itertools import accumulate, pairwise

from metamix_zoo.errors import ZooError, unknown
from metamix_zoo.randomness import Random
from metamix_zoo.recipe.schema import TaskLayout

TaskMap = list[list[int]]


def classes_in(tasks: TaskMap) -> list[int]:
    return [class_id for task in tasks for class_id in task]


def build_task_map(
    classes: Sequence[str], layout: TaskLayout, shuffle_seed: int | None = None
) -> TaskMap:
    """Class ids by task. Ids are always the data set's own, in whatever order they are learned."""
    if isinstance(layout, int):
        if layout < 1:
            raise ZooError(f"there must be at least one task, not {layout}")
        if layout > len(classes):
            raise ZooError(f"data.tasks is {layout}, but there are only {len(classes)} classes")
        size, longer = divmod(len(classes), layout)
        layout = [size + (task < longer) for task in range(layout)]
    sizes = [task for task in layout if isinstance(task, int)]
    if not sizes:
        if shuffle_seed is not None:
            raise ZooError("data.shuffle_classes cannot apply when data.tasks names the classes")
        return _named_task_map([task for task in layout if isinstance(task, list)], classes)
    if min(sizes) < 1:
        raise ZooError("every task needs at least one class")
    if sum(sizes) != len(classes):
        raise ZooError(f"data.tasks adds up to {sum(sizes)} classes, but there are {len(classes)}")
    order = list(range(len(classes)))
    if shuffle_seed is not None:
        order = Random.from_seed(shuffle_seed).fork("classes").permutation(len(order)).tolist()
    return [order[start:stop] for start, stop in pairwise(accumulate(sizes, initial=0))]


def _named_task_map(tasks: Sequence[Sequence[int | str]], classes: Sequence[str]) -> TaskMap:
    """Tasks given as class names or ids, as ids. No class may be in two tasks."""
    ids = {name: index for index, name in enumerate(classes)}

    def class_id(entry: int | str) -> int:
        if isinstance(entry, str):
            entry = unicodedata.normalize("NFC", entry)
            if entry not in ids:
                raise unknown("class", entry, classes)
            return ids[entry]
        if not 0 <= entry < len(classes):
            raise ZooError(f"the task map has class {entry}; ids run from 0 to {len(classes) - 1}")
        return int(entry)

    task_map = [[class_id(entry) for entry in task] for task in tasks]
    if not task_map or not all(task_map):
        raise ZooError("the task map needs at least one task, and a class in every task")
    repeated, count = Counter(classes_in(task_map)).most_common(1)[0]
    if count > 1:
        raise ZooError(f"the task map has class {classes[repeated]!r} {count} times")
    return task_map
