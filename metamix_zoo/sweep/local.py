"""Running jobs on this machine. Each command is a process, so a crash costs one run only."""

import os
import shlex
import signal
import subprocess
import sys
import time
from collections import deque
from collections.abc import Callable, Sequence
from typing import NamedTuple

import torch

from metamix_zoo.devices import is_gpu_refusal
from metamix_zoo.progress import Reporter
from metamix_zoo.sweep.job import Command, Job, Status, is_log
from metamix_zoo.text import printable
from metamix_zoo.training.stopping import StopRequests

_RUNS_PER_GPU = 2
_VISIBLE = "CUDA_VISIBLE_DEVICES"
_POLL_SECONDS = 0.05
_INTERRUPTED = (-signal.SIGTERM, -signal.SIGINT, 128 + signal.SIGINT)


class Slot(NamedTuple):
    """A share of the machine, for one process at a time."""

    environment: dict[str, str]
    on_gpu: bool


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
    places = (on_gpus or [{}] * (at_once or cores))[: min(runs, at_once or runs)]
    threads = {"OMP_NUM_THREADS": str(max(cores // max(len(places), 1), 1))}
    return [Slot(place | threads, on_gpu=bool(cards)) for place in places]


class _Worker:
    """The commands of one job, one after another, in one slot."""

    def __init__(self, job: Job, slot: Slot, in_child: Callable[[], object] | None) -> None:
        self.job, self.slot, self.in_child = job, slot, in_child
        self.commands = job.commands_left(slot.on_gpu)
        self.process: subprocess.Popen[bytes] | None = None
        self.failure: str | None = None

    def advance(self, stopped: Callable[[], bool]) -> bool:
        """Start the next command if it is due. Whether the job is still running."""
        if self.process and self.process.poll() is None:
            return True
        status = self.wait()
        try:
            if status and not (status in _INTERRUPTED and stopped()):
                self.failure = self._cause(status)
            elif not stopped() and (command := next(self.commands, None)):
                self._start(command)
                return True
        except (ValueError, OSError) as error:
            self.failure = str(error)
        return False

    def stop(self, *, kill: bool = False) -> None:
        if self.process:
            (self.process.kill if kill else self.process.terminate)()

    def wait(self) -> int:
        if not self.process:
            return 0
        with self.process as process:  # which closes its pipe
            return process.wait()

    def _start(self, command: Command) -> None:
        path, environment = self.job.log, self.slot.environment
        path.parent.mkdir(parents=True, exist_ok=True)
        if path.is_file() and not is_log(path):  # Job.state has seen to it that it may go
            path.unlink()
        with path.open("ab", buffering=0) as log:
            settings = [f"{name}={value}" for name, value in environment.items()]
            log.write(os.fsencode(f"$ {shlex.join([*settings, 'metamix-zoo', *command])}\n"))
            self.process = subprocess.Popen(
                [sys.executable, "-m", "metamix_zoo.cli.sweep_child", *command],
                stdin=subprocess.PIPE,
                stdout=log,
                stderr=log,
                env=os.environ | environment,
                preexec_fn=self.in_child,
            )

    def _cause(self, status: int) -> str:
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

    def end(worker: _Worker) -> None:
        workers.remove(worker)
        job, failure = worker.job, worker.failure
        if not (failure and worker.slot.on_gpu and is_gpu_refusal(failure)):
            free.append(worker.slot)
        elif free or workers:
            # A slot in which every run fails at once would use up the queue.
            say(printable(f"{job.name} waits for another card: {failure}"))
            waiting.appendleft(job)
            return
        if failure:
            failures[job.name] = failure
            say(printable(f"{job.name} failed: {failure}"))

    try:
        while workers or (waiting and free and not stopping):
            if not stopping and stopped():
                stopping = True
                say("Stopping: waiting for the runs to save")
                for worker in workers:
                    worker.stop()
            while waiting and free and not stopping:
                job = waiting.popleft()
                workers.append(_Worker(job, free.popleft(), in_child))
                say(printable(f"[{len(jobs) - len(waiting)}/{len(jobs)}] {job.name} > {job.log}"))
            for worker in [worker for worker in workers if not worker.advance(stopped)]:
                end(worker)
            time.sleep(_POLL_SECONDS)
    except BaseException as error:
        for worker in workers:
            worker.stop(kill=isinstance(error, KeyboardInterrupt))  # a second Ctrl-C
        for worker in workers:
            worker.wait()
        raise
    return failures
