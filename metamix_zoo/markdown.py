"""The pieces of Markdown that cards and tables are made of."""

import re
from collections.abc import Iterable, Sequence

from metamix_zoo.text import printable


def plain(text: str) -> str:
    """Anyone's text, such that it shows as typed, in a table too."""
    return re.sub(r"[\\`*_\[\]<>|$&~#@]|:(?=\S)", r"\\\g<0>", printable(text))


def table(header: Sequence[str], rows: Iterable[Sequence[str]], figures: int = 0) -> str:
    """The last `figures` columns are aligned to the right."""
    rule = ["---"] * (len(header) - figures) + ["--:"] * figures
    return "\n".join(f"| {' | '.join(row)} |" for row in [header, rule, *rows])


def bullets(items: Iterable[str]) -> str:
    return "\n".join(f"- {item}" for item in items)


def code_block(language: str, *lines: str) -> str:
    code = "\n".join(lines)
    fence = "`" * max([3, *(len(run) + 1 for run in re.findall("`+", code))])
    return f"{fence}{language}\n{code}\n{fence}"
