"""The full runs whose results are committed, as the model card's tables and the README's."""

from pathlib import Path

from metamix_zoo.errors import ZooError
from metamix_zoo.evaluation.results import FULL_BENCHMARK, file_name
from metamix_zoo.files import read_document
from metamix_zoo.markdown import plain, table
from metamix_zoo.recipe.comparability import caveats, is_comparable
from metamix_zoo.recipe.parts import part
from metamix_zoo.report.captions import cautions, heading, machines
from metamix_zoo.report.curves import severity_plot
from metamix_zoo.report.grouping import Group, Row, group_results, show_settings
from metamix_zoo.report.plots import LinePlot
from metamix_zoo.report.result import CLEAN, MINUTES, ROBUST, Result
from metamix_zoo.report.sources import read_result
from metamix_zoo.zoo.checkpoint import RESULTS
from metamix_zoo.zoo.index import DEFAULT_MODEL

PICTURE = "docs/severity.svg"

_ZOO = Path("metamix_zoo", "zoo")
_MAIN_DATA = "cifar100"
_COLUMNS = {
    "Class-IL clean": ("class_il", CLEAN),
    "Class-IL robust": ("class_il", ROBUST),
    "Task-IL clean": ("task_il", CLEAN),
    "Task-IL robust": ("task_il", ROBUST),
}
# Robust Class-IL and Task-IL on CIFAR-100 with a buffer of 500: Tables 1 and 2 of Wang et al.
_PAPER = {"MetaMix with DER++": (26.05, 66.43), "AugMix with DER++": (22.98, 64.02)}


class Leaderboard:
    def __init__(self, checkout: Path) -> None:
        self._checkout = checkout
        index = read_document(checkout / _ZOO / "index.json")["models"]
        self._zoo_names = {entry["sha256"]: name for name, entry in index.items()}
        # Bundled runs come first, so that of two results for one seed, the zoo's weights' is used.
        paths = sorted((checkout / _ZOO).glob(f"weights/[!.]*/{RESULTS}/{FULL_BENCHMARK}"))
        paths += sorted(checkout.glob(f"{RESULTS}/*/{FULL_BENCHMARK}"))
        groups = group_results(map(_read_full_run, paths))[0]
        self._groups = sorted(groups, key=lambda group: group.conditions.data != _MAIN_DATA)

    def card_tables(self) -> str:
        return "\n\n".join(map(self._card_table, self._groups))

    def opening(self) -> str:
        """The picture, and the zoo's default model and most robust one of each table."""
        picks = []
        for group in self._groups:
            models = self._models(group)
            picks += [m for m in models if m is models[0] or _is_default(m.label)]
        rows = ([self._name(model), *_figures(model)] for model in picks)
        recipes = (model.results[0].recipe for model in picks)
        notes = dict.fromkeys(line for recipe in recipes if recipe for line in caveats(recipe))
        blocks = [
            f"![Class-IL accuracy on CIFAR-100 against the severity of corruption]({PICTURE})",
            table(["Model", *_COLUMNS], rows, figures=len(_COLUMNS)),
            "Accuracy in % on the whole test set. Class-IL chooses among all the classes learned, "
            "Task-IL among those of the image's own task. Robust is the mean over 15 generated "
            f"corruptions at 5 severities. {' '.join(notes)}",
        ]
        return "\n\n".join(blocks)

    def picture(self) -> LinePlot:
        groups = (group for group in self._groups if group.conditions.data == _MAIN_DATA)
        return severity_plot([m for group in groups for m in self._models(group)], "class_il")

    def _models(self, group: Group) -> list[Row]:
        """A row for each of the zoo's models, the most robust first."""
        results = (result for row in group.rows for result in row.results)
        models = [Row(name, [r]) for r in results if (name := self._zoo_names.get(r.sha256))]
        return sorted(models, key=lambda model: -model.results[0].scores["class_il"][ROBUST])

    def _name(self, model: Row) -> str:
        recipe = model.results[0].name
        return f"`{model.label}`" + (f" (recipe `{recipe}`)" if recipe != model.label else "")

    def _card_table(self, group: Group) -> str:
        rows = [self._card_row(row) for row in group.rows]
        found = group.conditions
        recipes = [row.results[0].recipe for row in group.rows]
        if (found.data, found.buffer_size) == (_MAIN_DATA, 500) and any(
            recipe and is_comparable(recipe) for recipe in recipes
        ):
            rows += [
                [f"The paper's {method}", "", "mean of 5", "", f"{a:.2f}", "", f"{b:.2f}", ""]
                for method, (a, b) in _PAPER.items()
            ]
        about = str(part("protocol", str(found.protocol))["about"])
        notes = [f"{about[0].upper()}{about[1:]}.", cautions(group)]
        if group.shared_changes:
            notes.append(f"Changed from the recipes: {plain(show_settings(group.shared_changes))}.")
        notes.append(f"Trained on {plain(machines(group))}.")
        header = ["Recipe", "Weights", "Seeds", *_COLUMNS, "Training, min"]
        figures = table(header, rows, figures=len(_COLUMNS) + 1)
        return f"### {heading(group)}\n\n{' '.join(notes)}\n\n{figures}"

    def _card_row(self, row: Row) -> list[str]:
        results = sorted(row.results, key=lambda result: result.seed or 0)
        weights = [
            f"seed {result.seed}" + (f", as `{name}`" if name != result.name else "")
            for result in results
            if (name := self._zoo_names.get(result.sha256))
        ]
        links = (f"[{r.seed}]({r.path.relative_to(self._checkout).as_posix()})" for r in results)
        minutes = row.score("class_il", MINUTES)
        cells = ["; ".join(weights), ", ".join(links), *_figures(row), f"{minutes.mean:.0f}"]
        return [f"`{row.label}`", *cells]


def _read_full_run(path: Path) -> Result:
    result = read_result(path)
    name = file_name(result.document).replace("-bfloat16", "")
    if name != FULL_BENCHMARK or result.conditions.unfinished:
        raise ZooError(f"{path} is not of a finished run on the whole benchmark")
    if not result.machines:
        raise ZooError(f"{path} was scored without its run's training.json")
    return result


def _is_default(name: str) -> bool:
    return name.partition(".")[0] == DEFAULT_MODEL


def _figures(row: Row) -> list[str]:
    return [row.score(*column).text() for column in _COLUMNS.values()]
