import copy
import json
import subprocess
import sys
from pathlib import Path

import pytest
import torch
from PIL import Image
from safetensors.torch import load_file
from torch.nn import functional as F

import metamix_zoo
from metamix_zoo import Batch, Learner, ZooError, create_model, load_recipe, train
from metamix_zoo.data.datasets import load_dataset
from metamix_zoo.recipe import plugins, registry

ROOT = Path(__file__).parents[1]
EXAMPLE = ROOT / "examples/own_parts.py"
QUIET = {"device": "cpu", "quiet": True}


@pytest.fixture(autouse=True)
def forget_plugins(monkeypatch):
    """Returns a function that does so at once."""
    monkeypatch.setattr(sys, "path", [*sys.path])

    def forget():
        for kind, parts in registry._PARTS.items():
            for name in [name for name in parts if not registry.is_ours(kind, name)]:
                module = parts.pop(name).code.__module__
                if module != __name__:
                    sys.modules.pop(module, None)

    yield forget
    forget()


def test_the_example_learns_and_its_model_needs_no_plugin(cli, refused, forget_plugins):
    command = "train", "cutout_my_er_stripes.demo", "--out=run", "--set=data.noise=0.1"
    assert cli(*command, "--plugin", EXAMPLE, "--set=augmentation.side=6").status == 0
    assert cli("eval", "run", "--plugin", EXAMPLE, "--corruptions=fog").status == 0
    (results,) = Path("run/results").iterdir()
    assert json.loads(results.read_text())["clean"]["class_il"] > 90
    forget_plugins()
    model = create_model("run")
    assert (model.name, model.recipe.data.own) == ("cutout_my_er_stripes.demo", {"noise": 0.1})
    level = (torch.arange(16)[:, None] // 4 % 2).expand(1, 3, 16, 16).float()
    assert model.class_names[model(0.9 * level + 0.05).argmax()] == "wide level"
    for arguments in ("verify run", "report run", "publish run --repo=a/b --dry-run"):
        assert cli(*arguments.split()).status == 0
    assert "--plugin" in refused("eval", "run") and "--plugin" in refused(*command)
    assert "my_er" not in registry.names("learner")


def test_own_parts_combine_with_all_of_ours(tiny, tmp_path):
    plugins.load_plugins([str(EXAMPLE)])
    pairs = [f"{name}_my_er" for name in registry.names("augmentation")]
    pairs += [f"cutout_{name}" for name in registry.names("learner")]
    settings = {key: value for key, value in tiny.items() if key != "learner.buffer_size"}
    for pair in pairs:
        run = train(f"{pair}_synthetic", tmp_path / pair, overrides=settings, max_steps=2, **QUIET)
        assert run.history["steps"] == 2


def test_a_learner_without_a_buffer_that_uses_torchs_generator_resumes_exactly(tiny, tmp_path):
    @metamix_zoo.register_learner("noisy")
    class Noisy(Learner):
        capturable = False

        def step(self, images, labels, augment, random):
            kept = torch.randperm(len(labels))[: 4 + int(labels[0]) % 2]
            loss = F.cross_entropy(augment(Batch(images[kept], labels[kept])).logits, labels[kept])
            self.optimizer.descend(self.network, loss)
            return loss

    settings = {key: value for key, value in tiny.items() if key != "learner.buffer_size"}
    options = {"overrides": settings | {"train.whiten": True}, "compile": True, **QUIET}
    before = torch.get_rng_state()
    for folder, steps in (("whole", None), ("parts", 3), ("parts", None)):
        train("metamix_noisy_synthetic", tmp_path / folder, max_steps=steps, **options)
    whole, parts = (create_model(tmp_path / name).header["sha256"] for name in ("whole", "parts"))
    assert whole == parts and torch.equal(torch.get_rng_state(), before)


class Plain(Learner):
    def loss(self, features):
        return 0

    def step(self, images, labels, augment, random):
        features, logits = self.network.run_groups(images / 255)
        logits = logits.masked_fill(~self.network.seen, -1e4)
        loss = F.cross_entropy(logits, labels) + self.loss(features)
        self.optimizer.descend(self.network, loss)
        return loss


@pytest.fixture
def state_of(tiny, tmp_path):
    """A run's saved tensors, after so many steps of a learner."""
    settings = {key: value for key, value in tiny.items() if key != "learner.buffer_size"}

    def run(learner, steps):
        metamix_zoo.register_learner("mine")(learner)
        overrides = settings | {"train.weight_decay": 0.1}
        train("none_mine_synthetic", tmp_path, overrides=overrides, max_steps=steps, **QUIET)
        return {name: t.clone() for name, t in load_file(tmp_path / "state.safetensors").items()}

    return run


def test_own_layers_learn_and_frozen_or_unused_ones_stay(state_of):
    class Mine(Plain):
        def __init__(self, network, *arguments):
            super().__init__(network, *arguments)
            self.projection, self.unused = torch.nn.Linear(16, 2), torch.nn.Linear(1, 1)
            self.published, self.alias = copy.deepcopy(network).requires_grad_(False), network.fc
            self.register_buffer("best", torch.tensor(torch.inf))
            network.conv1.requires_grad_(False)

        model = property(lambda self: self.published)

        def begin_task(self, classes):
            pass

        def loss(self, features):
            return self.projection(features).square().mean()

    before, after = state_of(Mine, 0), state_of(Mine, 5)
    moved = {name for name in before if not torch.equal(before[name], after[name])}
    assert {"learner.projection.weight", "learner.network.fc.weight"} <= moved
    assert not {"learner.unused.weight", "learner.network.conv1.weight"} & moved
    assert after["learner.network.seen"].sum() == after["learner.published.seen"].sum() == 4


@pytest.mark.parametrize(
    "keep",
    [lambda net: net.fc.weight.detach().clone(), copy.deepcopy, lambda net: {"task": 1}],
    ids=["tensor", "module", "number"],
)
def test_state_that_resuming_would_lose_is_named(state_of, keep):
    class Mine(Plain):
        def end_task(self, images):
            self.anchor = keep(self.network)

    with pytest.raises(ZooError, match=r"anchor.*make it in __init__"):
        state_of(Mine, None)


def test_a_transform_that_forgets_to_divide_is_stopped(tiny, tmp_path):
    @metamix_zoo.register_augmentation("raw")
    class Raw(metamix_zoo.Augmentation):
        def transform(self, network, batch, random):
            return batch.images.float()

    with pytest.raises(ZooError, match="divide by 255"):
        train("raw_der_synthetic", tmp_path, overrides=tiny, **QUIET)


def test_another_copy_of_a_data_set_is_scored_by_class_name(cli, refused):
    levels = {"dark": 5_000, "grey": 30_000, "light": 60_000}

    @metamix_zoo.register_dataset("greys", size=16, tasks=1)
    def greys(folder, size):
        names = folder.name.split("+")
        images = [Image.new("I;16", (size, size), levels.get(name, 0)) for name in names]
        examples = [(image, label) for label, image in enumerate(images)]
        return names, examples * 40, examples

    assert load_dataset("greys", "dark+light").test.images[:, 0, 0, 0].tolist() == [19, 234]
    options = "--set=train.min_task_steps=60", "--set=train.crop_padding=0", "--set=model.width=2"
    cli("train", "none_er_greys.demo", "--data-dir=dark+grey+light", "--out=run", *options)
    for copy_of_data in ("dark+grey+light", "light+dark"):
        results = metamix_zoo.evaluate("run", data_dir=copy_of_data, corruptions="none", quiet=True)
        assert results["clean"]["class_il"] == 100
    assert "unknown class 'black'" in refused("eval", "run", "--data-dir=black+grey")
    assert "without --data-dir: AttributeError" in refused("eval", "run")


def test_settings_are_typed_and_keep_their_case():
    @metamix_zoo.register_augmentation("typed")
    class Typed(metamix_zoo.Augmentation):
        class Settings:
            text: str = "A"
            weights: tuple[float, ...] = (1.0,)
            count: int = metamix_zoo.setting(1, le=3)

    given = {"augmentation.text": "Fog 1", "augmentation.weights": "[2, 0.5]"}
    expected = {"name": "typed", "text": "Fog 1", "weights": [2.0, 0.5], "count": 1}
    assert load_recipe("typed_der_cifar10", given).augmentation == expected
    with pytest.raises(ZooError, match="expected int <= 3"):
        load_recipe("typed_der_cifar10", {"augmentation.count": 4})


HEADER = "from metamix_zoo import *\n"


@pytest.mark.parametrize(
    ("code", "message"),
    [
        ("1 / 0", "(mine.py, line 1): ZeroDivisionError"),
        ("def (", "SyntaxError"),
        (f"{HEADER}register_dataset('a', sise=16)(lambda f, s: 0)", "did you mean 'size'"),
        (f"{HEADER}@register_learner('der')\nclass A(Learner): pass", "already a learner"),
        (f"{HEADER}@register_learner('My.ER')\nclass A(Learner): pass", "only a-z"),
        (f"{HEADER}@register_learner\nclass A(Learner): pass", "takes a name"),
        (f"{HEADER}@register_learner('a')\nclass A: pass", "subclass of metamix_zoo.Learner"),
        (
            f"{HEADER}@register_learner('a')\nclass A(Learner):\n class Settings:\n  rate = 1",
            "rate needs a type and a default",
        ),
    ],
)
def test_a_bad_plugin_gets_one_line(refused, code, message):
    Path("mine.py").write_text(code)
    assert message in refused("list", "--plugin=mine.py")
    assert message in refused("list", "--plugin=mine")


def test_an_installed_plugin_is_found_by_its_entry_point(tmp_path):
    (info := tmp_path / "mine-1.0.dist-info").mkdir()
    (info / "METADATA").write_text("Name: mine\nVersion: 1.0\n")
    (info / "entry_points.txt").write_text("[metamix_zoo.plugins]\nmine = mine\n")
    code = "from metamix_zoo import register_dataset\nregister_dataset('mine')(lambda f, s: None)"
    (tmp_path / "mine.py").write_text(code)
    code = f"import sys; sys.path.append({str(tmp_path)!r}); import metamix_zoo.__main__"
    listed = subprocess.check_output([sys.executable, "-c", code, "list", "mine"], cwd=ROOT)
    assert b"metamix_der_mine.in1k" in listed
