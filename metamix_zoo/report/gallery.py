"""What the corruptions look like, on a drawn scene that needs no data set."""

import io
from functools import cache

import numpy as np
import torch
from PIL import Image, ImageDraw
from torch.nn.functional import pad

from metamix_zoo.corruptions.generate import corrupt
from metamix_zoo.corruptions.names import SEVERITIES

SIZE = 32


def scene() -> torch.Tensor:
    """1 x 3 x SIZE x SIZE, with gradients, edges and fine detail for the corruptions to act on."""
    canvas = Image.new("RGB", (256, 256))
    draw = ImageDraw.Draw(canvas)
    for y in range(256):
        draw.line((0, y, 256, y), (50 + y // 2, 115 + y // 3, 205))
    draw.ellipse((180, 20, 232, 72), "#ffd84d")
    draw.polygon((-30, 190, 50, 70, 150, 190), "#5b6478")
    draw.ellipse((-80, 165, 340, 340), "#4c9141")
    draw.rectangle((88, 136, 183, 215), "#e6d8bc")
    draw.polygon((72, 136, 136, 80, 200, 136), "#b5382b")
    draw.rectangle((104, 168, 127, 215), "#4a2f1d")
    draw.rectangle((144, 152, 167, 175), "#27496d")
    for x in range(8, 256, 24):
        draw.rectangle((x, 224, x + 7, 247), "#d9d9d0")
    pixels = np.array(canvas.resize((SIZE, SIZE), Image.Resampling.BOX))
    return torch.from_numpy(pixels).permute(2, 0, 1)[None]


@cache
def strip(corruption: str) -> bytes:
    """A PNG of the clean scene and then each severity, side by side."""
    clean = scene()
    tiles = [clean, *(corrupt(clean, corruption, severity) for severity in SEVERITIES)]
    return as_png(pad(torch.cat(tiles), (1, 0), value=255).permute(1, 2, 0, 3).flatten(2)[..., 1:])


def as_png(pixels: torch.Tensor, longest_side: int = 256) -> bytes:
    image, png = Image.fromarray(pixels.permute(1, 2, 0).numpy()), io.BytesIO()
    image.thumbnail((longest_side, longest_side))
    image.save(png, "PNG")
    return png.getvalue()
