import json
import os
import shutil
import subprocess
import sys

import pytest
import torch
from zoo_fixtures import (
    CHECKOUT,
    NAME,
    QUICK_EVAL,
    contents,
    edit_json,
    empty_zoo,  # noqa: F401
    full_disk,
    header_of,
)

import metamix_zoo

TORCH_HUB = """
import json, sys, time, torch
checkout, hub_dir = sys.argv[1:]
started = time.process_time()
model = torch.hub.load(checkout, "metamix_der_synthetic", source="local")
seconds = time.process_time() - started
torch.hub.set_dir(hub_dir)
print(json.dumps({
    "seconds": seconds,
    "modules": list(sys.modules),
    "package": sys.modules["metamix_zoo"].__file__,
    "training": model.training,
    "logits": model(torch.full((1, 3, 32, 32), 0.5)).tolist(),
    "listed": torch.hub.list("owner/repo:main", trust_repo=True, skip_validation=True),
}))
"""


def train(cli, tiny_options, *options):
    assert cli("train", "none_der_synthetic", *tiny_options, *options).status == 0


def test_bundles_only_the_model_and_its_results(zoo, finished_run, cli):
    cli("eval", finished_run, *QUICK_EVAL)
    assert cli("add", finished_run).status == 0
    assert set(contents(zoo / "weights" / NAME)) == {
        "config.json",
        "model.safetensors",
        "mixer.safetensors",
        "training.json",
        "results/test-fog-severity1-limit12.json",
    }
    sha256 = header_of(finished_run)["sha256"]
    shutil.rmtree(finished_run)
    assert sha256 in cli("verify", "metamix_der_synthetic").out
    assert cli("list", "--pretrained").out.split() == [NAME, "pretrained"]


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
    assert not {"typer", "rich", "pyarrow", "timm", "huggingface_hub"} & set(found["modules"])
    assert found["seconds"] < 0.5
    expected = metamix_zoo.create_model(finished_run)(torch.full((1, 3, 32, 32), 0.5))
    torch.testing.assert_close(torch.tensor(found["logits"]), expected)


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
    before = contents(zoo)
    cli("eval", finished_run, *QUICK_EVAL)
    assert "--replace" in refused("add", finished_run)
    with full_disk(10_000):
        error = refused("add", finished_run, "--replace")
    assert "cannot write" in error and contents(zoo) == before
    cli("add", finished_run, "--replace")
    assert len(contents(zoo)) == len(before) + 1


@pytest.mark.parametrize(("place", "fits"), [({}, False), ({"repo": "a/b", "revision": "c"}, True)])
def test_at_most_four_are_bundled(zoo, finished_run, cli, place, fits):
    others = {f"other{number}.in1k": {"sha256": "", **place} for number in range(4)}
    edit_json(zoo / "index.json", lambda index: index.update(models=others))
    assert ("at most 4" not in cli("add", finished_run).err) == fits
    assert (zoo / "weights" / NAME).exists() == fits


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
