"""A small generated data set for the demo: faint shapes on shaded backgrounds."""

import torch

from metamix_zoo.data.split import Dataset, Split
from metamix_zoo.randomness import Random

_CLASSES = ("disc", "cross", "ring", "triangle", "bars", "frame")
_SIZE = 32


def synthetic_dataset() -> Dataset:
    return Dataset("synthetic", _CLASSES, _draw("train", 320), _draw("test", 100))


def _draw(split: str, per_class: int) -> Split:
    labels = torch.arange(len(_CLASSES)).repeat(per_class)
    random = Random.from_seed(0).fork(split)
    across, down, radius, turn = random.uniform(4, len(labels), 1, 1)
    axis = torch.linspace(-1, 1, _SIZE)
    radius, turn = 0.45 + 0.25 * radius, 0.5 * (turn - 0.5)
    x, y = (axis - 0.4 * (across - 0.5)) / radius, (axis[:, None] - 0.4 * (down - 0.5)) / radius
    x, y = x * turn.cos() + y * turn.sin(), y * turn.cos() - x * turn.sin()
    round_edge, square_edge = 1 - x.hypot(y), 1 - x.abs().maximum(y.abs())
    depth_inside = [
        round_edge,
        square_edge.minimum(0.28 - x.abs().minimum(y.abs())),
        round_edge.minimum(0.4 - round_edge),
        (0.8 - y).minimum(0.45 * (y + 1) - 0.9 * x.abs()),
        square_edge.minimum(0.28 - (y.abs() - 0.6).abs()),
        square_edge.minimum(0.35 - square_edge),
    ]
    chosen = torch.stack(depth_inside)[labels, torch.arange(len(labels))]
    coverage = (8 * chosen + 0.5).clamp(0, 1)[:, None]
    ground, ink, slope = random.uniform(3, len(labels), 3, 1, 1)
    image = 0.2 + 0.4 * ground + 0.1 * (slope - 0.5) * axis + coverage * (0.1 + 0.25 * ink)
    return Split((255 * image).clamp(0, 255).to(torch.uint8), labels)
