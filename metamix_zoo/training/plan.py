"""Everything that a run is made from."""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path

from metamix_zoo.data.datasets import load_dataset
from metamix_zoo.data.kept import KeptData
from metamix_zoo.errors import ZooError
from metamix_zoo.evaluation.metrics import Matrix
from metamix_zoo.files import Document
from metamix_zoo.models.pretrained import load_backbone
from metamix_zoo.recipe.schema import OWN_DATA, Recipe
from metamix_zoo.training.curriculum import Curriculum
from metamix_zoo.training.step import TrainingStep, new_step
from metamix_zoo.zoo.checkpoint import make_config


@dataclass(frozen=True)
class Plan:
    recipe: Recipe
    config: Document
    curriculum: Curriculum
    first_state: Callable[[], TrainingStep]  # not called when a run resumes
    kept: KeptData | None = None
    earlier_rows: dict[str, Matrix] = field(default_factory=dict)  # of the accuracy matrices


def plan_run(recipe: Recipe, data_dir: Path | str | None) -> Plan:
    dataset = load_dataset(recipe.data.name, data_dir, recipe.data.size)
    if len(dataset.classes) < 2:
        raise ZooError(f"{dataset.classes[0]!r} is the only class; a classifier needs at least two")
    curriculum = Curriculum(recipe, dataset)

    def first_state() -> TrainingStep:
        repo = recipe.model.pretrained
        prepare = partial(load_backbone, repo=repo) if repo else None
        return new_step(recipe, len(dataset.classes), prepare)

    kept = KeptData(dataset.test, dataset.train.digests) if dataset.name == OWN_DATA else None
    return Plan(
        recipe, make_config(recipe, dataset, curriculum.tasks), curriculum, first_state, kept
    )
