"""A run in memory: the step's tensors and the history, and how both are saved and restored."""

from collections.abc import Callable
from dataclasses import dataclass, field
from math import isfinite
from pathlib import Path

from metamix_zoo.data.kept import write_kept_data
from metamix_zoo.data.split import Selection
from metamix_zoo.data.tasks import classes_in
from metamix_zoo.documents import Config, History, Matrix, Scenario, StepCount
from metamix_zoo.errors import ZooError
from metamix_zoo.evaluation.metrics import summarise
from metamix_zoo.evaluation.scoring import SCENARIOS, batches, score, without_images
from metamix_zoo.files import write_document
from metamix_zoo.models.architecture import Architecture
from metamix_zoo.models.inference import InferenceNetwork
from metamix_zoo.recipe.schema import OWN_DATA, Recipe
from metamix_zoo.training.resumability import check_shapes, only_saved_state_changes, shapes_of
from metamix_zoo.training.run_folder import STATE
from metamix_zoo.training.schedule import Schedule
from metamix_zoo.training.step import TrainingStep, new_step
from metamix_zoo.zoo.checkpoint import HISTORY, assemble, save_model, task_folder
from metamix_zoo.zoo.quantisation import stored_weights
from metamix_zoo.zoo.tensor_file import read_tensors, write_tensors

_SCORING_BATCH = 512


@dataclass(frozen=True)
class Plan:
    """Everything that a run is made from."""

    recipe: Recipe
    config: Config
    schedule: Schedule
    first_state: Callable[[], TrainingStep]  # not called when a run resumes
    earlier_rows: dict[Scenario, Matrix] = field(default_factory=dict)  # of the accuracy matrices


class Run:
    def __init__(self, folder: Path, plan: Plan) -> None:
        """The run as it was last saved in `folder`, or a new one."""
        recipe, config, schedule = plan.recipe, plan.config, plan.schedule
        self.folder, self.config, self.schedule = folder, config, schedule
        resumes = (folder / STATE).exists()
        if resumes:
            self.step = new_step(
                recipe, config["num_classes"], Architecture(**config["model_args"])
            )
        else:
            self.step = plan.first_state()
        self._shapes = shapes_of(self.step)
        # Joint training, or a parent run scored on other images, leaves earlier rows unknown.
        unscored: Matrix = [[None] * (task + 1) for task in range(schedule.first_task)]
        self.history: History = {
            "name": recipe.name,
            "recipe": config["recipe"],
            "data": config["data"],
            "steps": 0,
            "total_steps": schedule.total_steps,
            "task_ends": schedule.phase_ends,
            "seconds": 0.0,
            "hardware": [],
            "scored_on": schedule.scored_split,
            "accuracy_matrix": {
                name: list(plan.earlier_rows.get(name, unscored)) for name in SCENARIOS
            },
            "log": {name: [] for name in ("step", *self.step.logged_names)},
        }
        self.saved_steps: int | None = None
        if resumes:
            tensors, header = read_tensors(folder / STATE)
            if header["history"]["recipe"] != config["recipe"]:
                raise ZooError(f"{folder / STATE} belongs to a run of other settings")
            try:
                self.step.load_state_dict(tensors)
            except RuntimeError as error:
                raise ZooError(
                    f"{folder / STATE} does not fit the learner and the augmentation as they are "
                    "now written; restore their code, or choose another folder with --out"
                ) from error
            self.history = header["history"]
            self.saved_steps = self.steps
        else:
            self._name_classes()
            if schedule.dataset.name == OWN_DATA:
                write_kept_data(folder, schedule.dataset.test)

    @property
    def steps(self) -> int:
        return self.history["steps"]

    @property
    def tasks_done(self) -> int:
        return self.schedule.first_task + self.schedule.phases_done(self.steps)

    @property
    def finished(self) -> bool:
        return self.steps == self.schedule.total_steps

    @property
    def _phase(self) -> Selection:
        return self.schedule.phases[self.schedule.phases_done(self.steps)]

    def begin_epoch(self) -> None:
        """Or the rest of one, in a resumed run."""
        self._name_classes()
        if self.steps in (0, *self.schedule.phase_ends):
            self.step.learner.measure_inputs(self._phase)

    def _name_classes(self) -> None:
        self.step.begin_task(self._phase.labels.unique().tolist())

    def flush_log(self) -> dict[str, float]:
        """Move the means since the last flush from the device to the history."""
        log = self.history["log"]
        since = self.steps - (log["step"][-1] if log["step"] else 0)
        means = (self.step.log_totals / since).tolist()
        if not all(map(isfinite, means)):
            raise self._diverged()
        self.step.log_totals.zero_()
        entry = {
            name: round(mean, 5) for name, mean in zip(self.step.logged_names, means, strict=True)
        }
        for name, value in {"step": self.steps, **entry}.items():
            log[name].append(value)
        return entry

    def end_phase(self) -> None:
        """Add a row to the accuracy matrix, from the weights as they would be stored."""
        self._check_finite()
        phase = self.schedule.phases[self.schedule.phases_done(self.steps) - 1]
        with only_saved_state_changes(self.step.learner):
            self.step.learner.end_task(phase)
        device = self.step.count.device
        tasks = self.schedule.tasks[: self.tasks_done]
        model = assemble(self.config, stored_weights(self.step.learner.model))
        images = self.schedule.scored.of_classes(classes_in(tasks))
        if len(images):
            data = batches(images, _SCORING_BATCH, device)
            by_task = score(InferenceNetwork(model, device), data, tasks)["by_task"]
        else:
            by_task = without_images(len(tasks))
        for scenario, matrix in self.history["accuracy_matrix"].items():
            matrix.append(by_task[scenario])

    def keep_task(self) -> None:
        self._save_model(task_folder(self.folder, self.tasks_done - 1))

    def save(self) -> None:
        """The state goes first: all the other files can be written again from it."""
        self._check_finite()
        check_shapes(self.step, self._shapes)
        write_tensors(self.folder / STATE, self.step.state_dict(), {"history": self.history})
        self.saved_steps = self.steps
        self.write_model_and_history()

    def write_model_and_history(self) -> None:
        self._save_model(self.folder)
        write_document(self.folder / HISTORY, self.summary())

    def summary(self) -> History:
        matrices = self.history["accuracy_matrix"]
        metrics = {scenario: summarise(matrix) for scenario, matrix in matrices.items()}
        return {"finished": self.finished, "metrics": metrics, **self.history}

    def _save_model(self, folder: Path) -> None:
        progress: StepCount = {"steps": self.steps, "total_steps": self.schedule.total_steps}
        save_model(
            folder, self.config, self.step.learner.model, self.step.published_parts(), progress
        )

    def _check_finite(self) -> None:
        # Stored weights are float16, which overflows long before the float32 ones do.
        learner = self.step.learner
        weights = [*learner.network.state_dict().values(), *stored_weights(learner.model).values()]
        undefined = any(tensor.isnan().any() for tensor in self.step.state_dict().values())
        if undefined or not all(tensor.isfinite().all() for tensor in weights):
            raise self._diverged()

    def _diverged(self) -> ZooError:
        return ZooError(
            f"the loss or the weights stopped being finite by step {self.steps}; {self.folder} "
            f"keeps the last good state, of step {self.saved_steps}. "
            "Try a lower train.lr, with another --out"
        )
