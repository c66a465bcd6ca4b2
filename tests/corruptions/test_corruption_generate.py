import itertools

import numpy as np
import pytest
import torch
from corruption_cases import batch

from metamix_zoo.corruptions import generate
from metamix_zoo.corruptions.caching import device_constant
from metamix_zoo.corruptions.generate import corrupt, table_name
from metamix_zoo.corruptions.names import TEST, VALIDATION
from metamix_zoo.errors import ZooError

every_name = pytest.mark.parametrize("name", TEST + VALIDATION)
DETERMINISTIC = {
    *("defocus_blur", "zoom_blur", "brightness", "contrast", "pixelate", "jpeg_compression"),
    *("gaussian_blur", "saturate"),
}


@every_name
@pytest.mark.parametrize("shape", [(23, 32, 32), (9, 13, 7), (5, 51, 67), (3, 147, 150)], ids=str)
def test_any_split_gives_the_same_bits(name, shape, monkeypatch):
    images = batch(*shape)
    for severity in (2, 5):
        whole = corrupt(images, name, severity, seed=7)
        parts = [
            corrupt(images[start:stop], name, severity, seed=7, first_index=start)
            for start, stop in itertools.pairwise((0, 1, 3, len(images)))
        ]
        assert torch.equal(torch.cat(parts), whole)
        with monkeypatch.context() as patch:
            patch.setattr(generate, "_CPU_CHUNK_PIXELS", 2 * shape[1] * shape[2])
            assert torch.equal(corrupt(images, name, severity, seed=7), whole)


@every_name
def test_seed_and_index_matter_only_to_random_corruptions(name):
    images = batch(2, 32, 32)
    for options in ({"seed": 1}, {"first_index": 1}):
        same = torch.equal(corrupt(images, name), corrupt(images, name, **options))
        assert same == (name in DETERMINISTIC)


@every_name
def test_global_torch_settings_change_nothing(name):
    images = batch(3, 33, 35)
    expected, state = corrupt(images, name), torch.get_rng_state()
    threads, precision = torch.get_num_threads(), torch.get_float32_matmul_precision()
    try:
        torch.set_num_threads(2 if threads == 1 else 1)
        torch.set_float32_matmul_precision("medium")
        torch.set_default_dtype(torch.float64)
        with torch.autocast("cpu"), torch.inference_mode():
            assert torch.equal(corrupt(images, name), expected)
    finally:
        torch.set_num_threads(threads)
        torch.set_float32_matmul_precision(precision)
        torch.set_default_dtype(torch.float32)
    assert torch.equal(torch.get_rng_state(), state)


@pytest.mark.parametrize("name", [*TEST, *VALIDATION, "identity"])
def test_any_shape_and_strides_leave_the_input_alone(name):
    rng = np.random.default_rng(0)
    shapes = [(1, 1), (1, 9), (9, 1), (2, 2), (3, 300), (130, 5), *rng.integers(1, 60, (4, 2))]
    for k, (height, width) in enumerate(shapes):
        images = batch(2, height, width)
        original = images.clone()
        result = corrupt(images, name, k % 5 + 1)
        assert (result.shape, result.dtype) == (images.shape, torch.uint8)
        strided = images.permute(3, 2, 0, 1).contiguous().permute(2, 3, 1, 0)
        assert torch.equal(corrupt(strided, name, k % 5 + 1), result)
        result.bitwise_not_()
        assert torch.equal(images, original)
    assert corrupt(images[:0], name).shape == images[:0].shape


@pytest.mark.parametrize(
    "name",
    [
        *("identity", "gaussian_blur", "defocus_blur", "glass_blur", "motion_blur", "zoom_blur"),
        *("contrast", "elastic_transform", "pixelate"),
    ],
)
@pytest.mark.parametrize("shape", [(1, 1), (2, 5), (32, 32), (64, 64), (150, 150)], ids=str)
def test_averaging_keeps_a_flat_image(name, shape):
    images = torch.tensor([255, 77, 200], dtype=torch.uint8)[:, None, None].expand(1, 3, *shape)
    for severity in (1, 2, 3):
        assert torch.equal(corrupt(images, name, severity), images)


@every_name
def test_nothing_is_read_back_from_the_device(name):
    """Meta tensors hold no values. Water, at severities 1 to 3, has to test for convergence."""
    images = torch.empty(2, 3, 64, 70, dtype=torch.uint8, device="meta")
    result = corrupt(images, name, 4)
    assert (result.device, result.shape) == (images.device, images.shape)


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs CUDA")
@every_name
@pytest.mark.parametrize("side", [32, 64, 224])
def test_cuda_agrees_with_the_cpu(name, side):
    images = batch(4, side, side)
    for severity in range(1, 6):
        with torch.autocast("cuda"):
            result = corrupt(images.cuda(), name, severity)
        assert torch.equal(corrupt(images[3:].cuda(), name, severity, first_index=3), result[3:])
        error = (result.cpu().int() - corrupt(images, name, severity)).abs().float()
        assert error.mean() < 0.1
        assert (error > 1).float().mean() < 0.01


@pytest.mark.parametrize(
    ("height", "width", "expected"),
    [
        *((1, 1, "32"), (32, 32, "32"), (48, 48, "32"), (32, 500, "32"), (49, 49, "64")),
        *((84, 84, "64"), (144, 144, "64"), (145, 145, "224"), (3000, 4000, "224")),
    ],
)
def test_table_name(height, width, expected):
    assert table_name(height, width) == expected


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"images": np.zeros((1, 3, 4, 4), np.uint8)}, "torch tensor"),
        ({"images": torch.zeros(1, 3, 4, 4)}, "uint8"),
        ({"images": torch.zeros(3, 4, 4).byte()}, "N x 3 x H x W"),
        ({"images": torch.zeros(1, 4, 4, 3).byte()}, "N x 3 x H x W"),
        ({"images": torch.zeros(1, 3, 0, 4).byte()}, "N x 3 x H x W"),
        ({"name": "foog"}, "did you mean 'fog'"),
        *(({"severity": bad}, "from 1 to 5") for bad in (0, 6, 2.0, "3", True)),
        ({"seed": 0.5}, "seed"),
        ({"first_index": -1}, "first_index"),
    ],
)
def test_bad_input_gets_one_line(change, message):
    with pytest.raises(ZooError, match=message) as caught:
        corrupt(**{"images": batch(1, 4, 4), "name": "fog", **change})
    assert "\n" not in str(caught.value)


def test_constants_are_reused_until_they_take_too_much_memory():
    constant, cpu = device_constant(torch.empty), torch.device("cpu")
    first = constant(cpu, 1)
    constant(cpu, 1 << 25)
    assert constant(cpu, 1) is first
    constant(cpu, 2)
    assert constant(cpu, 1) is not first
