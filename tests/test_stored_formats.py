"""Each folder under formats/ is a paused run as a release wrote it. Add one; never edit one."""

import shlex
import shutil
from pathlib import Path

import pytest
import torch
from torchvision.transforms.functional import to_pil_image

from metamix_zoo import create_model, extend, train
from metamix_zoo.data.split import Split
from metamix_zoo.data.synthetic import synthetic_dataset


@pytest.fixture(params=sorted(Path(__file__).parent.glob("formats/*")), ids=lambda p: p.name)
def model(request, cli, monkeypatch):
    """Of a stored run, copied to ./run."""
    model = create_model(shutil.copytree(request.param, "run"))
    # Another processor may round a pixel of the generated data differently.
    data = model.config["data"]
    known = {data["train_images"]: data["train_fingerprint"], 600: data["test_fingerprint"]}
    monkeypatch.setattr(Split, "fingerprint", property(lambda split: known.get(len(split), "new")))
    return model


def test_a_stored_run_verifies_reports_and_resumes(model, cli):
    assert cli("verify", "run").status == cli("report", "run").status == 0
    assert cli("publish", "run", "--repo=a/b", "--dry-run").status == 0
    w, m, _ = model.mixer(torch.ones(2 + 2 * model.num_features))
    assert w.shape == (3,) and w.sum().item() == pytest.approx(1) and 0 < m < 1
    config = Path("run/config.json").read_bytes()
    result = train(model.recipe, "run", device="cpu", quiet=True)
    assert result.finished and result.history["log"]["step"] == list(range(1, 13))
    assert Path("run/config.json").read_bytes() == config
    assert cli("verify", "run").status == 0


def test_a_stored_run_extends(model, tmp_path):
    train(model.recipe, "run", device="cpu", quiet=True)
    for index, image in enumerate(synthetic_dataset().test.images[:5]):
        (tmp_path / "more/new").mkdir(parents=True, exist_ok=True)
        to_pil_image(255 - image).save(tmp_path / f"more/new/{index}.png")
    arguments, quiet = ("run", "more", "longer"), {"device": "cpu", "quiet": True}
    settings = {"train.min_task_steps": 2}
    extend(*arguments, overrides=settings, max_steps=1, **quiet)
    # The same recipe in other words resumes.
    assert extend(*arguments, overrides=settings | {"train.seed": 0}, **quiet).finished
    longer = create_model("longer")
    assert longer.class_names == [*model.class_names, "new"]
    assert (longer.recipe.learner, type(longer.mixer)) == (model.recipe.learner, type(model.mixer))


def test_the_refusal_of_todays_defaults_gives_the_options_that_resume(model, cli, refused):
    command = "train", model.config["name"], "--out=run", "--device=cpu"
    options = shlex.split(refused(*command).partition(" by adding ")[2])
    assert cli(*command, *options).status == 0
    assert create_model("run").header["steps"] == 12
