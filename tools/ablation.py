"""Tables of short runs on held-out images, whose rows are compared seed by seed."""

import tomllib
from collections.abc import Sequence
from pathlib import Path
from string import ascii_lowercase

from metamix_zoo.documents import Results, Scenario, Score, read_history, read_results
from metamix_zoo.errors import ZooError
from metamix_zoo.evaluation.scoring import SCENARIOS
from metamix_zoo.markdown import table
from metamix_zoo.recipe.schema import Recipe
from metamix_zoo.report.grouping import Estimate
from metamix_zoo.report.plots import LinePlot
from metamix_zoo.zoo.checkpoint import RESULTS

Runs = dict[int, Results]  # results by seed


def ablation_tables(checkout: Path) -> dict[str, str]:
    """A table for each results/NAME/rows.toml, by NAME."""
    folders = (path.parent for path in sorted(checkout.glob(f"{RESULTS}/*/rows.toml")))
    return {folder.name: _table(folder) for folder in folders}


def m_picture(checkout: Path) -> LinePlot | None:
    """m over the steps of each run that results/metamix has the history of."""
    curves = {}
    for path in (checkout / RESULTS / "metamix").glob("*-training.json"):
        history = read_history(path)
        beta = Recipe.from_document(history["recipe"]).augmentation["mixer_lr"]
        points = zip(history["log"]["step"], history["log"]["m"], strict=True)
        curves[beta] = {step: Estimate.of([m]) for step, m in points}
    named = {f"beta = {beta:g}": curves[beta] for beta in sorted(curves, reverse=True)}
    return LinePlot("m in training", "step", "m, the image's share", named) if named else None


def _table(folder: Path) -> str:
    rows = tomllib.loads((folder / "rows.toml").read_text("utf-8"))
    runs = {name: _runs(folder, name) for name in rows}
    letters = dict(zip(rows, ascii_lowercase, strict=False))
    lines = [
        [
            letters[name],
            row["about"],
            str(len(runs[name])),
            _pooled([run["clean"] for run in runs[name].values()]),
            _pooled([_robust(run) for run in runs[name].values()]),
            "<br>".join(
                f"{_gain(runs[name], runs[control])} over {letters[control]}"
                for control in row.get("controls", [])
            ),
        ]
        for name, row in rows.items()
    ]
    return table(["", "Run", "Seeds", "Clean", "Robust", "Robust gain, seed by seed"], lines)


def _runs(folder: Path, name: str) -> Runs:
    results = [read_results(path) for path in sorted(folder.glob(f"{name}-seed*.json"))]
    if not results or any(each["data"]["split"] != "validation" for each in results):
        raise ZooError(f"{folder} needs {name}-seedN.json on held-out images")
    return {each["model"]["recipe"]["train"]["seed"]: each for each in results}


def _robust(results: Results) -> Score:
    if results["robust"] is None:
        raise ZooError("every run of the ablation must be scored under corruptions")
    return results["robust"]


def _pooled(scores: Sequence[Score | dict[Scenario, float]], mean: str = "{:.2f}") -> str:
    return " / ".join(Estimate.of([each[s] for each in scores]).text(mean) for s in SCENARIOS)


def _gain(runs: Runs, controls: Runs) -> str:
    if runs.keys() != controls.keys():
        raise ZooError("a row of the ablation and its control need the same seeds")
    gains = [
        {s: _robust(runs[seed])[s] - _robust(controls[seed])[s] for s in SCENARIOS} for seed in runs
    ]
    return _pooled(gains, "{:+.2f}")
