"""Choosing a device and a precision, and describing them for results files."""

import platform

import torch

from metamix_zoo import __version__
from metamix_zoo.errors import ZooError
from metamix_zoo.files import Document


def pick_device(name: str | torch.device = "auto") -> torch.device:
    if name == "auto":
        return torch.device("cuda" if torch.cuda.is_available() else "cpu")
    kind, _, number = str(name).partition(":")
    if kind not in ("cpu", "cuda") or not (number or "0").isdecimal():
        raise ZooError(f"unknown device {str(name)!r}; use auto, cpu, cuda or cuda:N")
    if kind == "cuda" and int(number or 0) >= torch.cuda.device_count():
        raise ZooError(f"there is no device {name}: torch sees {torch.cuda.device_count()} GPUs")
    if kind == "cuda" and number:  # streams and graphs belong to the current device
        torch.cuda.set_device(int(number))
    return torch.device(name)


def pick_precision(name: str, device: torch.device) -> torch.dtype:
    """`auto` is bfloat16 where the hardware has instructions for it, else float32."""
    if name != "auto":
        return getattr(torch, name)
    if device.type == "cuda":
        native = torch.cuda.is_bf16_supported(including_emulation=False)
    else:
        native = bool(torch.cpu.get_capabilities().get("avx512_bf16"))
    return torch.bfloat16 if native else torch.float32


def describe_hardware(device: torch.device, precision: torch.dtype) -> Document:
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
