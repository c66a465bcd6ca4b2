"""A group's conditions in words, with everything that limits what its figures mean."""

from metamix_zoo.corruptions.names import TEST
from metamix_zoo.evaluation.results import averaged_names
from metamix_zoo.recipe.comparability import caveats
from metamix_zoo.report.grouping import MOST_IN_A_LABEL, Group, show_settings
from metamix_zoo.report.result import Conditions
from metamix_zoo.text import short_digest

_DIGITS = 8
_UNKNOWN = (
    "Models from elsewhere are of unknown training: they may have seen any images, in any order."
)


def heading(group: Group) -> str:
    found = group.conditions
    if found.protocol is None:
        return f"{found.data}, models from elsewhere"
    buffer = f"buffer {found.buffer_size}" if found.buffer_size else "no buffer"
    words = [found.data, f".{found.protocol} protocol", buffer]
    marks = {
        "held-out images": found.split == "validation",
        "not the test score": found.other_test,
        "a sample": found.limit,
        "unfinished": found.unfinished,
    }
    return ", ".join([*words, *(mark for mark, holds in marks.items() if holds)])


def cautions(group: Group) -> str:
    found, lines = group.conditions, []
    for row in group.rows:
        recipe = row.results[0].recipe
        lines += caveats(recipe) if recipe else [_UNKNOWN]
        if recipe and found.buffer_size and not row.results[0].conditions.buffer_size:
            lines.append(f"{recipe.name} has no buffer.")
    if found.unfinished:
        lines.append(f"Unfinished: {found.unfinished}.")
    if found.other_test:
        lines.append("These are not the test images and tasks that the models were trained with.")
    if found.limit:
        lines.append(f"Scored on a sample of {found.images:,} images.")
    return " ".join(dict.fromkeys(lines))


def setup(group: Group) -> str:
    found = group.conditions
    split = "" if found.other_test else f" {found.split}"
    lines = [f"{found.images:,}{split} images (fingerprint {found.fingerprint[:_DIGITS]})."]
    if found.corruptions:
        seed = "" if found.corruption_seed is None else f", seed {found.corruption_seed}"
        averaged = averaged_names(found.corruptions)
        kind = "test " if averaged[0] in TEST else ""
        lines += [
            f"{found.source.capitalize()} corruptions ({found.table} px table{seed}) at severities "
            f"{', '.join(map(str, found.severities))}.",
            f"Avg is over {len(averaged)} {kind}corruption{'s' * (len(averaged) > 1)}.",
        ]
    sizes = found.task_sizes if len(set(found.task_sizes)) > 1 else found.task_sizes[:1]
    tasks = f"{len(found.task_sizes)} task{'s' * (len(found.task_sizes) > 1)}"
    lines.append(f"{tasks} of {', '.join(map(str, sizes))} classes, {_order(found)}.")
    if found.train_fingerprint:
        lines.append(f"Training data fingerprint {found.train_fingerprint[:_DIGITS]}.")
    if group.shared_changes:
        lines.append(f"Changed from the recipes: {show_settings(group.shared_changes)}.")
    abridged = (row for row in group.rows if len(row.settings) > MOST_IN_A_LABEL)
    lines += [f"{row.label} has {show_settings(row.settings)}." for row in abridged]
    return " ".join(lines)


def machines(group: Group) -> str:
    used = {name for row in group.rows for result in row.results for name in result.machines}
    return "; ".join(sorted(used))


def _order(conditions: Conditions) -> str:
    if (tasks := conditions.task_classes) is None:
        return "shuffled by each seed"
    classes = [class_id for task in tasks for class_id in task]
    if classes == list(range(len(classes))):
        return "in label order"
    return f"in an order of their own ({short_digest(tasks)})"
