"""The full runs whose results are committed to a checkout."""

from dataclasses import dataclass
from pathlib import Path

from metamix_zoo.errors import ZooError
from metamix_zoo.evaluation.results import FULL_BENCHMARK, file_name
from metamix_zoo.files import Document, read_document
from metamix_zoo.recipe.schema import Recipe
from metamix_zoo.zoo.checkpoint import HISTORY, RESULTS

_PACKAGE = Path("metamix_zoo", "zoo")


@dataclass(frozen=True)
class Record:
    file: str  # within the checkout
    results: Document
    history: Document
    weights: str | None  # "bundled", "Hub", or None if the zoo does not have them

    @property
    def recipe(self) -> Recipe:
        return Recipe.from_document(self.history["recipe"])


def read_records(checkout: Path) -> list[Record]:
    index = read_document(checkout / _PACKAGE / "index.json")["models"].values()
    homes = {entry["sha256"]: "Hub" if "repo" in entry else "bundled" for entry in index}
    bundled = sorted((checkout / _PACKAGE).glob(f"weights/[!.]*/{RESULTS}/{FULL_BENCHMARK}"))
    others = sorted(checkout.glob(f"{RESULTS}/*/{FULL_BENCHMARK}"))
    records: dict[str, Record] = {}
    for path in bundled + others:
        run = path.parents[1] if path in bundled else path.parent
        results, history = read_document(path), read_document(run / HISTORY)
        model = results["model"]
        if file_name(results) != FULL_BENCHMARK or model["steps"] < model["total_steps"]:
            raise ZooError(f"{path} is not of a finished run on the whole benchmark")
        if (history["recipe"], history["steps"]) != (model["recipe"], model["steps"]):
            raise ZooError(f"{path} and {run / HISTORY} are of different runs")
        file, sha256 = path.relative_to(checkout).as_posix(), model["sha256"]
        records.setdefault(sha256, Record(file, results, history, homes.get(sha256)))
    return sorted(records.values(), key=_order)


def _order(record: Record) -> tuple[str, str, str, int]:
    recipe = record.recipe
    return recipe.protocol, recipe.data.name, recipe.name, recipe.train.seed
