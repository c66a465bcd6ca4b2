"""Scores as tables for the terminal."""

from collections import Counter
from collections.abc import Iterator, Mapping

from rich import box
from rich.table import Table
from rich.text import Text

from metamix_zoo.documents import ClassScores, History, Results, Scenario, Score, unfinished
from metamix_zoo.evaluation.results import is_of_other_images
from metamix_zoo.evaluation.scoring import mean_of_known
from metamix_zoo.recipe.comparability import caveats
from metamix_zoo.recipe.schema import Recipe
from metamix_zoo.text import printable

SCENARIO_TITLES: dict[Scenario, str] = {"class_il": "Class-IL", "task_il": "Task-IL"}
_MOST_TASK_COLUMNS, _MOST_CLASSES, _MOST_PAIRS = 10, 10, 5


def percent(value: float | None, digits: int = 2) -> str:
    return "-" if value is None else f"{value:.{digits}f}"


def figures_table(first_column: str, *columns: str, title: str | None = None) -> Table:
    table = Table(title=title, title_justify="left", box=box.SIMPLE_HEAD, padding=(0, 0, 0, 1))
    table.add_column(first_column)
    for column in columns:
        table.add_column(column, justify="right", no_wrap=True)
    return table


def matrix_table(history: History) -> Table:
    """The Class-IL accuracy matrix, with the mean of each row in both scenarios."""
    class_il, task_il = (history["accuracy_matrix"][scenario] for scenario in SCENARIO_TITLES)
    shown = min(len(class_il), _MOST_TASK_COLUMNS)
    table = figures_table(
        "after",
        *(str(task + 1) for task in range(shown)),
        "mean",
        "Task-IL",
        title=f"Class-IL by task ({history['scored_on']})",
    )
    for number, (row, task_row) in enumerate(zip(class_il, task_il, strict=True), 1):
        cells = [percent(value, 0) for value in row[:shown]] + [""] * (shown - number)
        table.add_row(str(number), *cells, *(percent(mean_of_known(r)) for r in (row, task_row)))
    return table


def results_table(results: Results) -> Table:
    table = figures_table("", *SCENARIO_TITLES.values())

    def add(
        label: str, scores: Score | Mapping[Scenario, float | None], last_of_section: bool = False
    ) -> None:
        cells = (percent(scores[scenario]) for scenario in SCENARIO_TITLES)
        table.add_row(label, *cells, end_section=last_of_section)

    add("clean", results["clean"])
    balanced = percent(results["classes"]["balanced_accuracy"])
    table.add_row("clean, balanced over classes", balanced, end_section=True)
    for number, (name, scores) in enumerate(results["by_corruption"].items(), 1):
        add(name, scores, number == len(results["by_corruption"]))
    if robust := results["robust"]:
        add(f"robust (mean of {len(robust['averaged'])})", robust)
        add("mean corruption error", robust["mean_corruption_error"])
        if "backward_transfer" in robust:
            add("backward transfer, corrupted", robust["backward_transfer"])
    if training := results["training"]:
        for metric in ("backward_transfer", "forgetting"):
            values = {scenario: found[metric] for scenario, found in training["metrics"].items()}
            add(f"{metric.replace('_', ' ')}, clean {training['scored_on']}", values)
    for label, found in (("clean", results["clean"]), ("robust", robust)):
        if found:
            table.add_row(f"calibration error, {label}", percent(found["calibration_error"]))
    return table


def results_heading(results: Results) -> str:
    """What was scored on what, with everything that limits what the figures can be compared to."""
    model, data, corruptions = results["model"], results["data"], results["corruptions"]
    lines = [
        f"{model['name']} on {data['images']:,} {data['split']} images of {data['name']}, in %"
    ]
    if corruptions["names"]:
        lines.append(
            f"{corruptions['source'].capitalize()} corruptions, {corruptions['table']} px table, "
            f"severities {','.join(map(str, corruptions['severities']))}"
        )
    if "recipe" in model:
        lines += caveats(Recipe.from_document(model["recipe"]))
    else:
        lines.append("Of unknown training: it may have seen these images or corruptions")
    if is_of_other_images(results):
        lines.append("Not the model's own test images, so not its test score")
    if progress := unfinished(model):
        lines.append(f"Unfinished: {progress}")
    return "\n".join(map(printable, lines))


def class_tables(scores: ClassScores) -> Iterator[Table]:
    """Few classes are shown whole, with their confusion matrix; of many, the weakest."""
    names = [Text(printable(name)) for name in scores["names"]]
    images, accuracy = scores["images"], scores["accuracy"]
    counts = Counter({(true, chosen): count for true, chosen, count in scores["confusions"]})
    tested = [label for label, count in enumerate(images) if count]
    columns = sorted({*tested, *(chosen for _, chosen in counts)})
    title = "Clean Class-IL by class; columns count predictions"
    if len(columns) > _MOST_CLASSES:
        title = f"The weakest of {len(tested):,} classes, clean"
        tested, columns = sorted(tested, key=lambda c: accuracy[c] or 0)[:_MOST_CLASSES], []
    table = figures_table("", "images", "%", *map(str, columns), title=title)
    for label in tested:
        counts[label, label] = round(images[label] * (accuracy[label] or 0) / 100)
        cells = (str(counts[label, chosen] or ".") for chosen in columns)
        name = Text(f"{label} ") + names[label]
        table.add_row(name, f"{images[label]:,}", percent(accuracy[label], 1), *cells)
    yield table
    if scores["confusions"]:
        table = figures_table("class", "taken for", "images", title="Most confused, clean")
        for true, chosen, count in scores["confusions"][:_MOST_PAIRS]:
            table.add_row(names[true], names[chosen], f"{count:,} of {images[true]:,}")
        yield table
