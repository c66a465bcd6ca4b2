"""`python -m tools.cards`: the figures in the README, card and docs, from results."""

import sys
from collections.abc import Callable
from pathlib import Path

from metamix_zoo.errors import ZooError
from metamix_zoo.files import write_bytes
from metamix_zoo.publish.markdown import replace_block
from tools import findings
from tools.ablation import ablation_table
from tools.records import Record, read_records

CHECKOUT = Path(__file__).resolve().parents[1]


def _of_full_runs(write: Callable[[list[Record]], str]) -> Callable[[Path], str]:
    return lambda checkout: write(read_records(checkout))


_BLOCKS: dict[str, dict[str, Callable[[Path], str]]] = {
    "README.md": {"results": _of_full_runs(findings.headline_table)},
    "MODEL_CARD.md": {
        "results": _of_full_runs(findings.results_table),
        "runs": _of_full_runs(findings.runs_table),
        "mixer": _of_full_runs(findings.mixers),
        "baselines": _of_full_runs(findings.baselines),
        "unmeasured": _of_full_runs(findings.unmeasured),
    },
    "docs/method.md": {"ablation": ablation_table},
}
PAGES = tuple(_BLOCKS)


def generated(checkout: Path, page: str) -> str:
    """The page with its marked blocks as the committed results make them."""
    text = (checkout / page).read_text("utf-8")
    for block, write in _BLOCKS[page].items():
        text = replace_block(text, block, write(checkout), page)
    return text


def write_cards(checkout: Path) -> None:
    pages = {page: generated(checkout, page) for page in PAGES}
    for page, text in pages.items():
        write_bytes(checkout / page, text.encode())
        print(f"Wrote {page}")


if __name__ == "__main__":
    try:
        write_cards(CHECKOUT)
    except (ZooError, OSError) as error:
        sys.exit(f"Error: {error}")
