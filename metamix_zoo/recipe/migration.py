"""Recipes of earlier format versions, in today's terms. Stored files are never rewritten."""

from metamix_zoo.files import Document
from metamix_zoo.recipe.flat import flatten


def settings_of(stored: Document) -> Document:
    """The flat settings of a recipe that any release stored."""
    settings = flatten(stored)
    version = settings.pop("format_version", None)
    if version == 1:
        settings = _added_in_2(settings) | settings
    return _added_in_3(settings) | settings if version in (1, 2) else settings


def _added_in_2(settings: Document) -> Document:
    """At the values that change nothing, and only beside what they qualify: a recipe file may
    leave that to the defaults."""
    added: Document = {}
    if "train.lr" in settings:
        added["train.layer_decay"] = 1.0
    learner = str(settings.get("learner.name")).strip().lower()
    if learner == "der":
        added["learner.recalibrate"] = False
    if learner == "plus":
        added["learner.head"] = "lda"
    if "augmentation.max_m" in settings:
        added["augmentation.rule"] = "printed"
    return added


def _added_in_3(settings: Document) -> Document:
    """Both change what a learning rate means."""
    added = {"model.keep_pretrained_statistics": False, "train.whiten": False}
    return added if "train.lr" in settings else {}
