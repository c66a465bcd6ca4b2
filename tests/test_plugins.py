import json
import subprocess
import sys
from pathlib import Path

import pytest
import torch
from torch.nn import functional as F

import metamix_zoo
from metamix_zoo import Batch, Learner, ZooError, create_model, load_recipe, train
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
