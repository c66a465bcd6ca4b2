import json
import os
import shutil
import subprocess
import sys

import pytest
import torch
from safetensors.torch import load_file
from zoo_fixtures import (
    CHECKOUT,
    NAME,
    QUICK_EVAL,
    contents,
    empty_zoo,  # noqa: F401
    full_disk,
    header_of,
)

import metamix_zoo
from metamix_zoo.publish import adding

TORCH_HUB = """
import json, sys, torch
checkout, hub_dir = sys.argv[1:]
model = torch.hub.load(checkout, "metamix_der_synthetic", source="local")
torch.hub.set_dir(hub_dir)
print(json.dumps({
    "modules": list(sys.modules),
    "package": sys.modules["metamix_zoo"].__file__,
    "training": model.training,
    "logits": model(torch.full((1, 3, 32, 32), 0.5)).tolist(),
    "listed": torch.hub.list("owner/repo:main", trust_repo=True, skip_validation=True),
}))
"""


def train(cli, tiny_options, *options):
    assert cli("train", "none_der_synthetic", *tiny_options, *options).status == 0


def test_bundles_only_the_model_in_8_bits(zoo, finished_run, cli):
    cli("eval", finished_run, *QUICK_EVAL)
    assert "score it again" in cli("add", finished_run).out
    bundled = zoo / "weights" / NAME
    files = {"config.json", "model.safetensors", "mixer.safetensors", "training.json"}
    assert set(contents(bundled)) == files
    assert load_file(bundled / "model.safetensors")["layer4.1.conv2.weight"].dtype == torch.int8
    shutil.rmtree(finished_run)
    sha256 = header_of(bundled)["sha256"]
    assert sha256 in cli("verify", "metamix_der_synthetic").out
    assert metamix_zoo.evaluate(NAME, corruptions="none", quiet=True)["model"]["sha256"] == sha256
    assert NAME in cli("list", "--pretrained").out


def test_an_installed_package_is_not_changed(zoo, finished_run, refused):
    (zoo.parents[1] / "hubconf.py").unlink()
    assert "only in a checkout" in refused("add", finished_run)


def test_torch_hub_loads_from_a_checkout_that_is_not_installed(zoo, finished_run, cli, tmp_path):
    cli("add", finished_run)
    copy = zoo.parents[1].rename(tmp_path / "owner_repo_main")
    ignore = shutil.ignore_patterns("index.json", "weights")
    for folder in ("metamix_zoo", "recipes"):
        shutil.copytree(CHECKOUT / folder, copy / folder, ignore=ignore, dirs_exist_ok=True)
    shutil.copy(CHECKOUT / "hubconf.py", copy)
    command = [sys.executable, "-c", TORCH_HUB, copy, tmp_path]
    found = json.loads(subprocess.check_output(command, env=os.environ | {"PYTHONPATH": ""}))

    assert found["package"].startswith(str(copy)) and not found["training"]
    assert found["listed"] == ["metamix_der_synthetic", NAME]
    needless = {"typer", "pyarrow", "matplotlib", "msgspec", "metamix_zoo.augment"}
    assert not needless & set(found["modules"])
    expected = metamix_zoo.create_model(finished_run)(torch.full((1, 3, 32, 32), 0.5))
    torch.testing.assert_close(torch.tensor(found["logits"]), expected, atol=0.05, rtol=0)


def test_only_a_finished_unmodified_recipe_takes_its_name(zoo, cli, refused, tiny_options):
    train(cli, tiny_options, "--out=changed", "--set=train.lr=0.01")
    assert "changes train.lr" in refused("add", "changed")
    train(cli, tiny_options, "--out=seeded", "--seed=7", "--max-steps=2")
    assert "unfinished" in refused("add", "seeded")
    assert metamix_zoo.list_models() == []
    train(cli, tiny_options, "--out=seeded", "--seed=7")
    cli("add", "seeded")
    assert metamix_zoo.list_models() == ["none_der_synthetic.demo"]


def test_replacing_is_asked_for_and_survives_a_full_disk(zoo, finished_run, cli, refused):
    cli("add", finished_run)
    cli("eval", zoo / "weights" / NAME, *QUICK_EVAL)
    before = contents(zoo)
    assert "--replace" in refused("add", finished_run)
    with full_disk(10_000):
        error = refused("add", finished_run, "--replace")
    assert "cannot write" in error and contents(zoo) == before
    cli("add", finished_run, "--replace")
    assert len(contents(zoo)) == len(before) - 1


def test_the_wheel_is_not_overfilled(zoo, finished_run, cli, refused, tiny_options, monkeypatch):
    cli("add", finished_run)
    before = contents(zoo)
    monkeypatch.setattr(adding, "_ROOM", sum(map(len, before.values())))
    train(cli, tiny_options, "--out=other")
    assert "no room" in refused("add", "other") and contents(zoo) == before
    assert cli("add", finished_run, "--replace").status == 0


def test_whole_but_other_weights_are_refused(zoo, finished_run, cli, refused):
    cli("add", finished_run)
    shutil.copy(finished_run / "tasks/01/model.safetensors", zoo / "weights" / NAME)
    assert "other weights" in refused("verify", NAME)


def test_a_recipe_without_weights_names_the_command(zoo, refused):
    assert "metamix-zoo train at_der_cifar10" in refused("verify", "at_der_cifar10")


@pytest.mark.parametrize("name", metamix_zoo.list_models())
def test_bundled_models_are_whole(name, cli):
    if not (CHECKOUT / "metamix_zoo/zoo/weights" / name).exists():
        pytest.skip("on the Hub")
    assert cli("verify", name).status == 0
