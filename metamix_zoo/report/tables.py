"""Tables in the shape of the paper's, as Markdown, CSV and LaTeX. Names stay text in each."""

import csv
import io
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from itertools import groupby, product

from metamix_zoo.corruptions.names import FAMILIES, VALIDATION
from metamix_zoo.documents import Scenario
from metamix_zoo.evaluation.terminal import SCENARIO_TITLES, percent
from metamix_zoo.markdown import plain
from metamix_zoo.markdown import table as markdown_table
from metamix_zoo.report.captions import cautions, heading, machines, setup
from metamix_zoo.report.grouping import Group, Row
from metamix_zoo.report.result import BALANCED, CLEAN, CORRUPTIONS, MINUTES, ROBUST, TRANSFER
from metamix_zoo.text import printable, spreadsheet_text

# How each file starts, which is how a later report knows that it may replace the file.
SIGNATURE = "Written by metamix-zoo report"
MARKDOWN_START = f"<!-- {SIGNATURE} -->"
LATEX_START = f"% {SIGNATURE}"
CSV_START = "table,benchmark,scenario,method,seeds,statistic"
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
    TRANSFER: "BWT",
    MINUTES: "Minutes",
}
# Columns that a table has if any of its rows does.
_OPTIONAL = {
    BALANCED: "Balanced is the mean of the classes' clean accuracies.",
    TRANSFER: "BWT is backward transfer under corruption: the mean change of each earlier task's "
    "Avg since it was learned.",
    MINUTES: "Minutes are of training, on: {machines}.",
}
_LATEX_ESCAPES = str.maketrans(
    {
        **{character: f"\\{character}" for character in "&%$#_{}"},
        # After a line break these would be read as its arguments.
        **{character: f"{{{character}}}" for character in "[]*"},
        "\\": r"\textbackslash{}",
        "~": r"\textasciitilde{}",
        "^": r"\textasciicircum{}",
        "<": r"\textless{}",
        ">": r"\textgreater{}",
        "|": r"\textbar{}",
    }
)


@dataclass(frozen=True)
class Table:
    """Methods down, corruptions across by family."""

    number: int
    group: Group
    scenario: Scenario

    @property
    def title(self) -> str:
        kind = "Robust" if self.group.conditions.corruptions else "Clean"
        return f"{kind} {SCENARIO_TITLES[self.scenario]} accuracy on {heading(self.group)}"

    @property
    def notes(self) -> str:
        return f"{cautions(self.group)} {setup(self.group)} {self.key}".strip()

    @property
    def key(self) -> str:
        """What the optional columns mean."""
        lines = (_OPTIONAL[column] for column in self.columns if column in _OPTIONAL)
        return " ".join(lines).format(machines=machines(self.group))

    @property
    def columns(self) -> list[str]:
        corruptions = self.group.conditions.corruptions
        optional = (c for c in _OPTIONAL if any(r.has(self.scenario, c) for r in self.group.rows))
        return [CLEAN, *corruptions, *([ROBUST] if corruptions else []), *optional]

    @property
    def header(self) -> list[str]:
        titles = (_SHORT_TITLES.get(c, c.partition("_")[0].capitalize()) for c in self.columns)
        return ["Method", "Seeds", *titles]

    @property
    def families(self) -> list[tuple[str, int]]:
        """The upper header: each title, and how many columns it spans."""
        titles = (_FAMILY_OF.get(column, "") for column in self.columns)
        return [(title, len(list(same))) for title, same in groupby(titles)]

    def cell(self, row: Row, column: str, best: str, spread: str) -> str:
        """`best` and `spread` are how a format marks a column's best mean, and adds a spread."""
        if not row.has(self.scenario, column):
            return "-"
        estimate = row.score(self.scenario, column)
        # Beside models whose training is known, one from elsewhere does not compete.
        rows = [r for r in self.group.rows if r.results[0].recipe] or self.group.rows
        means = [r.score(self.scenario, column).mean for r in rows if r.has(self.scenario, column)]
        competes = column != MINUTES and any(other is row for other in rows)
        is_best = competes and min(means) < estimate.mean == max(means)
        return estimate.text(best if is_best else "{:.2f}", spread)

    def cells(self, row: Row, best: str, spread: str) -> list[str]:
        return [str(len(row.results)), *(self.cell(row, c, best, spread) for c in self.columns)]


def make_tables(groups: Sequence[Group]) -> list[Table]:
    return [Table(n, *pair) for n, pair in enumerate(product(groups, SCENARIO_TITLES), 1)]


def markdown(tables: Sequence[Table]) -> str:
    blocks = [MARKDOWN_START, LEGEND]
    for table in tables:
        rows = (
            [plain(row.label), *table.cells(row, "**{:.2f}**", " ± {:.2f}")]
            for row in table.group.rows
        )
        blocks += [f"## Table {table.number}. {plain(table.title)}", plain(table.notes)]
        blocks.append(markdown_table(table.header, rows, figures=len(table.header) - 1))
    return "\n\n".join(blocks) + "\n"


def comma_separated(tables: Sequence[Table]) -> str:
    """All the tables under one header, with a line for each row's means and one for its spreads."""
    used = {column for table in tables for column in table.columns}
    columns = [column for column in (CLEAN, *CORRUPTIONS, ROBUST, *_OPTIONAL) if column in used]
    text = io.StringIO()
    writer = csv.DictWriter(text, [*CSV_START.split(","), *columns, "notes"], lineterminator="\n")
    writer.writeheader()
    for table in tables:
        about = {
            "table": table.number,
            "benchmark": spreadsheet_text(heading(table.group)),
            "scenario": SCENARIO_TITLES[table.scenario],
            "notes": spreadsheet_text(table.notes),
        }
        for row in table.group.rows:
            about |= {"method": spreadsheet_text(row.label), "seeds": len(row.results)}
            scores = {
                c: row.score(table.scenario, c) for c in table.columns if row.has(table.scenario, c)
            }
            means = {column: percent(score.mean, 4) for column, score in scores.items()}
            writer.writerow({**about, "statistic": "mean", **means})
            if len(row.results) > 1:
                spreads = {column: percent(score.spread, 4) for column, score in scores.items()}
                writer.writerow({**about, "statistic": "sd", **spreads})
    return text.getvalue()


def latex(tables: Sequence[Table]) -> str:
    lines = [LATEX_START, r"% Needs \usepackage{booktabs,graphicx}"]
    for table in tables:
        families, rules, first = [], [], 3
        for title, span in table.families:
            families.append(rf"\multicolumn{{{span}}}{{c}}{{{title}}}")
            if title:
                rules.append(rf"\cmidrule(lr){{{first}-{first + span - 1}}}")
            first += span
        caption = _latex_text(f"{table.title}. {LEGEND} {table.notes}")
        lines += [
            "",
            r"\begin{table*}",
            r"\centering",
            rf"\caption{{{caption}}}",
            r"\resizebox{\ifdim\width>\textwidth\textwidth\else\width\fi}{!}{%",
            rf"\begin{{tabular}}{{l{'r' * (len(table.columns) + 1)}}}",
            r"\toprule",
            _latex_row(["", "", *families]) + "".join(rules),
            _latex_row(table.header),
            r"\midrule",
        ]
        for row in table.group.rows:
            cells = table.cells(row, r"\textbf{{{:.2f}}}", r"$_{{\pm {:.2f}}}$")
            lines.append(_latex_row([_latex_text(row.label), *cells]))
        lines += [r"\bottomrule", r"\end{tabular}}", r"\end{table*}"]
    return "\n".join(lines) + "\n"


def _latex_text(text: str) -> str:
    return printable(text).translate(_LATEX_ESCAPES)


def _latex_row(cells: Iterable[str]) -> str:
    return " & ".join(cells) + r" \\"
