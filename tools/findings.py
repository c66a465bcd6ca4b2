"""What the committed results show, and what they do not, as blocks of Markdown."""

from dataclasses import replace

from metamix_zoo.evaluation.tables import percent
from metamix_zoo.files import Document
from metamix_zoo.publish.markdown import bullets, plain, table
from metamix_zoo.publish.statements import (
    accuracy,
    caveat,
    gains,
    mean_gain,
    mixer_statement,
    paper_figures,
    setting_options,
)
from tools.records import Record

_NO_RESULTS = "No full run has committed results."
_SEEDS_TO_SHOW_A_GAIN = 3


def headline_table(records: list[Record]) -> str:
    """Without the runs of changed recipes, unless the zoo has their weights."""
    return results_table([run for run in records if run.weights or not setting_options(run.recipe)])


def results_table(records: list[Record]) -> str:
    if not records:
        return _NO_RESULTS
    rows = []
    for label, runs in _by_recipe(records).items():
        recipe = runs[0].recipe
        paper = paper_figures(recipe.name)
        if paper != "-" and recipe.augmentation["name"] not in ("augmix", "metamix"):
            paper += " (disputed)"
        rows.append(
            [
                label,
                ", ".join(
                    f"{run.weights} (seed {run.recipe.train.seed})" for run in runs if run.weights
                )
                or "-",
                str(len(runs)),
                accuracy([run.results["clean"] for run in runs]),
                accuracy([run.results["robust"] for run in runs]),
                caveat(recipe),
                paper,
            ]
        )
    header = ["Recipe", "Weights", "Seeds", "Clean", "Robust", "Note", "The paper's robust"]
    return (
        "Accuracy in % on the whole test set, as Class-IL / Task-IL. Robust is the mean over 15 "
        "generated corruptions at 5 severities. Several seeds give a mean and a standard "
        f"deviation.\n\n{table(header, rows)}"
    )


def runs_table(records: list[Record]) -> str:
    rows = [
        [
            f"[{_label(run)}]({run.file})",
            str(run.recipe.train.seed),
            accuracy([run.results["clean"]]),
            accuracy([run.results["robust"]]),
            percent(run.history["metrics"]["class_il"]["forgetting"]),
            caveat(run.recipe),
            f"{run.history['seconds'] / 60:.0f} min",
            "; ".join(
                f"{plain(used['device'])}, {used['precision']}, threads: {used['threads']}"
                for used in run.history["hardware"]
            ),
        ]
        for run in records
    ]
    figures = ["Clean", "Robust", "Class-IL forgetting, clean"]
    header = ["Run", "Seed", *figures, "Note", "Training", "Hardware"]
    return table(header, rows) if rows else _NO_RESULTS


def mixers(records: list[Record]) -> str:
    lines = [
        f"{_label(run)}, seed {run.recipe.train.seed}: {statement}"
        for run, *_ in _by_recipe(records).values()
        if (statement := mixer_statement(run.history))
    ]
    lines += [
        f"{_label(run)} minus fixed AugMix: {mean_gain(pairs)} points of robust Class-IL / Task-IL "
        f"accuracy (paired seeds: {len(pairs)}; {caveat(run.recipe)})."
        for run, pairs in _against_augmix(records)
    ]
    return bullets(lines) or "No MetaMix run has committed results."


def baselines(records: list[Record]) -> str:
    lines = [
        f"{label} keeps {accuracy([run.results['robust'] for run in runs])} under corruption, of "
        f"{accuracy([run.results['clean'] for run in runs])} clean ({caveat(runs[0].recipe)})."
        for label, runs in _by_recipe(records).items()
        if runs[0].recipe.augmentation["name"] == "none"
    ]
    return bullets(lines) or "No run without augmentation has committed results."


def unmeasured(records: list[Record]) -> str:
    recipes = [run.recipe for run in records]
    on_gpu = [
        used["gpu"]
        for run in records
        for used in [*run.history["hardware"], run.results["hardware"]]
    ]
    single = [label for label, runs in _by_recipe(records).items() if len(runs) == 1]
    mixer_wins = any(
        len(pairs) >= _SEEDS_TO_SHOW_A_GAIN and min(map(min, gains(pairs))) > 0
        for _, pairs in _against_augmix(records)
    )
    holds = {
        "No `.paper` run has been made, so no figure here confirms or refutes the paper's.": all(
            recipe.protocol != "paper" for recipe in recipes
        ),
        "None of these runs was trained or scored on a GPU.": not any(on_gpu),
        "No run used the real miniImageNet.": all(
            recipe.data.name != "miniimagenet" for recipe in recipes
        ),
        "No figure uses the released CIFAR-C arrays; all corruptions are generated.": True,
        f"With one seed, the spread between seeds is unknown: {', '.join(single)}.": bool(single),
        "It has not been shown that the learned mixer beats fixed AugMix. That takes a gain in "
        f"both scenarios on each of at least {_SEEDS_TO_SHOW_A_GAIN} paired seeds.": not mixer_wins,
    }
    return bullets(statement for statement, is_so in holds.items() if is_so)


def _label(run: Record) -> str:
    return " ".join([f"`{run.recipe.name}`", *map(plain, setting_options(run.recipe))])


def _by_recipe(records: list[Record]) -> dict[str, list[Record]]:
    groups: dict[str, list[Record]] = {}
    for run in records:
        groups.setdefault(_label(run), []).append(run)
    return groups


def _against_augmix(records: list[Record]) -> list[tuple[Record, list[tuple[Document, Document]]]]:
    """A run of each MetaMix recipe, and its seeds' results beside the same with AugMix."""

    def rest(run: Record) -> object:
        return replace(run.recipe, augmentation={})

    controls = [run for run in records if run.recipe.augmentation["name"] == "augmix"]
    comparisons = (
        (runs[0], [(a.results, b.results) for a in runs for b in controls if rest(a) == rest(b)])
        for runs in _by_recipe(records).values()
        if runs[0].recipe.augmentation["name"] == "metamix"
    )
    return [(run, pairs) for run, pairs in comparisons if pairs]
