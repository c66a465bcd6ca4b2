"""Tables as Markdown, CSV and LaTeX. Whatever a user named stays text in each."""

import csv
import io
from collections.abc import Iterable, Sequence

from metamix_zoo.evaluation.tables import SCENARIO_TITLES, percent
from metamix_zoo.publish.markdown import plain
from metamix_zoo.report.captions import heading
from metamix_zoo.report.entry import CLEAN, CORRUPTIONS, ROBUST
from metamix_zoo.report.table import LEGEND, Cell, Table, column_title
from metamix_zoo.text import printable, spreadsheet_text

# How each file starts, which is how a later report knows that it may replace the file.
SIGNATURE = "Written by metamix-zoo report"
MARKDOWN_START = f"<!-- {SIGNATURE} -->"
LATEX_START = f"% {SIGNATURE}"
CSV_START = "table,benchmark,scenario,method,seeds,statistic"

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


def markdown(tables: Sequence[Table]) -> str:
    lines = [MARKDOWN_START, "", LEGEND]
    for table in tables:
        lines += ["", f"## Table {table.number}. {plain(table.title)}", ""]
        lines += [plain(table.notes), ""]
        rows = [["Method", "Seeds", *map(column_title, table.columns)]]
        rows.append(["---"] + ["--:"] * (len(table.columns) + 1))
        for row in table.group.rows:
            cells = (figure(cell, "**{}**", " ± {}") for cell in table.cells(row))
            rows.append([plain(row.label), str(len(row.entries)), *cells])
        lines += [f"| {' | '.join(row)} |" for row in rows]
    return "\n".join(lines) + "\n"


def comma_separated(tables: Sequence[Table]) -> str:
    """All the tables under one header, with a line for each row's means and one for its spreads."""
    used = {column for table in tables for column in table.columns}
    columns = [column for column in (CLEAN, *CORRUPTIONS, ROBUST) if column in used]
    text = io.StringIO()
    writer = csv.writer(text, lineterminator="\n")
    writer.writerow([*CSV_START.split(","), *columns, "notes"])
    for table in tables:
        start = [
            table.number,
            spreadsheet_text(heading(table.group)),
            SCENARIO_TITLES[table.scenario],
        ]
        for row in table.group.rows:
            scores = {column: row.score(table.scenario, column) for column in table.columns}
            statistics: dict[str, dict[str, float | None]] = {
                "mean": {column: score.mean for column, score in scores.items()}
            }
            if len(row.entries) > 1:
                statistics["sd"] = {column: score.spread for column, score in scores.items()}
            for statistic, values in statistics.items():
                figures = (percent(values[c], 4) if c in values else "" for c in columns)
                method = spreadsheet_text(row.label), len(row.entries)
                writer.writerow(
                    [*start, *method, statistic, *figures, spreadsheet_text(table.notes)]
                )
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
            _latex_row(["Method", "Seeds", *map(column_title, table.columns)]),
            r"\midrule",
        ]
        for row in table.group.rows:
            cells = (figure(c, r"\textbf{{{}}}", r"$_{{\pm {}}}$") for c in table.cells(row))
            lines.append(_latex_row([_latex_text(row.label), str(len(row.entries)), *cells]))
        lines += [r"\bottomrule", r"\end{tabular}}", r"\end{table*}"]
    return "\n".join(lines) + "\n"


def figure(cell: Cell, best: str, spread: str) -> str:
    """A cell, given how the format marks the best mean and how it adds a spread."""
    mean = (best if cell.is_best else "{}").format(percent(cell.estimate.mean))
    if cell.estimate.spread is None:
        return mean
    return mean + spread.format(percent(cell.estimate.spread))


def _latex_text(text: str) -> str:
    return printable(text).translate(_LATEX_ESCAPES)


def _latex_row(cells: Iterable[str]) -> str:
    return " & ".join(cells) + r" \\"
