"""A sweep as a Slurm job array, through submitit."""

import io
import re
import shutil
import signal
import subprocess
import time
from collections.abc import Sequence
from contextlib import redirect_stderr
from dataclasses import dataclass
from functools import partial
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from metamix_zoo.errors import ZooError
from metamix_zoo.files import write_bytes
from metamix_zoo.outputs import check_output, starts_with
from metamix_zoo.recipe.plugins import load_plugins
from metamix_zoo.sweep.job import DONE, Job, Status
from metamix_zoo.sweep.local import Slot, run_jobs
from metamix_zoo.training.stopping import StopRequests

SbatchOptions = dict[str, Any]  # by sbatch's long names, with _ for -

_GPU = r"gpu|mps|shard"  # Slurm's names for a card, and for shares of one
_GPU_COUNTS = "gpus", "gpus_per_node", "gpus_per_socket", "gpus_per_task"
# Each default, and a pattern for the `key=value` options that sbatch does not take with it.
_DEFAULTS: dict[str, tuple[object, str | None]] = {
    "job_name": ("metamix-zoo", None),
    "time": (240, None),
    "requeue": (True, r"no_requeue="),
    "cpus_per_task": (4, r"cpus_per_gpu=|tres_per_task=.*\bcpu\b"),
    "mem": ("16G", r"mem_per_[cg]pu="),
    "gpus_per_node": (1, rf"gpus\w*=|gres=none|(gres|tres_per_task)=.*\b({_GPU})\b"),
}
_SET_BY_THE_SWEEP = {"array", "signal", "wrap"}
_WARNING_SECONDS = 90
_FEWEST_MINUTES = 4  # Slurm may warn a minute earlier than asked
_MOST_TIMEOUTS = 100
_is_id_file = starts_with(re.compile(r"\d+(_\d+)?$"))


def run_on_slurm(
    jobs: Sequence[Job],
    sbatch: SbatchOptions,
    at_once: int | None,
    time_limit: float | None,
    dry_run: bool,
) -> Status:
    """Returns once the jobs are submitted. Those already in the queue are left alone."""
    if find_spec("submitit") is None:
        raise ZooError("--slurm needs: pip install submitit")
    if not all(map(shutil.which, ("sbatch", "squeue", "srun"))):
        raise ZooError("--slurm needs sbatch, squeue and srun on PATH; run it on a login node")
    # The queue is read first: a job that ends in between is then seen as done, not as missing.
    ids = _in_queue(jobs)
    status = Status(jobs)
    missing = [job for job in status.left if job.name not in ids]
    if missing and not dry_run:
        ids |= _submit(missing, sbatch, at_once, time_limit)
    status.states |= {j.name: f"Slurm job {ids[j.name]}" for j in status.left if j.name in ids}
    return status


@dataclass(frozen=True)
class SlurmTask:
    """What runs on the node. Its progress is in the run's folder, so a requeue starts it anew."""

    job: Job
    deadline: float | None  # seconds since the epoch
    on_gpu: bool

    def __call__(self) -> None:
        from submitit import JobEnvironment

        load_plugins(self.job.options.plugins)  # the run's state depends on its data set
        # submitit requeues the moment it is warned, so the warning is held until the run is saved.
        warning = signal.Signals[f"SIG{JobEnvironment.USR_SIG}"]
        warned: list[int] = []
        requeue = signal.signal(warning, lambda number, _: warned.append(number))
        # Slurm signals every process of the job, and this signal would end training unsaved.
        ignore_warning = partial(signal.signal, warning, signal.SIG_IGN)
        with StopRequests(None if self.deadline is None else self.deadline - time.time()) as stop:
            slots = [Slot({}, self.on_gpu)]
            failures = run_jobs(
                [self.job], slots, lambda: stop.requested or bool(warned), print, ignore_warning
            )
        signal.signal(warning, requeue)
        if failures:
            raise ZooError(failures[self.job.name])
        if self.job.state() == DONE:
            return
        if warned:
            signal.raise_signal(warning)
        elif stop.signal:  # pre-empted, which Slurm requeues itself, or cancelled
            raise SystemExit(128 + stop.signal)

    def checkpoint(self) -> Any:
        from submitit.helpers import DelayedSubmission

        return DelayedSubmission(self)


def sbatch_options(assignments: Sequence[str]) -> SbatchOptions:
    """The defaults, and `key=value` strings as typed after --sbatch."""
    given: SbatchOptions = {}
    for assignment in assignments:
        key, equals, value = assignment.partition("=")
        if not key.strip("-") or not assignment.isprintable():
            raise ZooError(f"--sbatch takes key=value, such as partition=gpu, not {assignment!r}")
        given[key.lstrip("-").replace("-", "_")] = value if equals else True
    if reserved := given.keys() & _SET_BY_THE_SWEEP:
        raise ZooError(f"--sbatch cannot have {min(reserved)}, which the sweep sets itself")
    options: SbatchOptions = {
        key: default
        for key, (default, rivals) in _DEFAULTS.items()
        if not (rivals and any(re.match(rivals, f"{k}={value}") for k, value in given.items()))
    }
    options |= {k: value for k, value in given.items() if k not in _GPU_COUNTS or value != "0"}
    if not str(options["time"]).isdecimal() or int(options["time"]) < _FEWEST_MINUTES:
        raise ZooError(f"--sbatch time is a number of minutes, at least {_FEWEST_MINUTES}")
    return options | {"time": int(options["time"])}


def asks_for_gpu(sbatch: SbatchOptions) -> bool:
    resources = ",".join(str(sbatch.get(key, "")) for key in ("gres", "tres_per_task")).split(",")
    requests = [request for request in resources if re.search(rf"\b({_GPU})\b", request)]
    requests += [str(sbatch[key]) for key in _GPU_COUNTS if key in sbatch]
    return any(not re.search(r"[:=]0$", request) for request in requests)


def _in_queue(jobs: Sequence[Job]) -> dict[str, str]:
    """The Slurm id of each of these jobs that is waiting or running, by job name."""
    ids = {
        job.name: _id_file(job).read_text(errors="replace")
        for job in jobs
        if _id_file(job).is_file()
    }
    if not ids:
        return {}
    squeue = ["squeue", "--me", "--array", "--noheader", "--format=%i"]
    listed = subprocess.run(squeue, capture_output=True, text=True)
    if listed.returncode:
        raise ZooError(f"squeue failed: {listed.stderr.strip()}")
    return {name: number for name, number in ids.items() if number in listed.stdout.split()}


def _submit(
    jobs: Sequence[Job], sbatch: SbatchOptions, at_once: int | None, time_limit: float | None
) -> dict[str, str]:
    """The Slurm id of each job, by job name."""
    from submitit import SlurmExecutor
    from submitit.core.utils import FailedJobError

    for job in jobs:
        check_output(_id_file(job), _is_id_file, job.options.overwrite)
    executor = SlurmExecutor(jobs[0].options.logs / "slurm", max_num_timeout=_MOST_TIMEOUTS)
    executor.update_parameters(
        time=sbatch["time"],
        signal_delay_s=_WARNING_SECONDS,
        array_parallelism=at_once or len(jobs),
        stderr_to_stdout=True,
        additional_parameters=sbatch,
    )
    deadline = None if time_limit is None else time.time() + time_limit
    tasks = [SlurmTask(job, deadline, asks_for_gpu(sbatch)) for job in jobs]
    try:
        with redirect_stderr(io.StringIO()):  # submitit echoes what its error repeats
            submitted = executor.submit_array(tasks)
    except FailedJobError as error:
        raise ZooError(f"Slurm refused the jobs: {' '.join(str(error).split())}") from error
    for job, slurm_job in zip(jobs, submitted, strict=True):
        write_bytes(_id_file(job), slurm_job.job_id.encode())
    return {job.name: _id_file(job).read_text() for job in jobs}


def _id_file(job: Job) -> Path:
    return job.options.logs / "slurm" / f"{job.name}.id"
