"""Safetensors files that carry a JSON header and their own checksum, so each is whole by itself."""

import hashlib
import json
from collections.abc import Mapping
from pathlib import Path

import torch
from safetensors import SafetensorError, safe_open
from safetensors.torch import save
from torch import Tensor

from metamix_zoo.documents import Header
from metamix_zoo.errors import ZooError
from metamix_zoo.files import FORMAT_VERSION, check_version, write_bytes

_HEADER_KEY = "metamix_zoo"


def write_tensors(path: Path, tensors: Mapping[str, Tensor], header: Header) -> None:
    # Copies, since safetensors refuses one tensor under two names.
    layout = torch.contiguous_format
    tensors = {n: t.detach().to("cpu", copy=True, memory_format=layout) for n, t in tensors.items()}
    header = {"format_version": FORMAT_VERSION, **header}
    header["sha256"] = checksum(tensors, header)
    write_bytes(path, save(tensors, {_HEADER_KEY: json.dumps(header)}))


def read_tensors(path: Path) -> tuple[dict[str, Tensor], Header]:
    """The tensors and the header, after checking the format version and the checksum."""
    if not path.is_file():
        raise ZooError(f"{path} is missing")
    damaged = f"{path} is damaged (truncated, altered or not a checkpoint); fetch or copy it again"
    try:
        with safe_open(path, "pt") as file:
            header: Header = json.loads((file.metadata() or {}).get(_HEADER_KEY, "{}"))
            tensors = {name: file.get_tensor(name) for name in file.keys()}  # noqa: SIM118
    except (SafetensorError, ValueError) as error:
        raise ZooError(damaged) from error
    check_version(header, path)
    if header.get("sha256") != checksum(tensors, header):
        raise ZooError(damaged)
    if header["format_version"] < 4:  # a mixer's bound was a tensor too, not only a setting
        tensors = {name: t for name, t in tensors.items() if name.rpartition(".")[2] != "max_m"}
    return tensors, header


def document_digest(document: Mapping[str, object]) -> str:
    return hashlib.sha256(json.dumps(document, sort_keys=True).encode()).hexdigest()


def checksum(tensors: dict[str, Tensor], header: Header) -> str:
    digest = hashlib.sha256(document_digest({**header, "sha256": None}).encode())
    for name, tensor in sorted(tensors.items()):
        digest.update(f"{name} {tensor.dtype} {list(tensor.shape)}".encode())
        digest.update(tensor.reshape(-1).view(torch.uint8).numpy().data)
    return digest.hexdigest()
