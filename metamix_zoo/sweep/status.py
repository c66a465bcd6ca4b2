"""The state of each run of a sweep, as the command prints it."""

from collections.abc import Sequence

from metamix_zoo.sweep.job import DONE, Job
from metamix_zoo.text import printable


class Status:
    """By job name: the state of each run that can go on, and the cause of each failure."""

    def __init__(self, jobs: Sequence[Job], failures: dict[str, str] | None = None) -> None:
        self.jobs, self.failures = jobs, dict(failures or {})
        self.states: dict[str, str] = {}
        for job in jobs:
            try:
                if job.name not in self.failures:
                    self.states[job.name] = job.state()
            except (ValueError, OSError) as error:
                self.failures[job.name] = str(error)
        self.left = [job for job in jobs if self.states.get(job.name, DONE) != DONE]

    def summary(self) -> str:
        states = self.states | {name: f"failed: {why}" for name, why in self.failures.items()}
        width, left = max(map(len, states)), len(self.left)
        lines = [printable(f"{job.name:{width}}  {states[job.name]}") for job in self.jobs]
        total = f"{len(self.states) - left} done, {left} left, {len(self.failures)} failed"
        return "\n".join([*lines, total])
