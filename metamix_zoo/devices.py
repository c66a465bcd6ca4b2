"""Choosing a device and a precision, and describing them for results files."""

import logging
import platform
import re
import warnings
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

import torch

from metamix_zoo import __version__
from metamix_zoo.documents import Hardware
from metamix_zoo.errors import ZooError


def pick_device(name: str | torch.device = "auto") -> torch.device:
    """`auto` is a GPU if there is one that works. A GPU asked for by name is never the CPU."""
    if name == "auto":
        if not torch.cuda.device_count():
            return torch.device("cpu")
        if problem := _gpu_problem("cuda"):
            logging.getLogger(__name__).warning("Using the CPU, since %s", problem)
        return torch.device("cpu" if problem else "cuda")
    if not re.fullmatch(r"(cpu|cuda)(:(0|[1-9][0-9]*))?", str(name)):
        raise ZooError(f"unknown device {str(name)!r}; use auto, cpu, cuda or cuda:N")
    kind, _, number = str(name).partition(":")
    if kind == "cpu":
        return torch.device("cpu")
    if int(number or 0) >= torch.cuda.device_count():
        raise ZooError(f"there is no device {name}: torch sees {torch.cuda.device_count()} GPUs")
    if problem := _gpu_problem(str(name)):
        raise ZooError(problem)
    if number:  # streams and graphs belong to the current device
        torch.cuda.set_device(int(number))
    return torch.device(name)


def is_gpu_refusal(message: str) -> bool:
    """Whether this is an error of `pick_device` for a GPU, as another process printed it."""
    return bool(re.match(r"there is no device cuda|torch \S+ cannot use the GPU", message))


def _gpu_problem(name: str) -> str | None:
    """torch counts cards that it has no kernels or no driver for, so run one kernel."""
    try:
        with warnings.catch_warnings(action="ignore"):  # pages of them, on the same cause
            torch.ones(1, device=name).item()
    except (RuntimeError, torch.cuda.DeferredCudaCallError) as error:
        cause = re.split(r"\n|\. ", str(error).strip())[0]
        problem = f"torch {torch.__version__} cannot use the GPU ({cause})"
        if "driver" in cause or "kernel image" in cause:
            problem += "; install a build of torch for this card and driver, from pytorch.org"
        return problem
    return None


def pick_precision(name: str, device: torch.device) -> torch.dtype:
    """`auto` is bfloat16 where the hardware has instructions for it, else float32."""
    if name != "auto":
        return getattr(torch, name)
    if device.type == "cuda":
        native = torch.cuda.is_bf16_supported(including_emulation=False)
    else:
        native = bool(torch.cpu.get_capabilities().get("avx512_bf16"))
    return torch.bfloat16 if native else torch.float32


@contextmanager
def exact_float32(device: torch.device, *, tune: bool = False) -> Iterator[None]:
    """Inside, float32 is not computed in TF32 or bfloat16, whatever the caller has set.

    With `tune`, cuDNN times its algorithms on each new shape, unless it is to be deterministic.
    """
    backends: Any = torch.backends
    cudnn, mkldnn = backends.cudnn, backends.mkldnn
    with ExitStack() as restore:

        def change(owner: Any, value: str | bool, setting: str = "fp32_precision") -> None:
            restore.callback(setattr, owner, setting, getattr(owner, setting))
            setattr(owner, setting, value)

        # An operation with no precision of its own reports its parent's, so clear those first.
        change(backends, "none")
        change(cudnn, "none")
        for operation in (backends.cuda.matmul, mkldnn.matmul, mkldnn.conv, mkldnn.rnn):
            change(operation, "ieee")
        # torch raises where this older switch contradicts the newer ones.
        restore.callback(torch.set_float32_matmul_precision, torch.get_float32_matmul_precision())
        torch.set_float32_matmul_precision("highest")
        if device.type == "cuda":
            change(cudnn, tune and not cudnn.deterministic, "benchmark")
            # The initial state of these two cannot be put back, but it follows their parent.
            for level in (cudnn, cudnn.conv, cudnn.rnn):
                if level.fp32_precision != "ieee":
                    change(level, "ieee")
        yield


def describe_hardware(device: torch.device, precision: torch.dtype) -> Hardware:
    if device.type == "cuda":
        name = torch.cuda.get_device_name(device)
    else:
        name = str(torch.cpu.get_capabilities().get("cpu_name") or platform.machine())
    return {
        "device": name,
        "gpu": device.type == "cuda",
        "threads": torch.get_num_threads(),
        "precision": str(precision).removeprefix("torch."),
        "torch": str(torch.__version__),
        "metamix_zoo": __version__,
    }
