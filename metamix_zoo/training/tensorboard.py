"""A run's history as TensorBoard events."""

from pathlib import Path

from metamix_zoo.documents import History
from metamix_zoo.errors import ZooError
from metamix_zoo.evaluation.scoring import mean_of_known


def write_events(run: Path, history: History) -> None:
    """Events from step 0, which TensorBoard takes in place of the earlier ones."""
    try:
        from torch.utils.tensorboard import SummaryWriter
    except ImportError as error:
        raise ZooError("--tensorboard needs: pip install tensorboard") from error
    earlier = list((run / "tensorboard").glob("events.out.tfevents.*"))
    with SummaryWriter(str(run / "tensorboard"), purge_step=0) as writer:
        curves = dict(history["log"])
        steps = curves.pop("step")
        for name, values in curves.items():
            for step, value in zip(steps, values, strict=True):
                writer.add_scalar(f"train/{name}", value, step)
        ends = [end for end in history["task_ends"] if end <= history["steps"]]
        for scenario, matrix in history["accuracy_matrix"].items():
            for step, row in zip(ends, matrix[len(matrix) - len(ends) :], strict=True):
                if (mean := mean_of_known(row)) is not None:
                    writer.add_scalar(f"{history['scored_on']}/{scenario}", mean, step)
    for path in earlier:
        path.unlink()
