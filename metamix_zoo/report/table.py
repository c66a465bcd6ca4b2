"""A table in the shape of the paper's: methods down, corruptions across by family."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import groupby

from metamix_zoo.corruptions.names import FAMILIES, VALIDATION
from metamix_zoo.evaluation.tables import SCENARIO_TITLES
from metamix_zoo.report.captions import cautions, facts, heading
from metamix_zoo.report.entry import CLEAN, ROBUST
from metamix_zoo.report.grouping import Estimate, Group, Row

LEGEND = (
    "Accuracy in %: the mean over seeds, and the sample standard deviation if there are several."
)

_FAMILY_OF = {
    name: family.capitalize()
    for family, names in {**FAMILIES, "validation": VALIDATION}.items()
    for name in names
}
_SHORT_TITLES = {
    "gaussian_noise": "Gauss",
    "gaussian_blur": "Gauss blur",
    "brightness": "Bright",
    "pixelate": "Pixel",
    "jpeg_compression": "JPEG",
    ROBUST: "Avg",
}


def column_title(column: str) -> str:
    return _SHORT_TITLES.get(column, column.partition("_")[0].capitalize())


@dataclass(frozen=True)
class Cell:
    estimate: Estimate
    is_best: bool


@dataclass(frozen=True)
class Table:
    number: int
    group: Group
    scenario: str

    @property
    def title(self) -> str:
        kind = "Robust" if self.group.conditions.corruptions else "Clean"
        return f"{kind} {SCENARIO_TITLES[self.scenario]} accuracy on {heading(self.group)}"

    @property
    def notes(self) -> str:
        return " ".join([*cautions(self.group), *facts(self.group)])

    @property
    def columns(self) -> list[str]:
        corruptions = self.group.conditions.corruptions
        return [CLEAN, *corruptions, ROBUST] if corruptions else [CLEAN]

    @property
    def families(self) -> list[tuple[str, int]]:
        """The upper header: each title, and how many columns it spans."""
        titles = (_FAMILY_OF.get(column, "") for column in self.columns)
        return [(title, len(list(same))) for title, same in groupby(titles)]

    def cells(self, row: Row) -> list[Cell]:
        return [self.cell(row, column) for column in self.columns]

    def cell(self, row: Row, column: str) -> Cell:
        estimate = row.score(self.scenario, column)
        means = [other.score(self.scenario, column).mean for other in self.group.rows]
        return Cell(estimate, min(means) < estimate.mean == max(means))


def make_tables(groups: Sequence[Group]) -> list[Table]:
    pairs = [(group, scenario) for group in groups for scenario in SCENARIO_TITLES]
    return [Table(number, *pair) for number, pair in enumerate(pairs, 1)]
