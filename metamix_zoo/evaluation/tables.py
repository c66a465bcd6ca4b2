"""Scores as tables for the terminal."""

from rich import box
from rich.table import Table

from metamix_zoo.evaluation.scoring import mean_of_known
from metamix_zoo.files import Document

SCENARIO_TITLES = {"class_il": "Class-IL", "task_il": "Task-IL"}
_MOST_TASK_COLUMNS = 10


def percent(value: float | None, digits: int = 2) -> str:
    return "-" if value is None else f"{value:.{digits}f}"


def figures_table(first_column: str, *columns: str, title: str | None = None) -> Table:
    table = Table(
        title=title, title_justify="left", box=box.SIMPLE_HEAD, pad_edge=False, padding=(0, 0, 0, 1)
    )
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
