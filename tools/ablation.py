"""The table of what each part contributes, from the short runs under results/ablation."""

import tomllib
from pathlib import Path

from metamix_zoo.errors import ZooError
from metamix_zoo.files import Document, read_document
from metamix_zoo.publish.markdown import table
from metamix_zoo.publish.statements import accuracy, mean_gain
from metamix_zoo.zoo.checkpoint import RESULTS

_FOLDER = Path(RESULTS, "ablation")


def ablation_table(checkout: Path) -> str:
    rows = tomllib.loads((checkout / _FOLDER / "rows.toml").read_text("utf-8"))
    runs = {name: _runs(checkout / _FOLDER, name) for name in rows}
    letters = {name: chr(ord("a") + place) for place, name in enumerate(rows)}
    lines = [
        [
            letters[name],
            row["about"],
            str(len(runs[name])),
            *(accuracy([run[key] for run in runs[name].values()]) for key in ("clean", "robust")),
            "<br>".join(
                f"{_gain(runs[name], runs[control])} over {letters[control]}"
                for control in row.get("controls", [])
            ),
        ]
        for name, row in rows.items()
    ]
    return table(["", "Run", "Seeds", "Clean", "Robust", "Robust gain, seed by seed"], lines)


def _runs(folder: Path, name: str) -> dict[int, Document]:
    """The results of a row, by seed."""
    results = [read_document(path) for path in sorted(folder.glob(f"{name}-seed*.json"))]
    if len(results) < 2 or any(each["data"]["split"] != "validation" for each in results):
        raise ZooError(f"{folder} needs {name}-seedN.json on held-out images for two or more seeds")
    return {each["model"]["recipe"]["train"]["seed"]: each for each in results}


def _gain(runs: dict[int, Document], controls: dict[int, Document]) -> str:
    if runs.keys() != controls.keys():
        raise ZooError("a row of the ablation and its control need the same seeds")
    return mean_gain([(runs[seed], controls[seed]) for seed in runs])
