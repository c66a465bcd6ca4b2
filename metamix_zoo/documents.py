"""The shapes of what a run stores: its config, tensor headers, history and results. No torch."""

from collections.abc import Sequence
from pathlib import Path
from typing import Literal, NotRequired, Required, TypedDict, cast

from metamix_zoo.files import Document, read_document

Scenario = Literal["class_il", "task_il"]
Matrix = list[list[float | None]]  # row i: the accuracy on tasks 0..i after learning task i
Metrics = dict[str, float | None]  # of one accuracy matrix, by name


class TrainingData(TypedDict):
    name: str
    train_images: int
    train_fingerprint: str
    test_fingerprint: str


class ImageHashes(TypedDict):
    classes: dict[str, str]  # base64, by class name
    old_digests: NotRequired[str]
    old_classes: NotRequired[int]


class Backbone(TypedDict):
    repo: str
    revision: str


class Parent(TypedDict):
    name: str
    sha256: str
    overrides: Document


class NetworkConfig(TypedDict):
    model_args: Document  # the fields of an `Architecture`
    backbone: NotRequired[Backbone | None]


class Config(NetworkConfig):
    """config.json."""

    architecture: str
    num_classes: int
    label_names: list[str]
    pretrained_cfg: Document  # timm's
    format_version: int
    name: str
    tasks: list[list[int]]
    recipe: Document  # in the terms of the release that wrote it
    data: TrainingData
    trained_images: NotRequired[ImageHashes]  # of a user's folder, since format 4
    extends: NotRequired[Parent]


class Hardware(TypedDict):
    device: str
    gpu: bool
    threads: int
    precision: str
    torch: str
    metamix_zoo: str


class StepCount(TypedDict, total=False):
    """Absent for a model that is untrained, or from elsewhere."""

    steps: int
    total_steps: int


class History(StepCount):
    """training.json. A run's state holds it too, without `finished` and `metrics`."""

    name: str
    recipe: Document
    data: TrainingData
    task_ends: list[int]
    seconds: float
    hardware: list[Hardware]
    scored_on: str
    accuracy_matrix: dict[Scenario, Matrix]
    log: dict[str, list[float]]  # "step", and the means up to each such step
    finished: NotRequired[bool]
    metrics: NotRequired[dict[Scenario, Metrics]]


class Header(StepCount, total=False):
    """Of a safetensors file: the weights, a published part or a run's state."""

    format_version: int
    sha256: str
    config_sha256: str
    probe_logits: list[list[float]]
    parts: list[str]
    has_mixer: bool  # in place of `parts`, before format 4
    bits: int
    history: History  # in the state only


class ByTask(TypedDict):
    images: list[int]
    class_il: list[float | None]
    task_il: list[float | None]


class Score(TypedDict):
    """In percent. An accuracy is the mean over the tasks that have images."""

    class_il: float
    task_il: float
    calibration_error: float
    by_task: ByTask


class CorruptionScore(Score):
    by_severity: dict[str, Score]


class RobustScore(Score):
    mean_corruption_error: dict[Scenario, float]
    averaged: list[str]
    backward_transfer: NotRequired[dict[Scenario, float | None]]


class ModelInfo(StepCount, total=False):
    name: Required[str]
    # Of a stored zoo model:
    sha256: str
    recipe: Document
    trained_on: TrainingData
    extends: dict[str, str] | None  # the parent's sha256
    # Of any other:
    training: Literal["unknown"]
    id: str
    mean: float | Sequence[float]
    std: float | Sequence[float]


class TrainingInfo(TypedDict):
    scored_on: str
    metrics: dict[Scenario, Metrics]
    seconds: float
    hardware: list[Hardware]


class DataInfo(TypedDict):
    name: str
    split: str
    fingerprint: str  # of the whole split, whatever the limit
    images: int
    limit: int | None


class CorruptionInfo(TypedDict):
    source: str
    table: str
    names: list[str]
    severities: list[int]
    seed: int | None


class Setup(TypedDict):
    """What is scored on what: all that is known before the work starts."""

    format_version: int
    model: ModelInfo
    data: DataInfo
    corruptions: CorruptionInfo
    tasks: list[list[int]]
    custom: NotRequired[list[str]]  # "tasks" and "precision", if they are not the defaults
    hardware: Hardware


class Mistake(TypedDict):
    row: int  # in the test images that the run keeps
    true: int
    predicted: int
    confidence: float


class ClassScores(TypedDict):
    names: list[str]
    images: list[int]
    accuracy: list[float | None]
    balanced_accuracy: float | None
    confusions: list[list[int]]  # true class, predicted class and count; most frequent first
    mistakes: NotRequired[list[Mistake]]


class Results(Setup):
    """A file that `eval` writes."""

    seconds: float
    training: TrainingInfo | None
    clean: Score
    robust: RobustScore | None
    by_corruption: dict[str, CorruptionScore]
    classes: NotRequired[ClassScores]


def read_config(path: Path) -> Config:
    return cast(Config, read_document(path))


def read_history(path: Path) -> History:
    return cast(History, read_document(path))


def read_results(path: Path) -> Results:
    return cast(Results, read_document(path))


def step_count(model: StepCount) -> StepCount:
    return {"steps": model["steps"], "total_steps": model["total_steps"]}


def unfinished(model: StepCount) -> str | None:
    """How far a paused run has come; None for any other."""
    steps, total = model.get("steps", 0), model.get("total_steps", 0)
    return f"step {steps:,} of {total:,}" if steps < total else None
