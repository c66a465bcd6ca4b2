"""`python -m metamix_zoo.zoo.cards`: the figures in the README, card and docs, from results."""

import sys
from pathlib import Path

from metamix_zoo.errors import ZooError
from metamix_zoo.files import write_bytes
from metamix_zoo.zoo import findings
from metamix_zoo.zoo.ablation import ablation_table
from metamix_zoo.zoo.markdown import replace_block
from metamix_zoo.zoo.records import read_records

CHECKOUT = Path(__file__).resolve().parents[2]
_BLOCKS = {
    "README.md": {"results": findings.headline_table},
    "MODEL_CARD.md": {
        "results": findings.results_table,
        "runs": findings.runs_table,
        "mixer": findings.mixers,
        "baselines": findings.baselines,
        "unmeasured": findings.unmeasured,
    },
}
_METHOD = "docs/method.md"
PAGES = (*_BLOCKS, _METHOD)


def generated(checkout: Path, page: str) -> str:
    """The page with its marked blocks as the committed results make them."""
    text = (checkout / page).read_text("utf-8")
    if page == _METHOD:
        return replace_block(text, "ablation", ablation_table(checkout), page)
    records = read_records(checkout)
    for block, write in _BLOCKS[page].items():
        text = replace_block(text, block, write(records), page)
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
