"""Whole commands and calls, as users make them."""

import os
import subprocess
import sys
import time
from collections.abc import Iterator
from pathlib import Path
from tempfile import TemporaryDirectory

import torch

import metamix_zoo
from benchmarks.timing import Row, best_ms

ROOT = Path(__file__).resolve().parents[1]
COMMAND = [sys.executable, "-m", "metamix_zoo"]
_HUB_LOAD = """
import time, torch
start = time.perf_counter()
import timm
print(1000 * (time.perf_counter() - start))
start = time.perf_counter()
torch.hub.load(".", "metamix_der_cifar100", source="local")
print(1000 * (time.perf_counter() - start))
"""


def measure(device: torch.device) -> Iterator[Row]:
    for argument in ("--help", "list"):
        yield Row(f"metamix-zoo {argument}", best_ms(lambda a=argument: run(*COMMAND, a), device))
    loads = [[*map(float, run(sys.executable, "-c", _HUB_LOAD).split())] for _ in range(3)]
    yield Row("torch.hub.load, beyond importing torch and timm", min(load for _, load in loads))
    yield Row("importing timm, beyond torch", min(timm for timm, _ in loads))
    if device.type == "cpu":
        yield from _whole_runs()


def run(*command: str, **variables: str) -> str:
    environment = os.environ | variables
    return subprocess.check_output(
        command, cwd=ROOT, env=environment, stderr=subprocess.PIPE, text=True
    )


def _whole_runs() -> Iterator[Row]:
    """The synthetic data through the .in1k network, whose steps dwarf loading and saving."""
    name = "none_der_synthetic"
    settings = {"model.width": 64, "model.stem": "imagenet", "model.input_size": 64}
    settings |= {"train.epochs": 2, "data.tasks": 3}
    with TemporaryDirectory() as folder:
        started = time.perf_counter()
        options = [f"--set={key}={value}" for key, value in settings.items()]
        run(*COMMAND, "train", name, *options, "--device=cpu", f"--out={folder}/command")
        command = time.perf_counter() - started
        thirds = []
        for steps in (40, 80, 120):
            started = time.perf_counter()
            metamix_zoo.train(
                name,
                f"{folder}/call",
                overrides=settings,
                max_steps=steps,
                device="cpu",
                quiet=True,
            )
            thirds.append(1000 * (time.perf_counter() - started))
    yield Row(
        "a run of 120 steps by the command", 1000 * command, "Python, in 3 calls", sum(thirds)
    )
    yield Row("its last 40 steps", thirds[2], "its first 40", thirds[0])
