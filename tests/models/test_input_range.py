import pytest
import torch

from metamix_zoo import ZooError
from metamix_zoo.data.synthetic import synthetic_dataset
from metamix_zoo.models.architecture import Architecture
from metamix_zoo.models.classifier import Classifier
from metamix_zoo.models.preprocess import MEAN, STD

IMAGES = synthetic_dataset().test.images[:4] / 255


@pytest.fixture(scope="module")
def model():
    return Classifier.build(Architecture(width=2), 2).eval()


def test_uint8_input_is_refused(model):
    with pytest.raises(ValueError, match=r"floats in \[0, 1\]"):
        model(torch.zeros(1, 3, 32, 32, dtype=torch.uint8))


@pytest.mark.parametrize(
    ("mean", "std", "remedy"),
    [(MEAN, STD, "normalises them itself"), (0.5, 0.5, "normalises"), (0, 1 / 255, "by 255")],
)
def test_pictures_on_another_scale_are_refused(model, mean, std, remedy):
    mean, std = (torch.tensor(value).reshape(-1, 1, 1) for value in (mean, std))
    with pytest.raises(ZooError, match=remedy):
        model((IMAGES - mean) / std)


def test_a_smoke_test_with_noise_only_warns(model):
    with pytest.warns(UserWarning, match=r"in \[0, 1\]"):
        assert model(torch.randn(2, 3, 32, 32)).shape == (2, 2)


@pytest.mark.filterwarnings("error")
def test_overshoot_empty_batches_and_vmap_pass(model):
    model(torch.nn.functional.interpolate(IMAGES, 50, mode="bicubic") + 8 / 255)
    assert model(IMAGES[:0]).shape == (0, 2)
    torch.testing.assert_close(torch.vmap(model)(IMAGES[:, None])[:, 0], model(IMAGES))


def test_an_exported_graph_has_no_check(model):
    graph = torch.export.export(model, (IMAGES,)).graph
    assert not [node for node in graph.nodes if "aminmax" in str(node.target)]
