"""Continually learned, corruption-robust image classifiers. This import leaves torch out."""

import importlib
from typing import TYPE_CHECKING, Any

__version__ = "0.4.0"

if TYPE_CHECKING:
    from metamix_zoo.augment.base import Augmentation, Batch, Outcome
    from metamix_zoo.corruptions.generate import corrupt
    from metamix_zoo.errors import ZooError
    from metamix_zoo.evaluation.evaluate import evaluate
    from metamix_zoo.evaluation.prediction import predict
    from metamix_zoo.learners.base import Learner
    from metamix_zoo.recipe.compose import load_recipe
    from metamix_zoo.recipe.parts import list_recipes
    from metamix_zoo.recipe.registry import (
        register_augmentation,
        register_dataset,
        register_learner,
    )
    from metamix_zoo.recipe.schema import setting
    from metamix_zoo.training.extend import extend
    from metamix_zoo.training.trainer import train
    from metamix_zoo.zoo.index import list_models
    from metamix_zoo.zoo.loading import create_model

_HOMES = {
    "Augmentation": "augment.base",
    "Batch": "augment.base",
    "Learner": "learners.base",
    "Outcome": "augment.base",
    "ZooError": "errors",
    "corrupt": "corruptions.generate",
    "create_model": "zoo.loading",
    "evaluate": "evaluation.evaluate",
    "extend": "training.extend",
    "list_models": "zoo.index",
    "list_recipes": "recipe.parts",
    "load_recipe": "recipe.compose",
    "predict": "evaluation.prediction",
    "register_augmentation": "recipe.registry",
    "register_dataset": "recipe.registry",
    "register_learner": "recipe.registry",
    "setting": "recipe.schema",
    "train": "training.trainer",
}
__all__ = [
    "Augmentation",
    "Batch",
    "Learner",
    "Outcome",
    "ZooError",
    "corrupt",
    "create_model",
    "evaluate",
    "extend",
    "list_models",
    "list_recipes",
    "load_recipe",
    "predict",
    "register_augmentation",
    "register_dataset",
    "register_learner",
    "setting",
    "train",
]


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'metamix_zoo' has no attribute {name!r}")
    return getattr(importlib.import_module(f"metamix_zoo.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return [*__all__, "__version__"]
