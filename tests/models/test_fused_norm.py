"""The GPU's BatchNorm kernels; without a GPU, Triton's interpreter runs them."""

import copy

import pytest
import torch
from torch import nn

from metamix_zoo.models import batch_norm, fused_norm
from metamix_zoo.models.batch_norm import GroupedBatchNorm, Grouping
from metamix_zoo.models.resnet import ResNet18

pytest.importorskip("triton")
DEVICE = "cuda" if torch.cuda.is_available() else "cpu"


@pytest.fixture(autouse=True)
def always_fused(monkeypatch):
    monkeypatch.setattr(batch_norm, "_has_triton", lambda _: True)
    if DEVICE == "cpu":  # so that small maps have several tiles in a part
        monkeypatch.setattr(fused_norm, "_SUMMING_PROGRAMS", 8)


def norms(channels):
    torch.manual_seed(channels)
    plain = nn.BatchNorm2d(channels).double()
    for tensor in (plain.weight, plain.bias, plain.running_mean, plain.running_var):
        tensor.data.normal_()
    ours = GroupedBatchNorm(channels, Grouping())
    ours.load_state_dict(plain.state_dict())
    return ours.to(DEVICE), plain


@pytest.mark.parametrize("ending", ["nothing", "relu", "shortcut"])
@pytest.mark.parametrize(
    ("sizes", "channels", "side"),
    [((6,), 5, 7), ((4, 4, 4), 16, 8), ((8, 8, 3), 70, 3), ((2,) * 5, 8, 1), ((3, 6, 2), 4, 2)],
)
def test_it_equals_a_separate_forward_for_each_group(sizes, channels, side, ending):
    ours, plain = norms(channels)
    x, shortcut, slopes = torch.randn(3, sum(sizes), channels, side, side)
    x = x + torch.randn(sum(sizes), channels, 1, 1)

    def results(forward, norm, *tensors):
        x, shortcut, slopes = (tensor.to(norm.weight).requires_grad_() for tensor in tensors)
        y = forward(x, shortcut)
        inputs = [x, norm.weight, norm.bias, shortcut][: 3 + (ending == "shortcut")]
        found = y, *torch.autograd.grad(y, inputs, slopes), norm.running_mean, norm.running_var
        return [tensor.float().cpu() for tensor in found]

    def fused(x, shortcut):
        if ending == "nothing":
            return ours(x)
        return ours.grouping.activate(
            nn.Identity(), ours, x, shortcut if ending == "shortcut" else None
        )

    def separate(x, shortcut):
        y = torch.cat([plain(group) for group in x.split(sizes)])
        return {"nothing": y, "relu": y.relu(), "shortcut": (y + shortcut).relu()}[ending]

    ours.grouping.sizes = sizes
    expected = results(separate, plain, x, shortcut, slopes)
    torch.testing.assert_close(
        results(fused, ours, x, shortcut, slopes), expected, atol=2e-4, rtol=1e-3
    )


def test_a_large_mean_does_not_drown_the_variance():
    ours, plain = norms(4)
    x = 1000 + torch.randn(4, 4, 8, 8)
    ours.grouping.sizes = (4,)
    torch.testing.assert_close(
        ours(x.to(DEVICE)).cpu().double(), plain(x.double()), atol=1e-3, rtol=0
    )


def test_an_untracked_pass_leaves_the_running_statistics():
    ours, _ = norms(4)
    before = copy.deepcopy(ours.state_dict())
    ours.grouping.sizes, ours.grouping.track = (2, 2), False
    ours(torch.randn(4, 4, 3, 3, device=DEVICE))
    torch.testing.assert_close(ours.state_dict(), before, atol=0, rtol=0)


def test_a_diverged_value_is_not_hidden_by_relu():
    ours, _ = norms(4)
    ours.grouping.sizes = (2,)
    diverged = torch.full((2, 4, 3, 3), torch.nan, device=DEVICE)
    assert ours.grouping.activate(nn.Identity(), ours, diverged).isnan().all()


@pytest.mark.slow
def test_a_network_has_the_same_gradients_with_it(monkeypatch):
    torch.manual_seed(0)
    network = ResNet18(3, image_size=16, width=2).to(DEVICE).double()
    images = torch.rand(6, 3, 16, 16, dtype=torch.float64, device=DEVICE)

    def gradients():
        _, logits = network.run_groups(images, (4, 2))
        return torch.autograd.grad(logits.square().sum(), list(network.parameters()))

    fused = gradients()
    monkeypatch.undo()
    torch.testing.assert_close(fused, gradients())
