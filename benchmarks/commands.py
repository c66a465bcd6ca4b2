"""The commands for a user's own photographs, start-up included, on small and large folders."""

import sys
import time
from collections.abc import Iterator
from pathlib import Path
from tempfile import TemporaryDirectory

import torch
from torchvision.transforms.functional import to_pil_image

from benchmarks.interfaces import COMMAND, run
from benchmarks.timing import Row, pictures

_SIDE = 512
_PLAIN_PREDICT = """
import sys, timm, torch, torchvision
model = timm.create_model("resnet18", num_classes=100).eval()
transform = timm.data.create_transform(64, crop_mode="squash", crop_pct=1)
loader = torch.utils.data.DataLoader(torchvision.datasets.ImageFolder(sys.argv[1], transform), 128)
with torch.no_grad():
    print([model(images).softmax(1).topk(5).indices.tolist() for images, _ in loader])
"""


def measure(device: torch.device) -> Iterator[Row]:
    for count in (20, 2000):
        with TemporaryDirectory() as scratch:
            yield from _on_folders(Path(scratch), count, f"--device={device}")


def _on_folders(scratch: Path, count: int, device: str) -> Iterator[Row]:
    old, new, first = (str(scratch / name) for name in ("old", "new", "first"))
    _write_jpegs(Path(old), count, seed=0)
    _write_jpegs(Path(new), count, seed=1)

    def ms(*command: str) -> float:
        started = time.perf_counter()
        run(*command, METAMIX_ZOO_CACHE=str(scratch / "cache"))
        return 1000 * (time.perf_counter() - started)

    images = f"{count:,} JPEGs of {_SIDE} px"
    predict = *COMMAND, "predict", "metamix_der_cifar100", old, device
    ours, plain = (
        min(ms(*command) for _ in range(2))
        for command in (predict, (sys.executable, "-c", _PLAIN_PREDICT, old))
    )
    yield Row(f"predict, {images}", ours, "a timm DataLoader script", plain)
    yield Row(f"train FOLDER, {images}", ms(*COMMAND, "train", old, "--out", first, device))
    extend = "extend", first, new, f"--out={scratch / 'second'}", device
    yield Row(f"extend, {images}", ms(*COMMAND, *extend))
    limit = count // 10
    yield Row(f"eval --limit {limit}, 75 settings", ms(*COMMAND, "eval", first, f"--limit={limit}"))


def _write_jpegs(folder: Path, count: int, seed: int) -> None:
    """Two classes of distinct pictures, with the grain that makes a photograph slow to decode."""
    generator, smooth = torch.Generator().manual_seed(seed), pictures(64, _SIDE) // 2
    grain = torch.randint(32, (3, _SIDE, _SIDE), dtype=torch.uint8, generator=generator)
    for index in range(count):
        tint = torch.randint(96, (3, 1, 1), dtype=torch.uint8, generator=generator)
        path = folder / f"{folder.name}{index % 2}" / f"{index}.jpg"
        path.parent.mkdir(parents=True, exist_ok=True)
        to_pil_image(smooth[index % 64] + grain + tint).save(path)
