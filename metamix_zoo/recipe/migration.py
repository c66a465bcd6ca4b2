"""Recipes of earlier format versions, in today's terms. Stored files are never rewritten."""

from metamix_zoo.files import Document
from metamix_zoo.recipe.flat import FlatSettings, flatten

_REPLACING_THE_IMAGES = ("at", "deepaugment", "maxup", "ra")


def settings_of(stored: Document) -> FlatSettings:
    """The flat settings of a recipe that any release stored."""
    settings = flatten(stored)
    version = settings.pop("format_version", None)
    if version == 1:
        settings = _added_in_2(settings) | settings
    if version in (1, 2):
        settings = _added_in_3(settings) | settings
    if version in (1, 2, 3):
        settings = _with_mixer_rules_named(settings) | _added_in_4(settings)
    return settings


def _name(settings: FlatSettings, key: str) -> str:
    return str(settings.get(key, "")).strip().lower()


def _added_in_2(settings: FlatSettings) -> FlatSettings:
    """At the values that change nothing, and only beside what they qualify: a recipe file may
    leave that to the defaults."""
    added: FlatSettings = {}
    if "train.lr" in settings:
        added["train.layer_decay"] = 1.0
    learner = _name(settings, "learner.name")
    if learner == "der":
        added["learner.recalibrate"] = False
    if learner == "plus":
        added["learner.head"] = "lda"
    return added


def _added_in_3(settings: FlatSettings) -> FlatSettings:
    """Both change what a learning rate means."""
    added = {"model.keep_pretrained_statistics": False, "train.whiten": False}
    return added if "train.lr" in settings else {}


def _added_in_4(settings: FlatSettings) -> FlatSettings:
    added: FlatSettings = {"train.transformer_lr_factor": 0.05}  # which no ResNet has a use for
    if _name(settings, "learner.name") in ("der", "plus"):
        # With any other augmentation the two kinds of logits are the same ones.
        replaces = _name(settings, "augmentation.name") in _REPLACING_THE_IMAGES
        added["learner.stored_logits"] = "augmented" if replaces else "clean"
    return added


def _with_mixer_rules_named(settings: FlatSettings) -> FlatSettings:
    """Up to version 3, `metamix` stood for three rules, each now an augmentation of its own."""
    if _name(settings, "augmentation.name") != "metamix":
        return settings
    rule = _name(settings, "augmentation.rule")
    settings = {key: value for key, value in settings.items() if key != "augmentation.rule"}
    if rule == "hard" or (not rule and "augmentation.max_m" not in settings):
        return settings | {"augmentation.name": "hardmix"}
    settings = {"augmentation.mixer_lr": 0.05, "augmentation.mixer": "lstm"} | settings
    if str(settings.get("augmentation.max_m")) not in ("1", "1.0"):
        return settings | {"augmentation.name": "boundedmix"}
    del settings["augmentation.max_m"]
    return settings
