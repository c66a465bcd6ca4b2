"""Running jobs on this machine. Each command is a process, so a crash costs one run only."""

import os
import shlex
import signal
import subprocess
import sys
import time
from collections import deque
from collections.abc import Callable, Sequence

import torch

from metamix_zoo.progress import Reporter
from metamix_zoo.sweep.job import Job
from metamix_zoo.sweep.status import Status
from metamix_zoo.text import printable
from metamix_zoo.training.stopping import StopRequests

Slot = dict[str, str]  # a share of the machine, as the environment of one process at a time

_RUNS_PER_GPU = 2
_VISIBLE = "CUDA_VISIBLE_DEVICES"
_POLL_SECONDS = 0.05
_INTERRUPTED = (-signal.SIGTERM, -signal.SIGINT, 128 + signal.SIGINT)


def run_locally(
    jobs: Sequence[Job], stop: StopRequests, per_gpu: int | None, at_once: int | None
) -> Status:
    left = Status(jobs).left
    slots = local_slots(len(left), per_gpu, at_once)
    with stop:
        failures = run_jobs(left, slots, lambda: stop.requested, Reporter().say)
    return Status(jobs, failures)


def local_slots(runs: int, per_gpu: int | None, at_once: int | None) -> list[Slot]:
    """Every card gets a run before any gets a second, and the cores are divided among the runs."""
    cards, cores = torch.cuda.device_count(), torch.get_num_threads()
    names = os.environ[_VISIBLE].split(",")[:cards] if _VISIBLE in os.environ else range(cards)
    on_gpus = [{_VISIBLE: str(name).strip()} for name in names] * (per_gpu or _RUNS_PER_GPU)
    slots = (on_gpus or [{}] * (at_once or cores))[: min(runs, at_once or runs)]
    return [slot | {"OMP_NUM_THREADS": str(max(cores // len(slots), 1))} for slot in slots]


class _Worker:
    """The commands of one job, one after another, in one slot."""

    def __init__(self, job: Job, slot: Slot, in_child: Callable[[], object] | None) -> None:
        self.job, self.slot, self.in_child = job, slot, in_child
        self.commands = deque(job.commands_left())
        self.process: subprocess.Popen[bytes] | None = None

    def advance(self, stopping: bool) -> int | None:
        """Start the next command if it is due. The exit status, once the job has ended."""
        status = self.process.poll() if self.process else 0
        if status != 0 or stopping or not self.commands:
            return status
        command = self.commands.popleft()
        self.job.log.parent.mkdir(parents=True, exist_ok=True)
        with self.job.log.open("ab", buffering=0) as log:
            settings = [f"{name}={value}" for name, value in self.slot.items()]
            log.write(os.fsencode(f"$ {shlex.join([*settings, 'metamix-zoo', *command])}\n"))
            self.process = subprocess.Popen(
                [sys.executable, "-m", "metamix_zoo", *command],
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                env=os.environ | self.slot,
                preexec_fn=self.in_child,
            )
        return None

    def cause(self, status: int) -> str:
        if status < 0:
            return f"ended by {signal.Signals(-status).name}"
        last_line = self.job.log.read_text("utf-8", "replace").strip().rpartition("\n")[2]
        return last_line.removeprefix("Error: ")


def run_jobs(
    jobs: Sequence[Job],
    slots: Sequence[Slot],
    stopped: Callable[[], bool],
    say: Callable[[str], None],
    in_child: Callable[[], object] | None = None,
) -> dict[str, str]:
    """The cause of each failure, by job name. Once `stopped()`, runs save and no others start."""
    waiting, free = deque(jobs), deque(slots)
    workers: list[_Worker] = []
    failures: dict[str, str] = {}
    stopping = False
    try:
        while workers or (waiting and not stopping):
            if not stopping and stopped():
                stopping = True
                say("Stopping: waiting for the runs to save")
                _terminate(workers)
            while waiting and free and not stopping:
                job = waiting.popleft()
                try:
                    workers.append(_Worker(job, free[0], in_child))
                except (ValueError, OSError) as error:
                    failures[job.name] = str(error)
                    continue
                free.popleft()
                say(printable(f"[{len(jobs) - len(waiting)}/{len(jobs)}] {job.name} > {job.log}"))
            for worker in list(workers):
                if (status := worker.advance(stopping)) is None:
                    continue
                workers.remove(worker)
                free.append(worker.slot)
                if status and not (status in _INTERRUPTED and stopped()):
                    failures[worker.job.name] = cause = worker.cause(status)
                    say(printable(f"{worker.job.name} failed: {cause}"))
            time.sleep(_POLL_SECONDS)
    finally:
        _terminate(workers)
    return failures


def _terminate(workers: Sequence[_Worker]) -> None:
    for worker in workers:
        if worker.process:
            worker.process.terminate()
