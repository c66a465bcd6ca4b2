import math

import numpy as np
import pytest
import torch
from PIL import Image, ImageOps
from scipy import stats

from metamix_zoo.augment import operations as ops
from metamix_zoo.augment.crop import crop_and_flip
from metamix_zoo.randomness import Random


def pillow(image, operation, level):
    size, sign = abs(level), math.copysign(1, level)

    def affine(*matrix):
        return image.transform(image.size, Image.AFFINE, matrix, Image.BILINEAR)

    return [
        lambda: ImageOps.autocontrast(image),
        lambda: ImageOps.equalize(image),
        lambda: ImageOps.posterize(image, 4 - int(0.4 * size)),
        lambda: ImageOps.solarize(image, 256 - int(25.6 * size)),
        lambda: image.rotate(sign * int(3 * size), Image.BILINEAR),
        lambda: affine(1, 0.03 * level, 0, 0, 1, 0),
        lambda: affine(1, 0, 0, 0.03 * level, 1, 0),
        lambda: affine(1, 0, sign * int(size * image.width / 30), 0, 1, 0),
        lambda: affine(1, 0, 0, 0, 1, sign * int(size * image.height / 30)),
    ][operation]()


def pictures(count, height, width):
    """Noise of many ranges and skews, and the flat and two-level images that break histograms."""
    generator = torch.Generator().manual_seed(height)
    low, spread, skew = torch.rand(3, count, 3, 1, 1, generator=generator)
    noise = torch.rand(count, 3, height, width, generator=generator) ** (0.3 + 3 * skew)
    images = (255 * (low + (1 - low) * spread * noise)).to(torch.uint8)
    images[0], images[1], images[2, :, 0] = 77, 255, 0
    images[1, :, :2] = 0
    return images


@pytest.mark.parametrize("shape", [(32, 32), (84, 84), (20, 45)])
@pytest.mark.parametrize("operation", range(ops.COUNT))
def test_operation_matches_pillow(operation, shape):
    images = pictures(24, *shape)
    levels = torch.linspace(0.11, 4.7, 24) * torch.tensor([1, -1]).repeat(12)
    result = ops.apply_in_turn(images, torch.full((1, 24), operation), levels[None])
    expected = np.stack(
        [
            pillow(Image.fromarray(image.permute(1, 2, 0).numpy()), operation, level)
            for image, level in zip(images, levels.tolist(), strict=True)
        ]
    )
    error = np.abs(result.permute(0, 2, 3, 1).numpy().astype(int) - expected)
    if operation in (ops.ROTATE, ops.SHEAR_X, ops.SHEAR_Y):
        assert error.max() <= 1 and error.mean() < 0.03
    else:
        assert error.max() == 0


def test_autocontrast_reaches_black_and_white_from_every_range():
    images = torch.combinations(torch.arange(256)).to(torch.uint8).view(-1, 3, 1, 2)
    operations = torch.full((1, len(images)), ops.AUTOCONTRAST)
    result = ops.apply_in_turn(images, operations, torch.ones(1, len(images)))
    assert result.view(-1, 2).unique(dim=0).tolist() == [[0, 255]]


def test_a_mixed_batch_equals_each_image_alone_and_the_fixed_shape_path(monkeypatch):
    images = pictures(40, 32, 32)
    before = images.clone()
    random = Random.from_seed(1)
    chosen, levels = random.integers(ops.COUNT + 1, 3, 40), 6 * random.uniform(3, 40) - 3
    together = ops.apply_in_turn(images, chosen, levels)
    for i in range(40):
        alone = images[i : i + 1]
        for stage in range(3):
            alone = ops.apply_in_turn(
                alone, chosen[stage, i].view(1, 1), levels[stage, i].view(1, 1)
            )
        assert torch.equal(together[i], alone[0])
    monkeypatch.setattr(torch.compiler, "is_compiling", lambda: True)
    assert torch.equal(ops.apply_in_turn(images, chosen, levels), together)
    assert torch.equal(images, before)


def test_chains_draw_depths_operations_and_levels_uniformly(monkeypatch):
    drawn = []
    monkeypatch.setattr(ops, "apply_in_turn", lambda x, *draws: drawn.extend(draws) or x)
    ops.random_chains(torch.zeros(3000, 3, 1, 1, dtype=torch.uint8), 3, Random.from_seed(0))
    chosen, levels = drawn
    used = chosen != ops.SKIP
    assert used[0].all() and (used[1] >= used[2]).all()
    assert stats.chisquare(used.sum(0).bincount()[1:]).pvalue > 0.001
    assert stats.chisquare(chosen[used].bincount(minlength=9)).pvalue > 0.001
    assert stats.kstest(levels.abs().flatten(), stats.uniform(0.1, 2.9).cdf).pvalue > 0.001
    assert (levels > 0).float().mean() == pytest.approx(0.5, abs=0.015)


def test_every_crop_and_flip_occurs_equally_often():
    image = pictures(4, 9, 7)[3]
    padded = np.pad(image.numpy(), ((0, 0), (2, 2), (2, 2)))
    windows = [padded[:, y : y + 9, x : x + 7] for y in range(5) for x in range(5)]
    options = [view.tobytes() for window in windows for view in (window, window[:, :, ::-1])]
    crops = crop_and_flip(image.expand(3000, -1, -1, -1), 2, Random.from_seed(0))
    counts = np.bincount([options.index(crop.numpy().tobytes()) for crop in crops], minlength=50)
    assert stats.chisquare(counts).pvalue > 0.001
