"""A complete recipe, and the checks on its values."""

import math
from dataclasses import asdict, dataclass
from typing import Any

from metamix_zoo.errors import ZooError
from metamix_zoo.files import FORMAT_VERSION, Document
from metamix_zoo.recipe.flat import nest
from metamix_zoo.recipe.migration import settings_of

OWN_DATA = "folder"  # the data set name of users' own images

# A number of tasks, the number of classes in each, or the names of the classes in each.
TaskLayout = int | list[int] | list[list[str]]


@dataclass(frozen=True)
class DataSettings:
    name: str
    size: int
    tasks: TaskLayout
    shuffle_classes: bool
    validation: float
    train_per_class: int


@dataclass(frozen=True)
class ModelSettings:
    stem: str
    width: int
    input_size: int
    pretrained: str
    keep_pretrained_statistics: bool

    @property
    def freezes_statistics(self) -> bool:
        return bool(self.pretrained) and self.keep_pretrained_statistics


@dataclass(frozen=True)
class TrainSettings:
    seed: int
    epochs: int
    min_task_steps: int
    batch_size: int
    crop_padding: int
    optimizer: str
    lr: float
    head_lr_factor: float
    layer_decay: float
    whiten: bool
    weight_decay: float
    lr_drops: list[int]
    precision: str


@dataclass(frozen=True)
class Recipe:
    """Everything that decides a run. A learner's or augmentation's file defines its own keys."""

    protocol: str
    data: DataSettings
    model: ModelSettings
    train: TrainSettings
    learner: Document
    augmentation: Document

    @classmethod
    def from_document(cls, document: Document) -> "Recipe":
        document = nest(settings_of(document))
        return cls(
            document["protocol"],
            DataSettings(**document["data"]),
            ModelSettings(**document["model"]),
            TrainSettings(**document["train"]),
            document["learner"],
            document["augmentation"],
        )

    @property
    def name(self) -> str:
        parts = self.augmentation["name"], self.learner["name"], self.data.name
        return f"{'_'.join(parts)}.{self.protocol}"

    def to_document(self) -> Document:
        return {"format_version": FORMAT_VERSION, **asdict(self)}


def checked_value(key: str, value: Any, default: Any, limit: Document) -> Any:
    """`value` in the type of `default`, if it is within `limit`."""
    if key == "data.tasks":
        return _checked_tasks(value)
    if isinstance(default, list):
        items = value if isinstance(value, list) else [value]
        return [checked_value(key, item, 0, limit) for item in items]
    kind = type(default)
    if {kind, type(value)} == {int, float} and abs(value) < 2**53 and kind(value) == value:
        value = kind(value)
    if type(value) is not kind or (kind is float and not math.isfinite(value)):
        wanted = {bool: "true or false", int: "a whole number", float: "a number", str: "text"}
        raise ZooError(f"{key} must be {wanted[kind]}, not {value!r}")
    if "choices" in limit and value not in limit["choices"]:
        raise ZooError(f"{key} must be {' or '.join(map(repr, limit['choices']))}, not {value!r}")
    if "min" in limit and value < limit["min"]:
        raise ZooError(f"{key} must be at least {limit['min']}, not {value}")
    if "max" in limit and value > limit["max"]:
        raise ZooError(f"{key} must be at most {limit['max']}, not {value}")
    return value


def _checked_tasks(layout: Any) -> TaskLayout:
    def is_count(item: Any) -> bool:
        return type(item) is int and item > 0

    def is_names(item: Any) -> bool:
        return isinstance(item, list) and bool(item) and all(isinstance(n, str) for n in item)

    is_list = isinstance(layout, list) and bool(layout)
    if is_count(layout) or (is_list and (all(map(is_count, layout)) or all(map(is_names, layout)))):
        return layout
    raise ZooError(
        "data.tasks must be a number of tasks, a list of their sizes such as [50, 25, 25], or "
        f"lists of class names, not {layout!r}"
    )


def check_combination(recipe: Recipe) -> None:
    """Refuse settings that are each in range and do not work together."""
    if recipe.learner["buffer_size"] < recipe.train.batch_size:
        raise ZooError(
            f"learner.buffer_size must be at least train.batch_size ({recipe.train.batch_size})"
        )
    model = recipe.model
    if model.pretrained and (model.stem, model.width) != ("imagenet", 64):
        raise ZooError(f"{model.pretrained} needs model.stem = 'imagenet' and model.width = 64")
