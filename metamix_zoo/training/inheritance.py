"""The state that an extension starts from: the earlier run's, or one rebuilt from its data."""

from pathlib import Path

import torch
from torch import Tensor

from metamix_zoo.data.extension import Corrections
from metamix_zoo.data.kept import read_trained
from metamix_zoo.data.split import Selection
from metamix_zoo.data.trained import RECORD, Trained
from metamix_zoo.devices import pick_precision
from metamix_zoo.errors import ZooError
from metamix_zoo.evaluation.model_data import kept_data, training_data
from metamix_zoo.learners.base import Learner
from metamix_zoo.randomness import Random
from metamix_zoo.recipe.schema import OWN_DATA, Recipe
from metamix_zoo.training.curriculum import Curriculum
from metamix_zoo.training.run_folder import STATE
from metamix_zoo.training.step import TrainingStep, new_step
from metamix_zoo.zoo.model import ZooModel
from metamix_zoo.zoo.tensor_file import read_tensors


class Inheritance:
    def __init__(self, model: ZooModel, data_dir: Path | str | None) -> None:
        assert model.folder is not None
        self.model, self.state_file = model, model.folder / STATE
        steps, total = model.header["steps"], model.header["total_steps"]
        if steps < total:
            raise ZooError(f"the run is unfinished (step {steps:,} of {total:,}); finish it first")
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
        self.test, self.trained = self.dataset.test, Trained.of(self.dataset.train)
        if own and RECORD not in model.config:  # it read its images without their colour profiles
            self.trained = Trained(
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
        step = new_step(recipe, num_classes)
        earlier = self._earlier_state(device)
        for name, tensor in step.state_dict().items():
            if name != "key":  # which follows the new run's seed
                tensor.zero_()[tuple(map(slice, earlier[name].shape))] = earlier[name]
        step.learner.classes_added(self.model.num_classes)
        if corrections:
            _correct(step.learner, corrections)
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
        step = new_step(recipe, model.num_classes, lambda n: n.load_state_dict(model.state_dict()))
        if model.mixer is not None:
            step.augmentation.get_submodule("mixer").load_state_dict(model.mixer.state_dict())
        lessons = Curriculum(recipe, self.dataset).lessons
        trained = Selection(self.dataset.train, torch.cat([lesson.rows for lesson in lessons]))
        offered = model.header["steps"] * recipe.train.batch_size
        step.place(device, pick_precision(recipe.train.precision, device))
        step.learner.rebuild(trained, offered, Random.from_seed(recipe.train.seed).fork("rebuild"))
        step.count.fill_(model.header["steps"])
        return step.cpu()


def _correct(learner: Learner, corrections: Corrections) -> None:
    """Take older labels out of what the learner remembers, so that replay does not teach them."""
    buffer = learner.buffer
    labels = buffer.filled("labels")
    newer = corrections.labels_for(buffer.filled("images"), labels)
    slots = (newer != labels).nonzero()[:, 0]
    if (logits := getattr(buffer, "logits", None)) is not None:
        lowest, highest = logits[slots].aminmax(dim=1)
        logits[slots, labels[slots]], logits[slots, newer[slots]] = lowest, highest
    labels.copy_(newer)
    # One image cannot be taken out of a mean, but a class that is given whole can start again.
    if (statistics := getattr(learner, "statistics", None)) is not None and corrections.restated:
        before = statistics.counts.sum().clamp(min=1)
        statistics.counts[corrections.restated] = 0
        statistics.scatter *= statistics.counts.sum() / before
