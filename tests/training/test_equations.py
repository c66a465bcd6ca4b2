"""Steps against naive transcriptions: a forward for each batch, and torch's optimisers."""

import copy

import pytest
import torch
from torch import nn
from torch.nn import functional as F

from metamix_zoo import load_recipe
from metamix_zoo.augment import augmix, hardmix, metamix
from metamix_zoo.data.synthetic import synthetic_dataset
from metamix_zoo.models import network as network_module
from metamix_zoo.models.architecture import Architecture
from metamix_zoo.models.classifier import Classifier
from metamix_zoo.recipe.flat import flatten
from metamix_zoo.recipe.registry import names
from metamix_zoo.training.step import new_step

B = 8
SPLIT = synthetic_dataset().train


def plain_copy(network):
    """The same network made of stock layers."""
    stem = "small" if network.conv1.stride == (1, 1) else "imagenet"
    shape = Architecture(32, network.preprocess.input_size, stem, network.conv1.out_channels)
    plain = Classifier.build(shape, 6)
    plain.load_state_dict(network.state_dict())
    return plain


class Watched:
    """A step that has already run a few times, and what its next call draws."""

    def __init__(self, name, monkeypatch, **overrides):
        settings = {"model.width": 4, "train.batch_size": B}
        if "learner.buffer_size" in flatten(load_recipe(f"{name}_synthetic").to_document()):
            settings["learner.buffer_size"] = 20
        settings |= {"train.optimizer": "sgd", "train.lr": 0.03, "train.crop_padding": 0}
        settings |= {key.replace("__", "."): value for key, value in overrides.items()}
        recipe = load_recipe(f"{name}_synthetic", settings)
        self.step = new_step(recipe, 6)
        self.step.learner.model.seen.fill_(True)
        self.learner, self.monkeypatch, self.returned = self.step.learner, monkeypatch, {}
        self.step.augmentation.register_forward_pre_hook(
            lambda _, arguments: setattr(self, "batch", arguments[1])
        )
        self.watch(self.learner.buffer, "draw")

    def watch(self, owner, name):
        original = getattr(owner, name)

        def recording(*arguments):
            self.returned.setdefault(name, []).append(original(*arguments))
            return self.returned[name][-1]

        self.monkeypatch.setattr(owner, name, recording)

    def run(self, steps=1, labels=SPLIT.labels):
        for _ in range(steps):
            self.returned.clear()
            self.stored = copy.deepcopy(self.learner.buffer.state_dict())
            self.step.log_totals.zero_()
            rows = slice(B * int(self.step.count), B * int(self.step.count) + B)
            self.images, self.labels = SPLIT.images[rows], labels[rows]
            self.step(self.images, self.labels)
        return self

    def inputs(self):
        """Stream, draw, its labels and the unlabelled batch, checked against the buffer."""
        stream, drawn = self.batch.images.chunk(2)
        slots = self.returned["draw"]
        raw = self.images, self.stored["images"][slots[0]], self.stored["images"][slots[-1]]
        for views, originals in zip((stream, drawn, self.batch.unlabelled), raw, strict=True):
            for view, original in zip(views, originals, strict=True):
                assert torch.equal(view, original) or torch.equal(view, original.flip(2))
        labels = self.stored["labels"][slots[0]]
        return stream / 255, drawn / 255, labels, self.batch.unlabelled / 255

    def der_loss(self, stream_logits, drawn_logits, drawn_labels, dark_logits):
        return (
            F.cross_entropy(stream_logits, self.labels)
            + 0.1 * F.mse_loss(dark_logits, self.stored["logits"][self.returned["draw"][1]])
            + 0.5 * F.cross_entropy(drawn_logits, drawn_labels)
        )


def descend(optimizer, loss):
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()


def assert_same_network(ours, naive, atol=2e-5):
    for name, tensor in naive.state_dict().items():
        if "num_batches" not in name:
            torch.testing.assert_close(ours.state_dict()[name], tensor, atol=atol, rtol=1e-4)


def js(*logits):
    p = [each.softmax(1) for each in logits]
    mean = sum(p) / 3
    return sum(F.kl_div(mean.log(), each, reduction="batchmean") for each in p) / 3


def by_halves(network, images):
    return torch.cat([network(half) for half in images.chunk(2)])


@pytest.mark.parametrize("stem", [{}, {"model__stem": "imagenet", "model__input_size": 64}])
def test_der_step(monkeypatch, stem):
    watched = Watched("none_der", monkeypatch, **stem).run(1)
    naive = plain_copy(watched.learner.network)
    stream, drawn, drawn_labels, dark = watched.run().inputs()
    logits = naive(stream)
    loss = watched.der_loss(logits, naive(drawn), drawn_labels, naive(dark))
    descend(torch.optim.SGD(naive.parameters(), 0.03), loss)
    assert watched.step.log_totals[0].item() == pytest.approx(loss.item(), rel=1e-5)
    assert_same_network(watched.learner.network, naive)
    assert not torch.equal(*watched.returned["draw"])
    assert torch.equal(watched.learner.buffer.images[B : 2 * B], watched.images)
    torch.testing.assert_close(watched.learner.buffer.logits[B : 2 * B], logits.detach())


@pytest.mark.parametrize("recalibrate", [False, True])
def test_recalibration_takes_the_statistics_of_the_filled_slots(monkeypatch, recalibrate):
    monkeypatch.setattr(network_module, "_STATISTICS_BATCH", B)
    watched = Watched("none_der", monkeypatch, learner__recalibrate=recalibrate).run(2)
    naive = plain_copy(watched.learner.network)
    if recalibrate:
        stored = SPLIT.images[: 2 * B] / 255
        torch.optim.swa_utils.update_bn([stored[0::2], stored[1::2]], naive)
    watched.learner.end_task(None)
    assert_same_network(watched.learner.network, naive)
    assert watched.learner.network.bn1.momentum == 0.1


def test_the_first_step_has_no_replay_loss(monkeypatch):
    watched = Watched("none_der", monkeypatch, train__weight_decay=0.1)
    naive = plain_copy(watched.learner.network)
    loss = F.cross_entropy(naive(watched.run().batch.images[:B] / 255), watched.labels)
    descend(torch.optim.SGD(naive.parameters(), 0.03, weight_decay=0.1), loss)
    torch.testing.assert_close([*watched.learner.network.parameters()], [*naive.parameters()])


@pytest.mark.parametrize(("decay", "head"), [(1, 1), (0.5, 3), (0, 0)])
def test_adamw_equals_torchs_with_a_rate_for_each_stage(decay, head):
    rates = {"train.layer_decay": decay, "train.head_lr_factor": head}
    recipe = load_recipe(
        "none_der_synthetic", {"model.width": 2, "train.weight_decay": 0.1} | rates
    )
    learner = new_step(recipe, 6).learner
    naive = plain_copy(learner.network)
    factors = {"conv1": decay**4, "bn1": decay**4, "layer1": decay**3, "layer2": decay**2}
    factors |= {"layer3": decay, "layer4": 1, "fc": head}
    groups = [
        {"params": getattr(naive, name).parameters(), "lr": recipe.train.lr * factor}
        for name, factor in factors.items()
    ]
    optimizer = torch.optim.AdamW(groups, weight_decay=0.1)
    for _ in range(3):
        gradients = [torch.randn(parameter.shape) for parameter in naive.parameters()]
        ours, theirs = (
            sum(
                (p * gradient).sum()
                for p, gradient in zip(network.parameters(), gradients, strict=True)
            )
            for network in (learner.network, naive)
        )
        learner.optimizer.descend(learner.network, ours)
        descend(optimizer, theirs)
    assert_same_network(learner.network, naive, atol=1e-6)


def test_augmix_step(monkeypatch):
    watched = Watched("augmix_der", monkeypatch).run(3)
    watched.watch(augmix, "augmix_views")
    naive = plain_copy(watched.learner.network)
    stream, drawn, drawn_labels, dark = watched.run().inputs()
    clean = naive(stream), naive(drawn)
    views = [by_halves(naive, view) for view in watched.returned["augmix_views"][0]]
    loss = watched.der_loss(*clean, drawn_labels, naive(dark)) + 12 * js(torch.cat(clean), *views)
    descend(torch.optim.SGD(naive.parameters(), 0.03), loss)
    assert_same_network(watched.learner.network, naive)


def test_kept_statistics_train_the_network_as_it_is_scored(monkeypatch):
    watched = Watched("augmix_der", monkeypatch).run(3)
    watched.learner.network.grouping.frozen = True
    watched.watch(augmix, "augmix_views")
    naive = plain_copy(watched.learner.network).eval()
    stream, drawn, drawn_labels, dark = watched.run().inputs()
    clean, views = (naive(stream), naive(drawn)), map(naive, watched.returned["augmix_views"][0])
    loss = watched.der_loss(*clean, drawn_labels, naive(dark)) + 12 * js(torch.cat(clean), *views)
    descend(torch.optim.SGD(naive.parameters(), 0.03), loss)
    assert_same_network(watched.learner.network, naive)


def test_plus_step_with_augmix(monkeypatch):
    watched = Watched("augmix_plus", monkeypatch)
    watched.learner.model.seen.fill_(False)
    watched.step.begin_task([0, 1])
    watched.run(2, SPLIT.labels % 2).step.begin_task([2, 3])
    watched.watch(augmix, "augmix_views")
    naive = plain_copy(watched.learner.network)
    stream, drawn, drawn_labels, dark = watched.run(1, SPLIT.labels % 2 + 2).inputs()
    versions = [torch.cat([stream, drawn]), *watched.returned["augmix_views"][0]]
    logits = torch.stack([naive(version) for version in versions])
    new, stored = logits[:, :B, 2:4], logits[:, B:, :4]
    loss = F.cross_entropy(new[0], watched.labels - 2) + F.cross_entropy(stored[0], drawn_labels)
    loss += 0.3 * F.mse_loss(naive(dark), watched.stored["logits"][watched.returned["draw"][1]])
    descend(torch.optim.SGD(naive.parameters(), 0.03), loss + 6 * (js(*new) + js(*stored)))
    assert_same_network(watched.learner.network, naive)


@pytest.mark.parametrize("name", names("augmentation"))
def test_no_augmentation_of_plus_can_hide_behind_an_unmet_class(monkeypatch, name):
    states = []
    for bias in (0, 30):
        watched = Watched(f"{name}_plus", monkeypatch, learner__alpha=0, model__width=2)
        watched.learner.model.seen.fill_(False)
        watched.step.begin_task([0, 1, 2, 3])
        watched.learner.network.fc.bias.data[5] = bias
        state = watched.run(2, SPLIT.labels % 4).step.state_dict()
        states.append({k: v for k, v in state.items() if not k.endswith(("fc.bias", "logits"))})
    torch.testing.assert_close(*states)


def plain_mixer(mixer):
    lstm = nn.LSTMCell(66, 5)
    lstm.load_state_dict(
        {
            "weight_ih": mixer.input_gates.weight,
            "bias_ih": mixer.input_gates.bias,
            "weight_hh": mixer.hidden_gates.weight,
            "bias_hh": torch.zeros(20),
        }
    )
    lstm.bias_hh.requires_grad_(False)
    return lstm, copy.deepcopy(mixer.head)


def assert_same_update(mixer, before, lstm, head):
    expected = [lstm.weight_ih, lstm.bias_ih, lstm.weight_hh, head.weight, head.bias]
    for now, old, wanted in zip(mixer.parameters(), before.parameters(), expected, strict=True):
        assert (wanted - old).norm() > 1e-6
        assert (now - wanted).norm() < 0.02 * (wanted - old).norm()


@pytest.mark.parametrize(
    ("name", "max_m", "mixer_steps"), [("metamix", 1, 1), ("metamix", 1, 2), ("boundedmix", 0.5, 1)]
)
def test_metamix_step(monkeypatch, name, max_m, mixer_steps):
    settings = {"augmentation__mixer_lr": 0.05, "augmentation__mixer_steps": mixer_steps}
    watched = Watched(f"{name}_der", monkeypatch, **settings).run(3)
    watched.watch(metamix, "view_chains")
    mixer = watched.step.augmentation.mixer
    naive, before = plain_copy(watched.learner.network), copy.deepcopy(mixer)
    lstm, head = plain_mixer(mixer)
    stream, drawn, drawn_labels, dark = watched.run().inputs()
    images = torch.cat([stream, drawn])
    seen, unseen = (chains.images for chains in watched.returned["view_chains"])

    def look(images, labels):
        network = copy.deepcopy(naive)
        features = network.forward_features(images).mean((2, 3))
        loss = F.cross_entropy(network.fc(features), labels)
        loss.backward()
        return torch.cat([p.grad.flatten() for p in network.parameters()]), loss, features.mean(0)

    (g_t, _, e_t), (g_r, replay_loss, e_r) = look(stream, watched.labels), look(drawn, drawn_labels)
    context = torch.cat([torch.stack([(g_r @ g_t).asinh(), replay_loss]), e_r, e_t]).detach()

    def data_mix(chains):
        state = lstm(context, tuple(before.state))
        w, m = head(state[0])[:3].softmax(0), max_m * head(state[0])[3].sigmoid()
        views = [
            m * images + (1 - m) * sum(w[i] * chains[i, view] / 255 for i in range(3))
            for view in range(2)
        ]
        return [by_halves(naive, view) for view in views], torch.stack(state), [m, *w]

    clean = naive(stream), naive(drawn)
    views, state, m_and_w = data_mix(seen)
    loss = watched.der_loss(*clean, drawn_labels, naive(dark)) + 12 * js(torch.cat(clean), *views)
    descend(torch.optim.SGD(naive.parameters(), 0.03), loss)
    assert_same_network(watched.learner.network, naive)
    torch.testing.assert_close(watched.step.log_totals, torch.stack([loss, *m_and_w]).detach())
    torch.testing.assert_close(mixer.state, state.detach())

    for _ in range(mixer_steps):
        logits = by_halves(naive, images)
        upper = F.cross_entropy(logits, watched.batch.labels) + 12 * js(
            logits, *data_mix(unseen)[0]
        )
        descend(torch.optim.SGD([*lstm.parameters(), *head.parameters()], 0.05), upper)
    assert_same_update(mixer, before, lstm, head)


@pytest.mark.parametrize("kind", ["lstm", "stateless", "mlp"])
def test_only_the_lstm_carries_its_state_and_every_mixer_learns(monkeypatch, kind):
    watched = Watched(
        "metamix_der", monkeypatch, augmentation__mixer=kind, augmentation__mixer_lr=1
    )
    mixer = watched.step.augmentation.mixer
    before = copy.deepcopy(mixer)
    watched.run(2)
    assert torch.equal(mixer.state, before.state) == (kind != "lstm")
    assert not any(map(torch.equal, mixer.parameters(), before.parameters()))
    first, second = (mixer(torch.ones(66), state)[1] for state in torch.randn(2, 2, 5))
    assert (first == second) == (kind == "mlp")


@pytest.mark.parametrize("stored", ["clean", "augmented"])
@pytest.mark.parametrize("name", ["at", "deepaugment", "maxup", "ra"])
def test_the_logits_that_der_stores_when_the_images_are_replaced(monkeypatch, name, stored):
    watched = Watched(f"{name}_der", monkeypatch, learner__stored_logits=stored).run(1)
    watched.watch(watched.step.augmentation, "transform")
    naive = plain_copy(watched.learner.network)
    watched.run()
    images = watched.batch.images / 255 if stored == "clean" else watched.returned["transform"][0]
    torch.testing.assert_close(watched.learner.buffer.logits[B : 2 * B], naive(images[:B]).detach())


def test_hardmix_step(monkeypatch):
    monkeypatch.setattr(hardmix, "UPPER_IMAGES", B)
    watched = Watched("hardmix_der", monkeypatch).run(4)
    for name in ("view_chains", "random_weights"):
        watched.watch(hardmix, name)
    mixer = watched.step.augmentation.mixer
    naive, before = plain_copy(watched.learner.network), copy.deepcopy(mixer)
    lstm, head = plain_mixer(mixer)
    stream, drawn, drawn_labels, dark = watched.run().inputs()
    images = torch.cat([stream, drawn])

    features = [naive.forward_features(half).mean((2, 3)) for half in (stream, drawn)]
    clean = [naive.fc(each) for each in features]
    losses = F.cross_entropy(torch.cat(clean), watched.batch.labels, reduction="none")
    g_t, g_r = (
        torch.cat(
            [g.flatten() for g in torch.autograd.grad(loss, naive.fc.parameters(), None, True)]
        )
        for loss in losses.view(2, B).mean(1)
    )
    e_t, e_r = (each.mean(0) / each.mean(0).norm() for each in features)
    context = torch.cat([torch.stack([(g_r @ g_t).asinh(), losses[B:].mean()]), e_r, e_t]).detach()

    def z_scores(values):
        return (values.log1p() - values.log1p().mean()) / values.log1p().std()

    def data_mix(level, rows):
        chains, operations = watched.returned["view_chains"][level]
        w, m = watched.returned["random_weights"][level]
        change = chains - 255 * images[rows]
        checker = F.conv2d(change.view(-1, 1, 32, 32), torch.tensor([[[[1.0, -1], [-1, 1]]]]))
        facts = [
            *(2.0 * (operations == each).any(0) for each in range(9)),
            *(z_scores(each.abs().view(*w.shape, -1).mean(3)) for each in (change, checker)),
            torch.tensor([-1.0] * B + [1.0] * B)[rows],
            z_scores(losses.detach())[rows],
        ]
        for_w, for_m = (
            sum(fact * weight for fact, weight in zip(facts, half, strict=True))
            for half in (2 * (head(lstm(context, tuple(before.state))[0]) / 2).tanh()).chunk(2)
        )
        w = w * for_w.exp() / (w * for_w.exp()).sum(0)
        odds = m / (1 - m) * (w * for_m).sum(0).exp()
        for _ in range(100):
            odds = odds * 0.2 / (odds / (1 + odds)).mean()
        m = (odds / (1 + odds))[..., None, None, None]
        return m * images[rows] + (1 - m) * (w[..., None, None, None] * chains / 255).sum(0)

    views = [by_halves(naive, view.detach()) for view in data_mix(0, slice(None))]
    loss = watched.der_loss(*clean, drawn_labels, naive(dark)) + 12 * js(torch.cat(clean), *views)
    descend(torch.optim.SGD(naive.parameters(), 0.03), loss)
    assert_same_network(watched.learner.network, naive)
    assert watched.step.log_totals[:2].tolist() == pytest.approx([loss.item(), 0.2], rel=1e-4)

    parameters = [lstm.weight_ih, lstm.bias_ih, lstm.weight_hh, *head.parameters()]
    upper = js(naive(images[::2]), *map(naive, data_mix(1, slice(None, None, 2))))
    gradients = torch.autograd.grad(upper, parameters)
    for parameter, gradient in zip(parameters, gradients, strict=True):
        parameter.data += 0.1 * gradient / nn.utils.get_total_norm(gradients)
    for parameter in head.parameters():
        parameter.data /= 1.005
    assert_same_update(mixer, before, lstm, head)


@pytest.mark.parametrize(("warm_up", "kept"), [(2, 0.75), (6, 0.8)])
def test_clser_step(monkeypatch, warm_up, kept):
    rates = {"learner__stable_rate": 0.0, "learner__plastic_rate": 1.0, "learner__decay": 0.8}
    watched = Watched("none_clser", monkeypatch, **rates).run(warm_up)
    learner = watched.learner
    working, stable, plastic = map(plain_copy, (learner.network, learner.stable, learner.plastic))
    stream, drawn, drawn_labels, unlabelled = watched.run().inputs()
    assert torch.equal(drawn, unlabelled)
    targets = [
        s if s.softmax(0)[label] > p.softmax(0)[label] else p
        for s, p, label in zip(stable(drawn), plastic(drawn), drawn_labels, strict=True)
    ]
    labels = torch.cat([watched.labels, drawn_labels])
    loss = F.cross_entropy(working(torch.cat([stream, drawn])), labels)
    loss = loss + 0.15 * F.mse_loss(working(drawn), torch.stack(targets).detach())
    descend(torch.optim.SGD(working.parameters(), 0.03), loss)
    for own, new in zip(plastic.parameters(), working.parameters(), strict=True):
        own.data = kept * own.data + (1 - kept) * new.data
    assert_same_network(learner.network, working)
    assert_same_network(learner.plastic, plastic)
    assert_same_network(learner.model, stable)


def test_er_step(monkeypatch):
    watched = Watched("none_er", monkeypatch).run(2)
    naive = plain_copy(watched.learner.network)
    batch, (slots,) = watched.run().batch, watched.returned["draw"]
    labels = torch.cat([watched.labels, watched.stored["labels"][slots]])
    descend(
        torch.optim.SGD(naive.parameters(), 0.03),
        F.cross_entropy(naive(batch.images / 255), labels),
    )
    assert_same_network(watched.learner.network, naive)


def test_erace_step(monkeypatch):
    watched = Watched("none_erace", monkeypatch).run(2, SPLIT.labels % 2)
    watched.learner.model.seen[5] = False
    naive = plain_copy(watched.learner.network)
    stream, drawn = watched.run(1, SPLIT.labels % 2 + 2).batch.images.chunk(2)
    loss = F.cross_entropy(naive(stream / 255)[:, 2:4], watched.labels - 2)
    drawn_labels = watched.stored["labels"][watched.returned["draw"][0]]
    loss += F.cross_entropy(naive(drawn / 255)[:, :5], drawn_labels)
    descend(torch.optim.SGD(naive.parameters(), 0.03), loss)
    assert_same_network(watched.learner.network, naive)


def test_each_average_moves_at_its_own_rate(monkeypatch):
    watched = Watched("none_clser", monkeypatch, model__width=2)
    moves = torch.zeros(2)
    for _ in range(60):
        averages = watched.learner.stable.fc.bias, watched.learner.plastic.fc.bias
        before = torch.stack(averages)
        watched.run()
        moves += (torch.stack(averages) != before).any(1)
    assert 1 <= moves[0] <= 14 and 46 <= moves[1] <= 59


def test_the_context_of_a_shared_batch_norm_group_has_the_same_meaning(monkeypatch):
    watched = Watched("metamix_clser", monkeypatch).run(2)
    watched.watch(metamix, "context")
    naive = plain_copy(watched.learner.network)
    batch = watched.run().batch
    features = naive.forward_features(batch.images / 255).mean((2, 3))
    losses = F.cross_entropy(naive.fc(features), batch.labels, reduction="none").view(2, B).mean(1)
    g_t, g_r = (
        torch.cat([g.flatten() for g in torch.autograd.grad(loss, naive.parameters(), None, True)])
        for loss in losses
    )
    expected = [(g_t @ g_r).asinh()[None], losses[1:], features[B:].mean(0), features[:B].mean(0)]
    context = watched.returned["context"][0][1]
    torch.testing.assert_close(context, torch.cat(expected).detach(), atol=1e-3, rtol=1e-3)
