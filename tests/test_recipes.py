import subprocess
import sys
import tomllib
from pathlib import Path

import pytest
import tomli_w

from metamix_zoo import list_recipes, load_recipe
from metamix_zoo.training.step import new_step


def test_the_papers_grid_is_there():
    grid = {
        f"{augmentation}_{learner}_{data}.paper"
        for augmentation in ("none", "at", "ra", "maxup", "deepaugment", "augmix", "metamix")
        for learner in ("der", "clser")
        for data in ("cifar10", "cifar100", "miniimagenet")
    }
    assert len(grid) == 42 and grid <= set(list_recipes())


def test_every_recipe_survives_being_written_out(tmp_path):
    for name in list_recipes(unlisted=True):
        recipe = load_recipe(name)
        (tmp_path / "r.toml").write_text(tomli_w.dumps(recipe.to_document()))
        assert recipe.name == name and load_recipe(tmp_path / "r.toml") == recipe


@pytest.mark.parametrize(
    ("name", "lr", "drops", "learner"),
    [
        ("none_der_cifar10", 0.03, [], {"alpha": 0.2, "beta": 0.5}),
        ("none_der_cifar100", 0.03, [35, 45], {"alpha": 0.1, "beta": 0.5}),
        ("none_clser_cifar10", 0.1, [], {"consistency": 0.15, "decay": 0.999, "stable_rate": 0.1}),
    ],
)
def test_paper_recipes_have_the_published_settings(name, lr, drops, learner):
    recipe = load_recipe(name)
    train = recipe.train
    assert (train.lr, train.lr_drops, train.epochs, train.batch_size) == (lr, drops, 50, 32)
    assert (train.optimizer, train.weight_decay, recipe.model.pretrained) == ("sgd", 0, "")
    assert (learner | {"buffer_size": 500}).items() <= recipe.learner.items()


def test_quoted_numbers_and_capitals_mean_the_same(tmp_path):
    (tmp_path / "r.toml").write_text(
        'format_version = "4"\nprotocol = "IN1K"\ndata.name = "CIFAR10"\nlearner.name = "DER"\n'
        'augmentation.name = "AugMix"\ntrain.lr = "1e-3"\ndata.shuffle_classes = "True"'
    )
    clean = load_recipe(
        "augmix_der_cifar10.in1k", {"train.lr": 0.001, "data.shuffle_classes": True}
    )
    assert load_recipe(tmp_path / "r.toml") == clean


@pytest.mark.parametrize(
    ("stored", "meant"),
    [
        ("", {"name": "hardmix", "mean_m": 0.2, "mixer_lr": 0.1}),
        ("rule = 'Hard'\nmean_m = 0.3", {"name": "hardmix", "mean_m": 0.3}),
        ("rule = 'printed'", {"name": "boundedmix", "max_m": 0.5, "mixer_lr": 0.05}),
        ("max_m = 0.7", {"name": "boundedmix", "max_m": 0.7}),
        ("max_m = 1", {"name": "metamix", "mixer_lr": 0.05}),
    ],
)
def test_each_rule_of_a_version_3_file_has_a_name_of_its_own(tmp_path, stored, meant):
    names = 'data.name = "cifar100"\nlearner.name = "der"\n[augmentation]\nname = "metamix"\n'
    (tmp_path / "r.toml").write_text(f"format_version = 3\n{names}{stored}")
    assert meant.items() <= load_recipe(tmp_path / "r.toml").augmentation.items()


def test_a_version_3_file_keeps_the_logits_that_it_stored(tmp_path):
    names = 'data.name = "cifar100"\nlearner.name = "der"\naugmentation.name = "ra"'
    (tmp_path / "r.toml").write_text(f"format_version = 3\n{names}")
    assert load_recipe(tmp_path / "r.toml").learner["stored_logits"] == "augmented"


def test_a_version_1_file_keeps_its_meaning(tmp_path):
    names = 'data.name = "cifar100"\nlearner.name = "Plus"\naugmentation.name = "metamix"\n'
    start, path = f'format_version = 1\nprotocol = "in1k"\n{names}', tmp_path / "r.toml"
    path.write_text(f"{start}train.lr = 0.0006\naugmentation.max_m = 0.5")
    recipe = load_recipe(path)
    meaning = recipe.train.layer_decay, recipe.learner["head"], recipe.augmentation["name"]
    assert meaning == (1, "lda", "boundedmix")
    path.write_text(start)
    assert load_recipe(path).train == load_recipe("metamix_plus_cifar100.in1k").train


@pytest.mark.parametrize("version", [1, 2])
def test_an_earlier_files_rate_keeps_its_meaning(tmp_path, version):
    names = 'data.name = "cifar100"\nlearner.name = "der"\naugmentation.name = "none"\n'
    path = tmp_path / "r.toml"
    path.write_text(f'format_version = {version}\nprotocol = "in1k"\n{names}train.lr = 0.001')
    recipe = load_recipe(path)
    assert not recipe.train.whiten and not recipe.model.freezes_statistics


def test_only_pretrained_statistics_are_kept():
    def frozen(name, overrides=None):
        return new_step(load_recipe(name, overrides), 10).learner.network.grouping.frozen

    assert frozen("none_der_cifar10.in1k") and not frozen("none_der_cifar10.paper")
    assert not frozen("none_der_cifar10.in1k", {"model.pretrained": ""})


def test_what_show_prints_trains(cli, tiny_options):
    shown = cli(
        "show", "ra_der_synthetic", *tiny_options, "--seed", 3, "--set", "train.lr = .01"
    ).out
    assert tomllib.loads(shown)["train"]["lr"] == 0.01
    Path("mine.toml").write_bytes(b"\xef\xbb\xbf" + shown.replace("\n", "\r\n").encode())
    assert cli("show", "mine.toml").out == shown
    assert cli("train", "mine.toml", "--max-steps", 1, "--device", "cpu").status == 0
    assert Path("runs/ra_der_synthetic.demo-seed3/model.safetensors").exists()


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("metamix_der_cifr100", "did you mean 'metamix_der_cifar100'"),
        ("metamix_der_cifar100.in1l", "did you mean 'in1k'"),
        ("metamix_der_miniimagenet.in1k", "ImageNet training images"),
        ("none_der_cifar10 --set lr=1", "did you mean 'train.lr'"),
        ("none_der_cifar10 --set learner.bufer_size=9", "did you mean 'learner.buffer_size'"),
        ("none_der_cifar10 --set augmentation.max_m=1", "unknown setting"),
        ("none_der_cifar10 --set train.optimizer=lion", "must be 'sgd' or 'adamw'"),
        ("none_der_cifar10 --set data.size=64", "must be 32"),
        ("none_der_cifar10 --set train.lr_drops=0", "from 1"),
        ("none_der_cifar10 --set train.lr", "key=value"),
        ("none_der_cifar10 --set train.lr=0,1", "expected float"),
        ("none_der_cifar10 --set train.lr=nan", "finite number"),
        ("none_der_cifar10 --set train.lr=-1", "expected float >= 0"),
        ("none_der_cifar10 --set train.epochs=1.5", "expected int"),
        ("none_der_cifar10 --set train.epochs=true", "expected int"),
        ("none_der_cifar10 --set data.tasks=[0,10]", "data.tasks must be"),
        ("none_der_cifar10 --set learner.buffer_size=8", "at least train.batch_size"),
        ("none_der_cifar10.in1k --set model.width=8", "has its own stem and width"),
        ("none_der_cifar10 --device gpu", "unknown device"),
        ("none_der_cifar10 --data-dir nowhere", "does not exist"),
        ("none_der_cifar10 --max-steps many", "--max-steps"),
        ("missing.toml", "no recipe file"),
    ],
)
def test_bad_input_gets_one_line_and_makes_no_run(refused, arguments, message):
    assert message in refused("train", *arguments.split())
    assert not Path("runs").exists()


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"[train\n", "not valid TOML"),
        ("[data]".encode("utf-16"), "not UTF-8"),
        (b"format_version = 99", "upgrade metamix-zoo"),
        (b"[train]\nlr = 1", "needs data.name"),
    ],
)
def test_a_bad_recipe_file_gets_one_line(refused, content, message):
    Path("r.toml").write_bytes(content)
    assert message in refused("show", "r.toml")


def test_help_and_list_do_not_import_torch():
    code = """
import sys, metamix_zoo
from metamix_zoo.cli.main import run
for command in ("--help", "train --help", "list", "list --pretrained"):
    assert run(command.split()) == 0
assert metamix_zoo.list_recipes() and "torch" not in sys.modules
"""
    printed = subprocess.check_output([sys.executable, "-c", code], cwd=Path(__file__).parents[1])
    assert b"maxup_clser_miniimagenet.paper" in printed
