"""Everything that a run is made from."""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path

from metamix_zoo.data.datasets import load_dataset
from metamix_zoo.data.migration import old_run_dataset
from metamix_zoo.documents import Config, Matrix, Scenario, read_config
from metamix_zoo.errors import ZooError
from metamix_zoo.models.architecture import Architecture
from metamix_zoo.recipe.schema import Recipe
from metamix_zoo.training.schedule import Schedule
from metamix_zoo.training.step import TrainingStep, new_step
from metamix_zoo.zoo.backbones import describe_network, load_backbone
from metamix_zoo.zoo.checkpoint import CONFIG, make_config


@dataclass(frozen=True)
class Plan:
    recipe: Recipe
    config: Config
    schedule: Schedule
    first_state: Callable[[], TrainingStep]  # not called when a run resumes
    earlier_rows: dict[Scenario, Matrix] = field(default_factory=dict)  # of the accuracy matrices


def plan_run(recipe: Recipe, data_dir: Path | str | None, folder: Path) -> Plan:
    # A run keeps the backbone that it began with, wherever the Hub's branch has moved.
    begun = (folder / CONFIG).is_file()
    network = read_config(folder / CONFIG) if begun else describe_network(recipe)
    data = recipe.data
    dataset = old_run_dataset(folder, data_dir) or load_dataset(
        data.name, data_dir, data.size, data.own
    )
    if len(dataset.classes) < 2:
        raise ZooError(f"{dataset.classes[0]!r} is the only class; a classifier needs at least two")
    schedule = Schedule(recipe, dataset)

    config = make_config(recipe, dataset, schedule.tasks, network)
    prepare = (
        partial(load_backbone, recipe=recipe, config=config) if recipe.model.pretrained else None
    )
    architecture = Architecture(**config["model_args"])
    first_state = partial(new_step, recipe, len(dataset.classes), architecture, prepare)
    return Plan(recipe, config, schedule, first_state)
