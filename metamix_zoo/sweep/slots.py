"""Sharing a machine among runs. A slot is the environment of one process at a time."""

import os
from collections.abc import Sequence

import torch

Slot = dict[str, str]

RUNS_PER_GPU = 2
_VISIBLE = "CUDA_VISIBLE_DEVICES"


def visible_gpus() -> list[str]:
    """The cards as a child process has to name them."""
    count = torch.cuda.device_count()
    if _VISIBLE in os.environ:
        return [name.strip() for name in os.environ[_VISIBLE].split(",")][:count]
    return [str(number) for number in range(count)]


def make_slots(gpus: Sequence[str], cores: int, per_gpu: int, most: int) -> list[Slot]:
    """At most `most` slots. Every card gets a run before any gets a second."""
    places = [{_VISIBLE: gpu} for gpu in gpus] * per_gpu if gpus else [{}] * most
    places = places[:most]
    return [place | {"OMP_NUM_THREADS": str(max(cores // len(places), 1))} for place in places]


def local_slots(runs: int, per_gpu: int | None, jobs: int | None) -> list[Slot]:
    gpus, cores = visible_gpus(), torch.get_num_threads()
    most = min(runs, jobs or (runs if gpus else cores))
    return make_slots(gpus, cores, per_gpu or RUNS_PER_GPU, most)
