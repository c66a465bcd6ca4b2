"""A complete recipe: the typed settings that every run has, and those of its parts."""

from dataclasses import asdict, dataclass, field, fields
from typing import Any, Literal

from metamix_zoo.files import FORMAT_VERSION, Document
from metamix_zoo.recipe.flat import nest
from metamix_zoo.recipe.migration import settings_of

OWN_DATA = "folder"  # the data set name of users' own images

# A number of tasks, the number of classes in each, or the names of the classes in each.
TaskLayout = int | list[int] | list[list[str]]


def setting(default: Any, **limits: float) -> Any:
    """A setting's default, with msgspec's limits: `ge`, `gt`, `le` and `lt`."""
    return field(default=default, metadata=limits)


@dataclass(frozen=True)
class DataSettings:
    name: str = ""
    size: int = setting(32, ge=16, le=224)
    tasks: TaskLayout = 10
    shuffle_classes: bool = False
    validation: float = setting(0.0, ge=0, le=0.5)
    train_per_class: int = setting(0, ge=0)
    own: Document = field(default_factory=dict)  # the data set's own; in files, beside the others


@dataclass(frozen=True)
class ModelSettings:
    stem: Literal["small", "imagenet"] = "small"
    width: int = setting(64, ge=2, le=128)
    input_size: int = setting(0, ge=0, le=448)
    pretrained: str = ""
    keep_pretrained_statistics: bool = False

    @property
    def freezes_statistics(self) -> bool:
        return bool(self.pretrained) and self.keep_pretrained_statistics


@dataclass(frozen=True)
class TrainSettings:
    seed: int = setting(0, ge=0, lt=2**32)
    epochs: int = setting(1, ge=1, le=10_000)
    min_task_steps: int = setting(0, ge=0, le=1_000_000)
    batch_size: int = setting(32, ge=2, le=1024)
    crop_padding: int = setting(4, ge=0, le=64)
    optimizer: Literal["sgd", "adamw"] = "sgd"
    lr: float = setting(0.03, ge=0)
    head_lr_factor: float = setting(1.0, ge=0, le=1000)
    # For a backbone without BatchNorm, such as a ViT, which a ResNet's rate would ruin.
    transformer_lr_factor: float = setting(0.05, ge=0, le=1000)
    layer_decay: float = setting(1.0, ge=0, le=1)
    whiten: bool = False
    weight_decay: float = setting(0.0, ge=0, le=1)
    lr_drops: list[int] = field(default_factory=list)
    precision: Literal["auto", "float32", "bfloat16"] = "auto"


@dataclass(frozen=True)
class Recipe:
    """Everything that decides a run. It can be read without the code of its parts."""

    protocol: str
    data: DataSettings
    model: ModelSettings
    train: TrainSettings
    learner: Document
    augmentation: Document

    @classmethod
    def from_document(cls, document: Document) -> "Recipe":
        document = nest(settings_of(document))
        data = document["data"]
        common = {each.name: data.pop(each.name) for each in fields(DataSettings)[:-1]}
        return cls(
            document["protocol"],
            DataSettings(**common, own=data),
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
        document = asdict(self)
        document["data"] |= document["data"].pop("own")
        return {"format_version": FORMAT_VERSION, **document}
