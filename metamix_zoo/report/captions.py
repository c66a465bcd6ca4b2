"""A group's conditions in words, with everything that limits what its figures mean."""

from metamix_zoo.corruptions.names import TEST
from metamix_zoo.evaluation.results import averaged_names
from metamix_zoo.recipe.comparability import caveats
from metamix_zoo.report.grouping import Group, show_settings
from metamix_zoo.report.result import Conditions
from metamix_zoo.zoo.tensor_file import document_digest

_DIGITS = 8


def heading(group: Group) -> str:
    found = group.conditions
    if found.protocol is None:
        return f"{found.data}, models from elsewhere"
    words = [found.data, f".{found.protocol} protocol", f"buffer {found.buffer_size}"]
    marks = {
        "held-out images": found.split == "validation",
        "not the test score": found.other_test,
        "unfinished": found.unfinished,
    }
    return ", ".join([*words, *(mark for mark, holds in marks.items() if holds)])


def cautions(group: Group) -> str:
    found, lines = group.conditions, []
    for row in group.rows:
        recipe = row.results[0].recipe
        lines += caveats(recipe) if recipe else ["How these models were trained is unknown."]
    if found.unfinished:
        lines.append("Unfinished: step {:,} of {:,}.".format(*found.unfinished))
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
    lines.append(
        f"{len(found.task_sizes)} tasks of {', '.join(map(str, sizes))} classes, {_order(found)}."
    )
    if found.train_fingerprint:
        lines.append(f"Training data fingerprint {found.train_fingerprint[:_DIGITS]}.")
    if group.shared_changes:
        lines.append(f"Changed from the recipes: {show_settings(group.shared_changes)}.")
    return " ".join(lines)


def _order(conditions: Conditions) -> str:
    if (tasks := conditions.task_classes) is None:
        return "shuffled by each seed"
    classes = [class_id for task in tasks for class_id in task]
    if classes == list(range(len(classes))):
        return "in label order"
    return f"in an order of their own ({document_digest({'tasks': tasks})[:_DIGITS]})"
