"""The state that an extension starts from: the earlier run's, or one rebuilt from its data."""

from pathlib import Path

import torch
from torch import Tensor

from metamix_zoo.data.extension import Corrections
from metamix_zoo.data.kept import read_trained
from metamix_zoo.data.split import Selection
from metamix_zoo.data.trained import TrainedImages
from metamix_zoo.devices import exact_float32, pick_precision
from metamix_zoo.documents import unfinished
from metamix_zoo.errors import ZooError
from metamix_zoo.evaluation.model_data import kept_data, training_data
from metamix_zoo.randomness import Random
from metamix_zoo.recipe.schema import OWN_DATA, Recipe
from metamix_zoo.training.run_folder import STATE
from metamix_zoo.training.schedule import Schedule
from metamix_zoo.training.step import TrainingStep, new_step
from metamix_zoo.zoo.model import ZooModel
from metamix_zoo.zoo.tensor_file import read_tensors


class ParentRun:
    def __init__(self, model: ZooModel, data_dir: Path | str | None) -> None:
        assert model.folder is not None
        self.model, self.state_file = model, model.folder / STATE
        if progress := unfinished(model.header):
            raise ZooError(f"the run is unfinished ({progress}); finish it first")
        kept = kept_data(model) if self.state_file.is_file() else None
        if kept and (trained := read_trained(model.config, kept)):
            self.test, self.trained = kept.test, trained
            return
        own = model.recipe.data.name == OWN_DATA
        if own and (data_dir is None or "extends" in model.config):
            remedy = "" if "extends" in model.config else ", or pass its images with --data-dir"
            raise ZooError(
                "this model comes without its replay buffer and test images, so it would forget "
                f"its classes; extend the whole run folder that it came from{remedy}"
            )
        self.dataset = training_data(model, data_dir)
        self.test, self.trained = self.dataset.test, TrainedImages.of(self.dataset.train)
        if (
            own and "trained_images" not in model.config
        ):  # it read its images without their colour profiles
            self.trained = TrainedImages(
                old_digests=self.dataset.train.digests, old_classes=model.num_classes
            )

    def grown_state(
        self,
        recipe: Recipe,
        num_classes: int,
        corrections: Corrections | None,
        device: torch.device,
    ) -> TrainingStep:
        """The earlier state, with zeros for the new classes wherever it has something per class."""
        step = new_step(recipe, num_classes, self.model.architecture)
        earlier = self._earlier_state(device)
        for name, tensor in step.state_dict().items():
            if name != "key":  # which follows the new run's seed
                tensor.zero_()[tuple(map(slice, earlier[name].shape))] = earlier[name]
        step.learner.classes_added(self.model.num_classes)
        if corrections:
            step.learner.correct_labels(corrections)
        return step

    def _earlier_state(self, device: torch.device) -> dict[str, Tensor]:
        if not self.state_file.is_file():
            return self._rebuilt(device).state_dict()
        tensors, header = read_tensors(self.state_file)
        history, config = header["history"], self.model.config
        if (history["recipe"], history["data"], history["steps"]) != (
            config["recipe"],
            config["data"],
            self.model.header["steps"],
        ):
            raise ZooError(f"{self.state_file} does not belong to the model beside it")
        return tensors

    def _rebuilt(self, device: torch.device) -> TrainingStep:
        model, recipe = self.model, self.model.recipe
        weights = model.state_dict()
        step = new_step(
            recipe, model.num_classes, model.architecture, lambda n: n.load_state_dict(weights)
        )
        for name, state in model.parts.items():
            step.augmentation.get_submodule(name).load_state_dict(state)
        phases = Schedule(recipe, self.dataset).phases
        trained = Selection(self.dataset.train, torch.cat([phase.rows for phase in phases]))
        offered = model.header["steps"] * recipe.train.batch_size
        step.place(device, pick_precision(recipe.train.precision, device))
        with exact_float32(device):
            step.learner.rebuild(
                trained, offered, Random.from_seed(recipe.train.seed).fork("rebuild")
            )
        step.count.fill_(model.header["steps"])
        return step.cpu()
