"""Tiny timm models, served as if from the Hub, through everything that a run can do."""

import json
import shutil
from pathlib import Path

import pytest
import timm
import torch
from timm.models._hub import save_for_hf
from torchvision.transforms.functional import to_pil_image

import metamix_zoo.timm_models  # noqa: F401
from metamix_zoo import ZooError, create_model, evaluate, extend, load_recipe, train
from metamix_zoo.data.synthetic import synthetic_dataset
from metamix_zoo.recipe.registry import names
from metamix_zoo.zoo import backbones

TINY = {"train.epochs": 1, "train.batch_size": 4, "data.train_per_class": 4}
TINY |= {"train.precision": "float32", "model.input_size": 40, "train.layer_decay": 0.5}
TINY |= {"model.keep_pretrained_statistics": True, "train.whiten": True}
FAMILIES = ["test_resnet", "test_vit", "test_convnext"]
OTHERS = ["test_efficientnet", "mobilenetv3_small_050"]
IMAGES = synthetic_dataset().test.images[:5]


@pytest.fixture(scope="module")
def snapshots(tmp_path_factory):
    root = tmp_path_factory.mktemp("hub")
    for name in [*FAMILIES, *OTHERS, "deit_tiny_distilled_patch16_224"]:
        save_for_hf(timm.create_model(name), root / name / "first", safe_serialization=True)
    for name in FAMILIES:
        save_for_hf(timm.create_model(name), root / name / "second", safe_serialization=True)
    return root


@pytest.fixture(autouse=True)
def branch(snapshots, monkeypatch):
    """Where `main` points."""
    heads = {"main": "first"}

    def download(source, file):
        path = snapshots / source.repo[5:] / heads.get(source.revision, source.revision) / file
        if not path.is_file():
            raise ZooError(f"{source}: there is no such repo")
        return path

    monkeypatch.setattr(backbones, "download", download)
    return heads


def run(pair, backbone, out, **options):
    overrides = TINY | {"model.pretrained": f"timm/{backbone}"}
    return train(f"{pair}_synthetic", out, overrides=overrides, device="cpu", quiet=True, **options)


@pytest.mark.parametrize("backbone", [*FAMILIES, *OTHERS])
def test_a_run_starts_from_timms_features_under_timms_normalisation(backbone, snapshots, tmp_path):
    run("none_der", backbone, tmp_path, max_steps=0)
    model = create_model(tmp_path)
    size = {"img_size": 48} if backbone == "test_vit" else {}  # whole patches of 16
    stock = timm.create_model(f"local-dir:{snapshots / backbone / 'first'}", True, **size).eval()
    mean, std = (torch.tensor(stock.pretrained_cfg[k])[:, None, None] for k in ("mean", "std"))
    x = torch.nn.functional.interpolate(IMAGES / 255, size.get("img_size", 40), mode="bilinear")
    expected = stock.forward_features((x - mean) / std)
    torch.testing.assert_close(model.forward_features(IMAGES / 255), expected, atol=0.02, rtol=0.02)
    assert isinstance(model, type(stock))


@pytest.mark.parametrize("backbone", FAMILIES)
def test_every_learner_and_augmentation_steps(backbone, tmp_path):
    learners, augmentations = names("learner"), names("augmentation")
    for number, augmentation in enumerate(augmentations):
        pair = f"{augmentation}_{learners[(number + FAMILIES.index(backbone)) % len(learners)]}"
        history = run(pair, backbone, tmp_path / pair, max_steps=2).history
        assert len(history["log"]["loss"]) == 2


@pytest.mark.parametrize("backbone", FAMILIES)
def test_resume_score_extend_export_and_publish(backbone, branch, cli):
    run("augmix_plus", backbone, "whole")
    run("augmix_plus", backbone, "run", max_steps=3)
    branch["main"] = "second"
    run("augmix_plus", backbone, "run")
    model = create_model("run")
    assert model.header["sha256"] == create_model("whole").header["sha256"]
    assert model.config["backbone"] == {"repo": f"timm/{backbone}", "revision": "first"}

    branch["main"] = "gone"  # nothing below needs the Hub
    scores = [
        evaluate(each, "synthetic", corruptions="none", quiet=True, check_scaling=False)["clean"]
        for each in (model, lambda images: model(images))
    ]
    assert scores[0]["class_il"] == pytest.approx(scores[1]["class_il"], abs=0.4)
    Path("more/new").mkdir(parents=True)
    for index, image in enumerate(IMAGES):
        to_pil_image(255 - image).save(f"more/new/{index}.png")
    settings = {"overrides": {"train.min_task_steps": 2}, "device": "cpu", "quiet": True}
    extend("run", "more", "longer", **settings)
    assert create_model("longer").class_names[-1] == "new"
    shutil.copytree("run", "shared", ignore=shutil.ignore_patterns("state*"))
    assert extend("shared", "more", "rebuilt", **settings).finished
    assert f"timm/{backbone}" in cli("publish", "run", "--repo=a/b", "--dry-run").out
    assert cli("verify", "run").status == cli("export", "run", "--out=m.onnx").status == 0
    through_timm = timm.create_model("local-dir:run", pretrained=True)
    torch.testing.assert_close(through_timm(IMAGES / 255), model(IMAGES / 255))


def test_layer_decay_spans_a_transformers_depth(tmp_path):
    run("none_der", "test_vit", tmp_path, max_steps=0)
    before = create_model(tmp_path).state_dict()
    run("none_der", "test_vit", tmp_path, max_steps=1)
    after = create_model(tmp_path).state_dict()
    # Adam's first step is as long as the rate.
    rate = load_recipe("none_der_synthetic").train.lr
    body = {"patch_embed.proj.bias": 1 / 16, "blocks.2.mlp.fc2.bias": 1 / 4}
    body |= {"blocks.5.mlp.fc2.bias": 1, "norm.bias": 1}
    expected = {key: 0.05 * factor for key, factor in body.items()} | {"head.bias": 1}
    found = {key: (after[key] - before[key]).abs().max().item() / rate for key in expected}
    assert found == pytest.approx(expected, rel=0.01)


@pytest.mark.parametrize(
    ("source", "message"),
    [
        ("resnet50", "such as timm/"),
        ("timm/nothing", "no such repo"),
        ("timm/deit_tiny_distilled_patch16_224", "one linear layer"),
    ],
)
def test_a_wrong_backbone_gets_one_line_and_makes_no_run(refused, source, message):
    assert message in refused("train", "none_der_synthetic", f"--set=model.pretrained={source}")
    assert not Path("runs").exists()


def test_a_backbone_that_is_refused_leaves_its_folder_free(tmp_path):
    with pytest.raises(ZooError, match="at 32 px"):
        settings = {"model.pretrained": "timm/test_convnext", "model.input_size": 0}
        with pytest.MonkeyPatch.context() as patch:
            patch.setattr(timm, "create_model", lambda *_, **__: 1 / 0)
            train("none_der_synthetic", tmp_path, overrides=settings)
    assert run("none_der", "test_convnext", tmp_path, max_steps=1).history["steps"] == 1


def test_a_checkpoint_cannot_name_anything_but_a_timm_architecture(finished_run):
    config = json.loads((finished_run / "config.json").read_text())
    for name in ("hf-hub:someone/code", "os.system"):
        config["model_args"]["backbone"] = name
        (finished_run / "config.json").write_text(json.dumps(config))
        with pytest.raises(ZooError, match="no architecture"):
            create_model(finished_run, pretrained=False)
