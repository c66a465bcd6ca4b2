"""`demo`."""

from pathlib import Path
from typing import Annotated

from typer import Option

import metamix_zoo
from metamix_zoo.cli.options import Assignments, Device, Overwrite
from metamix_zoo.outputs import check_output
from metamix_zoo.recipe.compose import parse_overrides

_RECIPES = {"plain DER++": "none_der_synthetic", "MetaMix + DER++": "metamix_der_synthetic"}


def demo(
    out: Annotated[Path, Option(help="The folder for the two runs.")] = Path("demo"),
    assignments: Assignments = None,
    overwrite: Overwrite = False,
    device: Device = "auto",
) -> None:
    """Compare plain DER++ with MetaMix on synthetic data."""
    from rich import print as print_table

    from metamix_zoo.evaluation.results import file_name, is_results_file, write_results
    from metamix_zoo.evaluation.terminal import SCENARIO_TITLES, figures_table, percent
    from metamix_zoo.report.write import write_report
    from metamix_zoo.zoo.checkpoint import RESULTS

    columns = [
        f"{kind}\n{title}" for kind in ("clean", "robust") for title in SCENARIO_TITLES.values()
    ]
    table = figures_table("", *columns, title="Accuracy in % on synthetic shapes")
    overrides = parse_overrides(assignments or [])
    for label, recipe in _RECIPES.items():
        run = metamix_zoo.train(
            recipe, out / recipe, overrides=overrides, device=device, compile=False
        )
        results = metamix_zoo.evaluate(run.folder, device=device)
        path = run.folder / RESULTS / file_name(results)
        check_output(path, is_results_file, overwrite)
        write_results(path, results)
        scores = filter(None, (results["clean"], results["robust"]))
        table.add_row(label, *(percent(score[s]) for score in scores for s in SCENARIO_TITLES))
    report = write_report(
        [out / recipe for recipe in _RECIPES.values()], out / "report", overwrite=overwrite
    )
    print_table(table)
    print("Robust: the mean of 15 corruptions x 5 severities. The data is synthetic, so")
    print(f"these figures say nothing about real images. The report is {report}")
