import copy

import pytest
import timm
import torch
from torch import nn
from torch.nn import functional as F

from metamix_zoo.models.batch_norm import GroupedBatchNorm, Grouping
from metamix_zoo.models.inference import InferenceNetwork
from metamix_zoo.models.preprocess import MEAN, STD
from metamix_zoo.models.resnet import ResNet18
from metamix_zoo.models.winograd import WinogradConvolution


def used(network):
    """With statistics and affine terms that are not the identity."""
    torch.manual_seed(0)
    for module in network.modules():
        if isinstance(module, nn.BatchNorm2d):
            for tensor in (module.weight, module.running_var):
                tensor.data.uniform_(0.5, 1.5)
            for tensor in (module.bias, module.running_mean):
                tensor.data.normal_(0, 0.2)
    return network.eval()


@pytest.mark.parametrize(("stem", "size"), [("imagenet", 64), ("small", 32)])
def test_it_is_timms_resnet18_with_preprocessing_inside(stem, size):
    ours = used(ResNet18(10, input_size=size, stem=stem))
    theirs = timm.create_model("resnet18", num_classes=10).eval()
    if stem == "small":
        theirs.conv1, theirs.maxpool = nn.Conv2d(3, 64, 3, 1, 1, bias=False), nn.Identity()
    theirs.load_state_dict({name: ours.state_dict()[name] for name in theirs.state_dict()})
    images = torch.rand(2, 3, 32, 32)
    enlarged = F.interpolate(images, size, mode="bilinear")
    normalised = (enlarged - torch.tensor(MEAN)[:, None, None]) / torch.tensor(STD)[:, None, None]
    torch.testing.assert_close(ours(images), theirs(normalised), atol=1e-5, rtol=1e-4)


def test_uint8_input_is_refused():
    with pytest.raises(ValueError, match=r"floats in \[0, 1\]"):
        ResNet18(2, width=2)(torch.zeros(1, 3, 32, 32, dtype=torch.uint8))


@pytest.mark.parametrize("sizes", [(6,), (4, 4, 4), (8, 4), (3, 6, 2)])
def test_groups_equal_separate_forwards(sizes):
    ours, plain = used(GroupedBatchNorm(5, Grouping())).train(), used(nn.BatchNorm2d(5)).train()
    x = (torch.randn(sum(sizes), 5, 3, 3) + torch.randn(sum(sizes), 5, 1, 1)).requires_grad_()
    ours.grouping.sizes = sizes
    outputs = ours(x), torch.cat([plain(group) for group in x.split(sizes)])
    torch.testing.assert_close(*outputs)
    slope = torch.randn_like(x)
    torch.testing.assert_close(*(torch.autograd.grad(output, x, slope) for output in outputs))
    torch.testing.assert_close(ours.running_mean, plain.running_mean)
    torch.testing.assert_close(ours.running_var, plain.running_var)


@pytest.mark.parametrize("count", [1, 8])
def test_kept_statistics_give_the_gradients_of_eval_mode(count):
    network = used(ResNet18(5, input_size=64, stem="imagenet", width=4)).double()
    images = torch.rand(count, 3, 32, 32, dtype=torch.float64)

    def with_gradients(logits):
        return logits, *torch.autograd.grad(logits.square().sum(), list(network.parameters()))

    expected = with_gradients(network(images))
    network.train().grouping.frozen = True
    torch.testing.assert_close(with_gradients(network.run_groups(images, (count,))[1]), expected)


@pytest.mark.skipif(not torch.backends.mkldnn.is_available(), reason="needs oneDNN")
@pytest.mark.parametrize("side", [2, 4, 8, 12])
def test_winograd_equals_a_direct_convolution(side):
    torch.manual_seed(side)
    weight, bias, x = (
        torch.randn(24, 16, 3, 3) / 12,
        torch.randn(24),
        torch.randn(5, 16, side, side),
    )
    expected = F.conv2d(x.double(), weight.double(), bias.double(), padding=1).float()
    result = WinogradConvolution(weight, bias, side, batch=7)(x)
    torch.testing.assert_close(result, expected, atol=3e-5, rtol=0)


@pytest.mark.parametrize(
    "shape",
    [{"stem": "imagenet", "input_size": 64}, {}, {"image_size": 84}, {"stem": "imagenet"}],
)
def test_folding_keeps_the_logits(shape):
    network = used(ResNet18(7, width=8, **shape))
    network.seen[5] = False
    before = copy.deepcopy(network.state_dict())
    folded = InferenceNetwork(network, torch.device("cpu"))
    size = network.preprocess.image_size
    images = torch.randint(256, (folded.chunk + 3, 3, size, size), dtype=torch.uint8)
    torch.testing.assert_close(folded(images), network(images / 255), atol=1e-5, rtol=1e-4)
    torch.testing.assert_close(network.state_dict(), before, rtol=0, atol=0)
