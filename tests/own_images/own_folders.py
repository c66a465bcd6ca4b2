"""Class folders of synthetic shapes."""

import hashlib

from PIL import Image, ImageCms

from metamix_zoo.data.synthetic import synthetic_dataset

DATA = synthetic_dataset()


def write_classes(folder, classes, count=10, start=0):
    """`classes` maps folder names to shapes, or lists shapes."""
    named = classes if isinstance(classes, dict) else dict(zip(classes, classes, strict=True))
    for name, shape in named.items():
        (folder / name).mkdir(parents=True, exist_ok=True)
        images = DATA.train.images[DATA.train.labels == DATA.classes.index(shape)]
        for number in range(start, start + count):
            Image.fromarray(images[number].permute(1, 2, 0).numpy()).save(
                folder / name / f"{number}.png"
            )
    return folder


def small(tiny, **more):
    """Overrides for a `.demo` recipe on a folder."""
    settings = tiny | {"data.size": 32, "train.min_task_steps": 0, "data.train_per_class": 0}
    return settings | {key.replace("__", "."): value for key, value in more.items()}


def snapshot(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def write_tagged_noise(folder, classes, count=6):
    """The same on any machine. A profile swaps red and blue, so reading it changes every image."""
    profile = bytearray(ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes())
    red, blue = profile.index(b"rXYZ"), profile.index(b"bXYZ")
    profile[red], profile[blue] = profile[blue], profile[red]
    for name in classes:
        (folder / name).mkdir(parents=True, exist_ok=True)
        for number in range(count):
            noise = hashlib.shake_128(f"{name} {number}".encode()).digest(16 * 16 * 3)
            image = Image.frombytes("RGB", (16, 16), noise)
            image.save(folder / name / f"{number}.png", icc_profile=bytes(profile))
    return folder
