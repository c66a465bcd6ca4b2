"""Starting what is left of a sweep, here or on Slurm, and saying where each run stands."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

from metamix_zoo.files import Document
from metamix_zoo.progress import Reporter
from metamix_zoo.sweep import slurm
from metamix_zoo.sweep.job import DONE, Job
from metamix_zoo.sweep.pool import run_jobs
from metamix_zoo.sweep.slots import local_slots
from metamix_zoo.text import printable
from metamix_zoo.training.stopping import StopRequests


@dataclass
class Standing:
    """By job name: the state of each run that can go on, and the cause of each failure."""

    jobs: Sequence[Job]
    states: dict[str, str]
    failures: dict[str, str]

    @classmethod
    def of(cls, jobs: Sequence[Job], failures: dict[str, str] | None = None) -> "Standing":
        standing = cls(jobs, {}, dict(failures or {}))
        for job in jobs:
            try:
                if job.name not in standing.failures:
                    standing.states[job.name] = job.state()
            except (ValueError, OSError) as error:
                standing.failures[job.name] = str(error)
        return standing

    @property
    def left(self) -> list[Job]:
        return [job for job in self.jobs if self.states.get(job.name, DONE) != DONE]

    def summary(self) -> str:
        states = self.states | {name: f"failed: {why}" for name, why in self.failures.items()}
        width = max(map(len, states))
        lines = [printable(f"{job.name:{width}}  {states[job.name]}") for job in self.jobs]
        done = Counter(self.states.values())[DONE]
        return "\n".join(
            [*lines, f"{done} done, {len(self.left)} left, {len(self.failures)} failed"]
        )


def run_here(
    jobs: Sequence[Job], stop: StopRequests, per_gpu: int | None, at_once: int | None
) -> Standing:
    left = Standing.of(jobs).left
    slots = local_slots(len(left), per_gpu, at_once)
    with stop:
        failures = run_jobs(left, slots, lambda: stop.requested, Reporter().say)
    return Standing.of(jobs, failures)


def run_on_slurm(
    jobs: Sequence[Job],
    sbatch: Document,
    at_once: int | None,
    time_limit: float | None,
    dry_run: bool,
) -> Standing:
    """Returns once the jobs are submitted. Those already in the queue are left alone."""
    slurm.check_available()
    # The queue is read first: a job that ends in between is then seen as done, not as missing.
    ids = slurm.in_queue(jobs)
    standing = Standing.of(jobs)
    missing = [job for job in standing.left if job.name not in ids]
    if missing and not dry_run:
        ids |= slurm.submit(missing, sbatch, at_once, time_limit)
    for job in standing.left:
        if job.name in ids:
            standing.states[job.name] = f"Slurm job {ids[job.name]}"
    return standing
