"""A plug-in's examples, as torchvision's data sets give them, as a split."""

import io
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

import numpy as np
import torch
from PIL import Image
from torchvision.transforms.functional import to_pil_image

from metamix_zoo.data.images import read_image
from metamix_zoo.data.split import Split
from metamix_zoo.errors import ZooError


def as_split(examples: Split | Iterable[tuple[Any, Any]], size: int) -> Split:
    if isinstance(examples, Split):
        return examples
    pixels, labels = bytearray(), []
    for example in examples:
        if isinstance(example, Mapping):
            raise ZooError(f"an example is a pair (image, label), not a dict of {[*example]}")
        image, label = example
        pixels += _pixels(image, size).tobytes()
        labels.append(int(label))
    images = np.frombuffer(pixels, np.uint8).reshape(len(labels), 3, size, size)
    return Split(torch.from_numpy(images), torch.tensor(labels, dtype=torch.long))


def _pixels(image: Any, size: int) -> np.ndarray:
    if isinstance(image, str | Path):
        return read_image(Path(image), size)
    if not isinstance(image, Image.Image):
        values = np.asarray(image)
        if values.dtype.kind == "f" and values.min() >= 0 and values.max() <= 1:
            values = (255 * values).round().astype(np.uint8)
        if values.dtype != np.uint8:
            raise ZooError(
                "a data set's images are uint8, or floats in [0, 1] that are not normalised; one "
                f"is {values.dtype} from {values.min():.3g} to {values.max():.3g}"
            )
        image = to_pil_image(torch.from_numpy(values) if torch.is_tensor(image) else values)
    if image.mode not in ("RGB", "L"):  # it may be deep or transparent
        image.save(file := io.BytesIO(), "TIFF" if image.mode != "P" else "PNG")
        return read_image(file.getvalue(), size, "an image of the data set")
    resized = image.convert("RGB").resize((size, size), Image.Resampling.BILINEAR)
    return np.asarray(resized).transpose(2, 0, 1)
