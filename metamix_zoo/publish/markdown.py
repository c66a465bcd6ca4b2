"""The pieces of Markdown that cards are made of."""

import re
from collections.abc import Iterable, Sequence

from metamix_zoo.errors import ZooError
from metamix_zoo.text import printable


def plain(text: str) -> str:
    """Anyone's text, such that it shows as typed, in a table too."""
    return re.sub(r"[\\`*_\[\]<>|$&~#@]|:(?=\S)", r"\\\g<0>", printable(text))


def table(header: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    return "\n".join(f"| {' | '.join(row)} |" for row in [header, ["---"] * len(header), *rows])


def bullets(items: Iterable[str]) -> str:
    return "\n".join(f"- {item}" for item in items)


def code_block(language: str, *lines: str) -> str:
    code = "\n".join(lines)
    fence = "`" * max([3, *(len(run) + 1 for run in re.findall("`+", code))])
    return f"{fence}{language}\n{code}\n{fence}"


def replace_block(text: str, name: str, content: str, source: object) -> str:
    """`text` with `content` between the lines <!-- NAME:start --> and <!-- NAME:end -->."""
    start, end = f"<!-- {name}:start -->", f"<!-- {name}:end -->"
    before, _, rest = text.partition(start)
    if end not in rest:
        raise ZooError(f"{source} needs the line {start} and, after it, {end}")
    return f"{before}{start}\n{content}\n{end}{rest.partition(end)[2]}"
