"""`python -m tools.cards`: the figures in the README, card and docs, from results."""

import sys
from pathlib import Path

from metamix_zoo.errors import ZooError
from metamix_zoo.files import write_bytes
from metamix_zoo.text import short_digest
from tools.ablation import ablation_tables, m_picture
from tools.leaderboard import PICTURE, Leaderboard

CHECKOUT = Path(__file__).resolve().parents[1]


def outdated(checkout: Path) -> dict[str, bytes]:
    """The new content of each file that is not what the committed results give."""
    board, files = Leaderboard(checkout), {}
    pages = {
        "README.md": {"results": board.opening()},
        "MODEL_CARD.md": {"leaderboard": board.card_tables()},
        "docs/method.md": ablation_tables(checkout),
    }
    for page, blocks in pages.items():
        text = old = (checkout / page).read_text("utf-8")
        for name, content in blocks.items():
            text = _replace_block(text, name, content, page)
        if text != old:
            files[page] = text.encode()
    # Each matplotlib draws a little differently, so the picture is known by its numbers.
    for name, plot in {PICTURE: board.picture(), "docs/m.svg": m_picture(checkout)}.items():
        if plot is None:
            continue
        numbers = [(label, [y.text() for y in ys.values()]) for label, ys in plot.curves.items()]
        stamp, picture = f"<!-- figures {short_digest(numbers)} -->\n".encode(), checkout / name
        if not (picture.is_file() and picture.read_bytes().endswith(stamp)):
            files[name] = plot.render("svg")[0] + stamp
    return files


def write_cards(checkout: Path) -> None:
    for name, content in outdated(checkout).items():
        write_bytes(checkout / name, content)
        print(f"Wrote {name}")


def _replace_block(text: str, name: str, content: str, page: str) -> str:
    start, end = f"<!-- {name}:start -->", f"<!-- {name}:end -->"
    before, _, rest = text.partition(start)
    if end not in rest:
        raise ZooError(f"{page} needs the line {start} and, after it, {end}")
    return f"{before}{start}\n{content}\n{end}{rest.partition(end)[2]}"


if __name__ == "__main__":
    try:
        write_cards(CHECKOUT)
    except (ZooError, OSError) as error:
        sys.exit(f"Error: {error}")
