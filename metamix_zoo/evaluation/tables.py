"""Scores as tables for the terminal."""

from rich import box
from rich.table import Table

from metamix_zoo.evaluation.results import Results
from metamix_zoo.evaluation.scoring import mean_of_known
from metamix_zoo.files import Document
from metamix_zoo.recipe.parts import part
from metamix_zoo.text import printable

SCENARIO_TITLES = {"class_il": "Class-IL", "task_il": "Task-IL"}
_MOST_TASK_COLUMNS = 10


def percent(value: float | None, digits: int = 2) -> str:
    return "-" if value is None else f"{value:.{digits}f}"


def figures_table(first_column: str, *columns: str, title: str | None = None) -> Table:
    table = Table(title=title, title_justify="left", box=box.SIMPLE_HEAD, padding=(0, 0, 0, 1))
    table.add_column(first_column)
    for column in columns:
        table.add_column(column, justify="right")
    return table


def matrix_table(history: Document) -> Table:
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

    def add(label: str, scores: Document, last_of_section: bool = False) -> None:
        cells = (percent(scores[scenario]) for scenario in SCENARIO_TITLES)
        table.add_row(label, *cells, end_section=last_of_section)

    add("clean", results["clean"], True)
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
        protocol = model["recipe"]["protocol"]
        lines.append(f".{protocol}: {part('protocol', protocol)['about']}")
        if model["steps"] < model["total_steps"]:
            lines.append(f"Unfinished: step {model['steps']:,} of {model['total_steps']:,}")
    return "\n".join(map(printable, lines))
