"""One results file, and the conditions under which its figures may be compared."""

from dataclasses import dataclass, replace
from pathlib import Path

from metamix_zoo.corruptions.names import IDENTITY, TEST, VALIDATION
from metamix_zoo.documents import History, Results, Scenario, unfinished
from metamix_zoo.evaluation.results import is_other_test
from metamix_zoo.evaluation.scoring import SCENARIOS
from metamix_zoo.recipe.flat import FlatSettings
from metamix_zoo.recipe.migration import settings_of
from metamix_zoo.recipe.schema import Recipe

CLEAN, ROBUST = "clean", "robust"
BALANCED, TRANSFER, MINUTES = "balanced", "backward_transfer", "training_minutes"
PARENT = "extends"
CORRUPTIONS = (*TEST, *VALIDATION, IDENTITY)


@dataclass(frozen=True)
class Conditions:
    """Results share a table only if all of these are equal."""

    data: str
    split: str
    fingerprint: str
    images: int
    limit: int | None
    source: str
    table: str
    corruptions: tuple[str, ...]
    severities: tuple[int, ...]
    corruption_seed: int | None
    task_sizes: tuple[int, ...]
    task_classes: tuple[tuple[int, ...], ...] | None  # None if each seed shuffles the classes
    # The rest is unknown for a model from elsewhere.
    protocol: str | None
    buffer_size: int | None  # None also for a learner without a buffer
    train_fingerprint: str | None
    held_out: float | None
    other_test: bool | None  # not the test images and tasks that the model was trained with
    unfinished: str | None  # how far a paused run has come

    def with_any_buffer(self) -> "Conditions":
        return replace(self, buffer_size=None)

    def with_any_training(self) -> "Conditions":
        unknown = ("protocol", "buffer_size", "train_fingerprint", "held_out", "other_test")
        return replace(self, **dict.fromkeys(unknown))  # type: ignore[arg-type]


@dataclass(frozen=True)
class Result:
    path: Path
    name: str
    recipe: Recipe | None  # None for a model from elsewhere
    seed: int | None
    settings: FlatSettings  # without the seed, and with PARENT if the run extends another
    conditions: Conditions
    scores: dict[str, dict[str, float]]  # by scenario and column
    by_severity: dict[str, dict[str, list[float]]]  # by scenario and corruption
    document: Results
    history: History | None

    @property
    def sha256(self) -> str | None:
        return self.document["model"].get("sha256")

    @property
    def machines(self) -> list[str]:
        """What the model was trained on."""
        training = self.document.get("training")
        hardware = training.get("hardware", []) if training else []
        return [f"{h['device']}, {h['precision']}, threads: {h['threads']}" for h in hardware]

    @classmethod
    def parse(
        cls,
        path: Path,
        results: Results,
        history: History | None = None,
        parent: str | None = None,
    ) -> "Result":
        """Raises KeyError, TypeError or ValueError if these are not results."""
        model = results["model"]
        recipe = Recipe.from_document(model["recipe"]) if "recipe" in model else None
        settings = settings_of(model.get("recipe", {}))
        seed = settings.pop("train.seed", None)
        conditions = _conditions(results, settings)
        if parent:
            settings[PARENT] = parent[:8]
        if conditions.other_test:
            history = None  # its accuracies are of the model's own test images
        columns = {CLEAN: results["clean"]}
        columns |= {name: results["by_corruption"][name] for name in conditions.corruptions}
        if conditions.corruptions:
            if results["robust"] is None:
                raise ValueError("there are corruptions, and no mean over them")
            columns[ROBUST] = results["robust"]
        scores: dict[str, dict[str, float]] = {
            scenario: {name: _accuracy(found[scenario]) for name, found in columns.items()}
            | _optional_scores(results, scenario)
            for scenario in SCENARIOS
        }
        by_severity: dict[str, dict[str, list[float]]] = {
            scenario: {
                name: [
                    _accuracy(results["by_corruption"][name]["by_severity"][str(level)][scenario])
                    for level in conditions.severities
                ]
                for name in conditions.corruptions
            }
            for scenario in SCENARIOS
        }
        name = recipe.name if recipe else str(model["name"])
        return cls(
            path, name, recipe, seed, settings, conditions, scores, by_severity, results, history
        )


def _accuracy(value: float) -> float:
    if not 0 <= value <= 100:
        raise ValueError(f"{value} is not a percentage")
    return value


def _optional_scores(results: Results, scenario: Scenario) -> dict[str, float]:
    robust = results["robust"]
    scores = {TRANSFER: robust.get("backward_transfer", {}).get(scenario) if robust else None}
    if training := results.get("training"):
        scores[MINUTES] = training["seconds"] / 60
    classes = results.get("classes")
    if classes and scenario == "class_il" and len(set(classes["images"])) > 1:
        scores[BALANCED] = classes["balanced_accuracy"]
    return {column: float(value) for column, value in scores.items() if value is not None}


def _conditions(results: Results, settings: FlatSettings) -> Conditions:
    model, data, corruptions = results["model"], results["data"], results["corruptions"]
    tasks = tuple(tuple(sorted(task)) for task in results["tasks"])
    trained_on = model.get("trained_on")
    return Conditions(
        data=str(data["name"]),
        split=str(data["split"]),
        fingerprint=str(data["fingerprint"]),
        images=int(data["images"]),
        limit=data["limit"],
        source=str(corruptions["source"]),
        table=str(corruptions["table"]),
        corruptions=tuple(sorted(corruptions["names"], key=CORRUPTIONS.index)),
        severities=tuple(map(int, corruptions["severities"])),
        corruption_seed=corruptions["seed"],
        task_sizes=tuple(map(len, tasks)),
        task_classes=None if settings.get("data.shuffle_classes") else tasks,
        protocol=settings.get("protocol"),
        buffer_size=settings.get("learner.buffer_size") or None,
        train_fingerprint=trained_on.get("train_fingerprint") if trained_on else None,
        held_out=settings.get("data.validation"),
        other_test=is_other_test(results) if settings else None,
        unfinished=unfinished(model),
    )
