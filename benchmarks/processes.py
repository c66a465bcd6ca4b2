"""Work in new processes, which start together and wait for one another."""

import multiprocessing
import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ProcessPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass
from threading import Barrier, Lock
from typing import TypeVar

import torch

from metamix_zoo.devices import pick_device

Case, Result = TypeVar("Case"), TypeVar("Result")


@dataclass
class Team:
    device: torch.device
    started: float
    barrier: Barrier
    lock: Lock

    def ms_since_start(self) -> float:
        return 1000 * (time.time() - self.started)

    @contextmanager
    def alone(self) -> Iterator[None]:
        """Once every process has come this far, one at a time."""
        self.barrier.wait()
        with self.lock:
            yield


def in_new_processes(
    work: Callable[[Case, Team], Result], cases: Sequence[Case], device: torch.device
) -> list[Result]:
    context = multiprocessing.get_context("spawn")
    with context.Manager() as manager, ProcessPoolExecutor(len(cases), context) as pool:
        team = Team(device, time.time(), manager.Barrier(len(cases), timeout=900), manager.Lock())
        jobs = [pool.submit(_run, work, case, team) for case in cases]
        return [job.result() for job in jobs]


def _run(work: Callable[[Case, Team], Result], case: Case, team: Team) -> Result:
    pick_device(team.device)
    torch.backends.cudnn.benchmark = True
    try:
        return work(case, team)
    except BaseException:
        team.barrier.abort()
        raise
