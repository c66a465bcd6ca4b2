"""What every card says about a run: its figures, what they compare with, and its mixer."""

from collections.abc import Sequence
from statistics import mean, stdev

from metamix_zoo.evaluation.scoring import SCENARIOS
from metamix_zoo.evaluation.tables import percent
from metamix_zoo.files import Document
from metamix_zoo.publish.release import changed_settings
from metamix_zoo.recipe.flat import as_options
from metamix_zoo.recipe.schema import Recipe

# Robust Class-IL and Task-IL accuracy in Tables 1 to 3 of Wang et al. (CVPR 2023), buffer 500.
PAPER_FIGURES: dict[str, tuple[float | None, float]] = {
    "none_der_cifar100": (0.82, 10.60),
    "at_der_cifar100": (0.95, 10.19),
    "ra_der_cifar100": (6.04, 26.75),
    "deepaugment_der_cifar100": (1.25, 11.04),
    "maxup_der_cifar100": (1.12, 10.98),
    "augmix_der_cifar100": (22.98, 64.02),
    "metamix_der_cifar100": (26.05, 66.43),
    "none_der_miniimagenet": (None, 9.79),
    "at_der_miniimagenet": (None, 9.28),
    "ra_der_miniimagenet": (None, 18.47),
    "deepaugment_der_miniimagenet": (None, 10.50),
    "maxup_der_miniimagenet": (None, 10.30),
    "augmix_der_miniimagenet": (None, 52.74),
    "metamix_der_miniimagenet": (None, 55.32),
}
IN1K_CAVEAT = "ImageNet-pretrained: not comparable with published figures"


def paper_figures(name: str) -> str:
    figures = PAPER_FIGURES.get(name.partition(".")[0])
    return " / ".join(map(percent, figures)) if figures else "-"


def accuracy(scores: Sequence[Document]) -> str:
    """Class-IL / Task-IL; of several seeds, the mean and the standard deviation."""
    columns = ([score[scenario] for score in scores] for scenario in SCENARIOS)
    return " / ".join(
        percent(mean(column)) + (f" ± {percent(stdev(column))}" if len(column) > 1 else "")
        for column in columns
    )


def gains(pairs: Sequence[tuple[Document, Document]]) -> list[list[float]]:
    """For each scenario, the robust accuracy of each pair's first results minus its second's."""
    return [
        [ours["robust"][scenario] - control["robust"][scenario] for ours, control in pairs]
        for scenario in SCENARIOS
    ]


def mean_gain(pairs: Sequence[tuple[Document, Document]]) -> str:
    return " / ".join(
        f"{mean(column):+.2f}" + (f" ± {stdev(column):.2f}" if len(column) > 1 else "")
        for column in gains(pairs)
    )


def caveat(recipe: Recipe) -> str:
    """What must stand beside every figure of this recipe."""
    if recipe.model.pretrained:
        return IN1K_CAVEAT
    if recipe.protocol != "paper" or changed_settings(recipe):
        return "not the paper's protocol: not comparable with published figures"
    return "the paper's protocol"


def mixer_statement(history: Document) -> str | None:
    """Which rule gave m, the share of the original image in a view, and what the mixer learned."""
    settings, log = Recipe.from_document(history["recipe"]).augmentation, history["log"]
    if settings["name"] != "metamix":
        return None
    if settings["rule"] == "printed":
        max_m = settings["max_m"]
        bound = "the paper's printed rule" if max_m == 1 else "our bound; the paper prints 1"
        statement = f"m is at most {max_m:g} ({bound})."
        learned, logged = "The logged m", log["m"]
    else:
        statement = f"m has a fixed mean of {settings['mean_m']:g} (our rule)."
        learned, logged = "The weight of the chain that changes an image most", log["w1"]
    if logged:
        statement += f" {learned} began at {logged[0]:.3f} and ended at {logged[-1]:.3f}."
    return statement


def setting_options(recipe: Recipe) -> list[str]:
    """The --set options, quoted for a shell, that turn the recipe of this name into this one."""
    return as_options(changed_settings(recipe))
