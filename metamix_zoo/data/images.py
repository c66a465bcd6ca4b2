"""From an image file, as people have them, to upright 8-bit RGB."""

import io
import warnings
from pathlib import Path

import numpy as np
from PIL import Image, ImageOps

from metamix_zoo.errors import ZooError

# Above any camera: the largest pixel-shift composites have about 400 million pixels.
PIXEL_LIMIT = 500_000_000


def read_image(source: Path | bytes, size: int | None = None, name: str = "") -> np.ndarray:
    """3 x H x W uint8; with `size`, squeezed to a square of that side."""
    name = name or str(source)
    if Image.MAX_IMAGE_PIXELS and Image.MAX_IMAGE_PIXELS < PIXEL_LIMIT:
        # Pillow's own limit is for the whole process, and below what phones now shoot.
        Image.MAX_IMAGE_PIXELS = PIXEL_LIMIT
        warnings.filterwarnings("ignore", category=Image.DecompressionBombWarning)
    try:
        with Image.open(io.BytesIO(source) if isinstance(source, bytes) else source) as opened:
            if opened.width * opened.height > PIXEL_LIMIT:
                raise Image.DecompressionBombError
            if size:
                # A large JPEG decodes several times faster at a fraction of its size.
                opened.draft(None, (8 * size, 8 * size))
            image = _to_rgb(ImageOps.exif_transpose(opened))
    except Image.DecompressionBombError as error:
        raise ZooError(f"{name} has more than {PIXEL_LIMIT:,} pixels") from error
    except (OSError, SyntaxError, ValueError) as error:
        reason = getattr(error, "strerror", None) or error
        if isinstance(error, Image.UnidentifiedImageError):
            reason = "it is damaged, or in a format that Pillow does not read, such as HEIC"
        raise ZooError(f"cannot read {name}: {reason}") from error
    if size and image.size != (size, size):
        image = image.resize((size, size), Image.Resampling.BILINEAR)
    return np.asarray(image).transpose(2, 0, 1)


def _to_rgb(image: Image.Image) -> Image.Image:
    if image.mode.startswith("I"):  # 16-bit grey, which convert() would clip at 255
        image = Image.fromarray((np.asarray(image) >> 8).clip(0, 255).astype(np.uint8))
    if image.mode == "F" and np.asarray(image).max() <= 1:  # convert() expects 0..255
        image = Image.fromarray((np.asarray(image) * 255).clip(0).round().astype(np.uint8))
    if image.has_transparency_data:  # viewers show a white page through it, not the hidden colour
        image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
    return image.convert("RGB")
