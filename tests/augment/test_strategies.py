"""Each augmentation's defining property."""

import numpy as np
import pytest
import torch
from scipy import stats
from torch.nn import functional as F

from metamix_zoo.augment import augmix, deepaugment, metamix, operations, ra
from metamix_zoo.augment.at import AdversarialTraining
from metamix_zoo.augment.base import Batch
from metamix_zoo.augment.maxup import MaxUp
from metamix_zoo.augment.mixing import jensen_shannon, view_chains
from metamix_zoo.augment.operations import Chains
from metamix_zoo.data.synthetic import synthetic_dataset
from metamix_zoo.models.architecture import Architecture
from metamix_zoo.models.network import Network
from metamix_zoo.randomness import Random


@pytest.fixture
def network():
    torch.manual_seed(0)
    return Network.for_training(Architecture(width=4), 6)


@pytest.fixture(scope="module")
def batch():
    split = synthetic_dataset().test
    images = split.images[:16].clone()
    images[0, :, :4], images[1, :, :4] = 0, 255
    return Batch(images, split.labels[:16], (8, 8), split.images[16:24])


def usual(kind, network):
    return kind(network, kind.Settings())


def losses(network, images, batch):
    logits = torch.cat([network(group) for group in images.split(8)])
    return F.cross_entropy(logits, batch.labels, reduction="none")


def test_the_attack_stays_in_its_ball_raises_the_loss_and_leaves_the_network(network, batch):
    before = {name: tensor.clone() for name, tensor in network.state_dict().items()}
    attacked = usual(AdversarialTraining, network).transform(network, batch, Random.from_seed(0))
    torch.testing.assert_close(network.state_dict(), before, rtol=0, atol=0)
    clean = batch.images / 255
    assert (attacked - clean).abs().max() == pytest.approx(8 / 255, abs=1e-6)
    assert attacked.min() >= 0 and attacked.max() <= 1
    noisy = (clean + 8 / 255 * torch.randn_like(clean).sign()).clamp(0, 1)
    harmless = max(losses(network, images, batch).mean() for images in (clean, noisy))
    assert losses(network, attacked, batch).mean() > harmless + 0.2


def test_maxup_picks_each_images_worst_copy(network, batch):
    chosen = usual(MaxUp, network).transform(network, batch, Random.from_seed(0))
    assert not network.bn1.running_mean.any()
    copies = operations.random_chains(batch.images, 4, Random.from_seed(0)) / 255
    worst = torch.stack([losses(network, copy, batch) for copy in copies]).argmax(0)
    assert len(worst.unique()) > 1
    for image, copy in enumerate(worst):
        assert torch.equal(chosen[image], copies[copy, image])


def test_randaugment_gives_each_image_two_operations_at_level_14_of_30(network, batch, monkeypatch):
    drawn = []
    monkeypatch.setattr(ra, "apply_in_turn", lambda x, *draws: drawn.extend(draws) or x)
    usual(ra.RandAugment, network).transform(network, batch, Random.from_seed(0))
    chosen, levels = drawn
    assert chosen.shape == (2, 16) and len(chosen.unique()) > 6 and chosen.max() <= 8
    assert levels.unique().tolist() == pytest.approx([-14 / 3, 14 / 3])


def test_noise2net_changes_half_of_the_batch_each_image_in_its_own_way(network, batch):
    same = Batch(batch.images[2].expand(16, -1, -1, -1), batch.labels, (8, 8), batch.unlabelled)
    result = usual(deepaugment.DeepAugment, network).transform(network, same, Random.from_seed(0))
    change = (result - same.images / 255) / network.preprocess.std
    changed = change[change.flatten(1).any(1)]
    assert len(changed) == len(changed.unique(dim=0)) == 8
    # Four blocks each add 0.375 to 0.75 times a map of mean 0 and variance 1.
    assert changed.mean((2, 3)).abs().max() < 1e-4
    assert 2 * 0.375 * 0.8 < changed.std() < 2 * 0.75 * 1.2


def test_a_noise_block_equals_ordinary_layers_run_image_by_image():
    x = torch.randn(12, 3, 12, 12, generator=torch.Generator().manual_seed(0))
    random = Random.from_seed(3)
    first = torch.cat([random.uniform(12, 16, 3) for _ in range(4)], 1) - 0.5
    middle = [(random.uniform(12, 16, 16, 3, 3) - 0.5, random.integers(6, 12)) for _ in range(3)]
    last = random.uniform(12, 3, 64) - 0.5
    result = deepaugment.noise_block(x, Random.from_seed(3))
    for i in range(12):
        wide = F.instance_norm(F.conv2d(x[i : i + 1], first[i, :, :, None, None])).relu()
        groups = list(wide.chunk(4, 1))
        for g, (weights, kinds) in enumerate(middle):
            dilation = int(kinds[i]) - 2
            kernel = weights[i] if dilation > 0 else weights[i, :, :, 1:2, 1:2]
            given = groups[g] + groups[g - 1] if g else groups[g]
            convolved = F.conv2d(given, kernel, padding="same", dilation=max(dilation, 1))
            groups[g] = F.instance_norm(convolved).relu()
        expected = F.instance_norm(F.conv2d(torch.cat(groups, 1), last[i, :, :, None, None]))
        torch.testing.assert_close(result[i], expected[0], atol=1e-3, rtol=0)


def test_augmix_draws_m_from_beta_and_w_from_dirichlet_for_each_image(monkeypatch):
    # Pixel 0 is lit in the image and pixel i in chain i, so a view spells out its own weights.
    marks = (255 * torch.eye(4)).to(torch.uint8).view(4, 1, 1, 1, 1, 4).expand(4, 2, 2000, 3, 1, 4)
    monkeypatch.setattr(augmix, "view_chains", lambda *_: Chains(marks[1:], None))
    shares = augmix.augmix_views(marks[0, 0], Random.from_seed(0))[:, :, 0, 0].flatten(0, 1)
    torch.testing.assert_close(shares.sum(1), torch.ones(4000))
    assert stats.kstest(shares[:, 0], stats.beta(1, 1).cdf).pvalue > 0.001
    for chain in (1, 2, 3):
        w = shares[:, chain] / (1 - shares[:, 0])
        assert stats.kstest(w, stats.beta(1, 2).cdf).pvalue > 0.001


def test_jensen_shannon_is_the_entropy_of_the_mean_less_the_mean_entropy():
    logits = 30 * torch.randn(3, 5, 7, generator=torch.Generator().manual_seed(0))
    p = logits.double().softmax(2).numpy()
    expected = np.mean(stats.entropy(p.mean(0), axis=1) - stats.entropy(p, axis=2).mean(0))
    assert jensen_shannon(logits).item() == pytest.approx(expected, abs=1e-5)


def test_seen_and_unseen_operations_split_the_nine():
    used, images = [], torch.zeros(32, 3, 1, 1, dtype=torch.uint8)
    for random in map(Random.from_seed, range(30)):
        for allowed in metamix.split_operations(random):
            chosen = view_chains(images, random, allowed).operations
            used.append(set(chosen.unique().tolist()) - {operations.SKIP})
    for seen, unseen in zip(used[::2], used[1::2], strict=True):
        assert not seen & unseen and seen | unseen == set(range(9))
    assert {len(seen) for seen in used[::2]} == {5, 6, 7}
    assert len({frozenset(seen) for seen in used[::2]}) > 20
