"""The speed-ups of training and scoring leave a timm network's function as it is."""

import copy

import pytest
import timm
import torch
from torch import nn
from torch.nn import functional as F

from metamix_zoo.models import layers, winograd
from metamix_zoo.models.architecture import Architecture
from metamix_zoo.models.classifier import Classifier
from metamix_zoo.models.inference import InferenceNetwork
from metamix_zoo.models.network import Network
from metamix_zoo.models.preprocess import MEAN, STD
from metamix_zoo.models.rewiring import convolutions_with_norms

ARCHITECTURES = {
    "small": Architecture(width=8),
    "84 px": Architecture(84, width=8),
    "imagenet": Architecture(input_size=64, stem="imagenet", width=8),
    "bottlenecks": Architecture(input_size=64, backbone="test_resnet"),
    "depthwise": Architecture(input_size=64, backbone="test_efficientnet"),
    "vit": Architecture(backbone="test_vit", backbone_args={"img_size": 32}),
    "convnext": Architecture(backbone="test_convnext"),
}
each_architecture = pytest.mark.parametrize("name", ARCHITECTURES)


def used(network):
    """With statistics and affine terms that are not the identity."""
    torch.manual_seed(0)
    for module in network.modules():
        if isinstance(module, nn.BatchNorm2d):
            for tensor in (module.weight, module.running_var):
                tensor.data.uniform_(0.5, 1.5)
            for tensor in (module.bias, module.running_mean):
                tensor.data.normal_(0, 0.2)
    return network


def stock_and_ours(name, **options):
    ours = used(Network.for_training(ARCHITECTURES[name], 5, **options))
    stock = Classifier.build(ARCHITECTURES[name], 5)
    stock.load_state_dict(ours.state_dict())
    return stock, ours


def with_gradients(logits, network):
    return logits, *torch.autograd.grad(logits.square().sum(), list(network.parameters()))


@pytest.mark.parametrize(("stem", "size"), [("imagenet", 64), ("small", 32)])
def test_it_is_timms_resnet18_with_preprocessing_inside(stem, size):
    ours = used(Classifier.build(Architecture(input_size=size, stem=stem), 10)).eval()
    theirs = timm.create_model("resnet18", num_classes=10).eval()
    if stem == "small":
        theirs.conv1, theirs.maxpool = nn.Conv2d(3, 64, 3, 1, 1, bias=False), nn.Identity()
    theirs.load_state_dict({name: ours.state_dict()[name] for name in theirs.state_dict()})
    images = torch.rand(2, 3, 32, 32)
    enlarged = F.interpolate(images, size, mode="bilinear")
    normalised = (enlarged - torch.tensor(MEAN)[:, None, None]) / torch.tensor(STD)[:, None, None]
    torch.testing.assert_close(ours(images), theirs(normalised), atol=1e-5, rtol=1e-4)


@pytest.mark.parametrize(
    ("name", "sizes"),
    [("small", (6,)), ("imagenet", (3, 6, 2)), *((name, (4, 4)) for name in ARCHITECTURES)],
)
def test_groups_equal_separate_forwards(name, sizes):
    stock, ours = (network.double() for network in stock_and_ours(name))
    images = torch.rand(sum(sizes), 3, 32, 32, dtype=torch.float64)
    expected = with_gradients(torch.cat([stock(group) for group in images.split(sizes)]), stock)
    torch.testing.assert_close(with_gradients(ours.run_groups(images, sizes)[1], ours), expected)
    for key, tensor in stock.state_dict().items():
        if "running" in key:
            torch.testing.assert_close(ours.state_dict()[key], tensor)


@each_architecture
@pytest.mark.parametrize("count", [1, 8])
def test_kept_statistics_give_the_gradients_of_eval_mode(name, count):
    stock, ours = (network.double() for network in stock_and_ours(name, freeze_statistics=True))
    assert all(m.absorbed for m in ours.modules() if isinstance(m, nn.BatchNorm2d))
    ours = copy.deepcopy(ours)  # whose convolutions must find the copy's norms
    images = torch.rand(count, 3, 32, 32, dtype=torch.float64)
    expected = with_gradients(stock.eval()(images), stock)
    torch.testing.assert_close(with_gradients(ours(images), ours), expected)


@pytest.mark.parametrize(("shape", "stride"), [((4, 4), 1), ((3, 5), 1), ((8, 8), 2), ((7, 5), 2)])
def test_a_product_with_patches_equals_a_convolution(shape, stride):
    x, weight = torch.randn(2, 3, *shape), torch.randn(4, 3, 3, 3)
    expected = F.conv2d(x, weight, stride=stride, padding=1)
    torch.testing.assert_close(layers._on_patches(x, weight, (stride, stride)), expected)


@pytest.mark.parametrize("private_operators", [True, False])
@pytest.mark.parametrize("side", [2, 4, 8, 12])
def test_winograd_equals_a_direct_convolution(side, private_operators, monkeypatch):
    if not private_operators:
        monkeypatch.setattr(torch.ops, "mkldnn", None)
    torch.manual_seed(side)
    weight, bias = torch.randn(24, 16, 3, 3) / 12, torch.randn(24)
    x = torch.randn(5, 16, side, side)
    expected = F.conv2d(x.double(), weight.double(), bias.double(), padding=1).float()
    result = winograd.WinogradConvolution(weight, bias, side, batch=5)(x)
    torch.testing.assert_close(result, expected, atol=3e-5, rtol=0)


@each_architecture
def test_folding_keeps_the_logits(name):
    stock, trained = stock_and_ours(name, freeze_statistics=True)
    trained.precision = torch.bfloat16
    for network in (stock.eval(), trained):
        network.seen[3] = False
        before = copy.deepcopy(network.state_dict())
        folded = InferenceNetwork(network, torch.device("cpu"))
        size = network.preprocess.image_size
        images = torch.randint(256, (folded.chunk + 3, 3, size, size), dtype=torch.uint8)
        torch.testing.assert_close(folded(images), stock(images / 255), atol=2e-5, rtol=1e-4)
        torch.testing.assert_close(network.state_dict(), before, rtol=0, atol=0)
        assert not any(isinstance(m, nn.BatchNorm2d) for m in folded.network.modules())


def test_a_convolution_whose_result_is_used_twice_is_not_folded():
    class Tapped(nn.Module):
        def __init__(self):
            super().__init__()
            self.conv, self.norm = nn.Conv2d(8, 8, 1), nn.BatchNorm2d(8)

        def forward(self, x):
            x = self.conv(x)
            return x + self.norm(x)

    network = Classifier.build(ARCHITECTURES["small"], 2)
    network.maxpool = Tapped()
    folded = [convolution for convolution, _ in convolutions_with_norms(network)]
    assert len(folded) == 20 and network.maxpool.conv not in folded
