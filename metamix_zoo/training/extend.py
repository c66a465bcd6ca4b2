"""Learning a folder of images as one more task of a trained model."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch

from metamix_zoo.devices import pick_device
from metamix_zoo.errors import ZooError
from metamix_zoo.evaluation.comparison import Comparison, compare
from metamix_zoo.files import write_document
from metamix_zoo.progress import Reporter
from metamix_zoo.training.extension_plan import plan_extension
from metamix_zoo.training.loop import RunOptions, TrainResult, execute
from metamix_zoo.training.stopping import StopRequests
from metamix_zoo.zoo.loading import create_model

COMPARISON = "extension.json"


@dataclass(frozen=True)
class ExtendResult(TrainResult):
    comparison: Comparison | None  # once the run is finished


def extend(
    run: str | Path,
    folder: str | Path,
    out: str | Path,
    *,
    overrides: Mapping[str, Any] | None = None,
    data_dir: Path | str | None = None,
    device: str | torch.device = "auto",
    max_steps: int | None = None,
    time_limit: float | None = None,
    compile: bool | None = None,
    quiet: bool = False,
) -> ExtendResult:
    """Learn the class folders in `folder` on top of `run`, as a new run in `out`.

    `run` is never changed. Its class ids stay, and a class that it knows gets more examples. An
    image that it has met stays in its split, and takes the label that `folder` gives it. For
    a zoo model, which has no replay buffer, one is rebuilt from its data set in `data_dir`.
    The same call resumes a paused extension.
    """
    stop, reporter = StopRequests(time_limit), Reporter(quiet)
    options = RunOptions(
        pick_device(device), max_steps, compile=compile, stop=stop, reporter=reporter
    )
    before, out = create_model(run), Path(out).expanduser()
    if before.folder and out.resolve().is_relative_to(before.folder.resolve()):
        raise ZooError(f"{out} is part of the run to extend, which stays as it is; choose another")
    plan = plan_extension(before, folder, out, overrides or {}, data_dir, options.device)
    result = execute(plan, out, options)
    comparison = None
    if result.finished:
        comparison = compare(before, create_model(out), plan.schedule.scored, options.device)
        write_document(out / COMPARISON, comparison)
    return ExtendResult(result.folder, result.finished, result.history, comparison)
