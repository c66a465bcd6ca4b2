"""Writing corrupted copies of a folder of images."""

import unicodedata
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from itertools import product
from pathlib import Path

import torch
from PIL import Image

from metamix_zoo.corruptions.generate import corrupt
from metamix_zoo.data.images import read_image
from metamix_zoo.data.tree import image_files
from metamix_zoo.errors import ZooError
from metamix_zoo.files import replacing
from metamix_zoo.progress import Reporter
from metamix_zoo.randomness import label_salt


def corrupt_folder(
    folder: Path,
    out: Path,
    names: Sequence[str],
    severities: Sequence[int],
    seed: int,
    reporter: Reporter,
    overwrite: bool = False,
) -> tuple[int, list[str]]:
    """Write `out`/NAME/SEVERITY/PATH as PNG, at each image's own size.

    Returns the number of images copied, and a message for each one that could not be read.
    """
    for name, severity in product(names, severities):
        if folder.resolve().is_relative_to((out / name / str(severity)).resolve()):
            raise ZooError(f"the copies would go over {folder} itself; choose another --out")
    copies = _plan_copies(folder, out, overwrite)
    unreadable = []
    with ThreadPoolExecutor(torch.get_num_threads()) as pool, reporter.bar(len(copies)) as bar:
        for done, (relative, file) in enumerate(copies.items()):
            bar.update(done, "corrupting")
            try:
                image = torch.tensor(read_image(file))[None]
            except ZooError as error:
                unreadable.append(str(error))
                continue
            # Seeded by its path, so an image's copies do not change when others are added.
            index = label_salt(ascii(unicodedata.normalize("NFC", relative.as_posix())))
            written = None
            for name, severity in product(names, severities):
                result = corrupt(image, name, severity, seed=seed, first_index=index)
                if written is not None:
                    written.result()
                written = pool.submit(_write_png, result[0], out / name / str(severity) / relative)
            if written is not None:
                written.result()
    return len(copies) - len(unreadable), unreadable


def _plan_copies(folder: Path, out: Path, overwrite: bool) -> dict[Path, Path]:
    """From each copy's relative path to its source."""
    if not folder.is_dir():
        raise ZooError(f"there is no folder {folder}")
    if out.resolve().is_relative_to(folder.resolve()):
        raise ZooError(f"{out} is inside {folder}; choose a folder outside it")
    if out.exists() and not out.is_dir():
        raise ZooError(f"{out} is a file; choose a folder with --out")
    if out.exists() and any(out.iterdir()) and not overwrite:
        raise ZooError(
            f"{out} is not an empty folder; choose another with --out, or write into it with "
            "--overwrite"
        )
    copies: dict[Path, Path] = {}
    for file in image_files(folder):
        relative = file.relative_to(folder)
        if relative.suffix.lower() != ".png":  # a.jpg and a.png must not meet
            relative = relative.with_name(f"{relative.name}.png")
        if copies.setdefault(relative, file) != file:
            raise ZooError(f"{file} and {copies[relative]} would both become {relative}")
    if not copies:
        raise ZooError(f"there are no images in {folder}")
    return copies


def _write_png(image: torch.Tensor, path: Path) -> None:
    with replacing(path, durable=False) as partial:
        Image.fromarray(image.permute(1, 2, 0).numpy()).save(partial, "PNG", compress_level=1)
