import importlib
import shutil

import pytest
import timm
import torch
from PIL import Image
from zoo_fixtures import NAME, edit_json, empty_zoo  # noqa: F401

import metamix_zoo
from metamix_zoo import ZooError, timm_models

pytestmark = pytest.mark.filterwarnings("ignore:Overwriting")
IMAGES = torch.rand(2, 3, 32, 32, generator=torch.Generator().manual_seed(0))


@pytest.fixture
def create(finished_run):
    return lambda **options: timm.create_model(f"local-dir:{finished_run}", True, **options)


def test_names_and_tags(zoo, finished_run, cli):
    cli("add", finished_run)
    for tag in ("in1k", "paper"):
        name = f"metamix_der_synthetic.{tag}"
        shutil.copytree(zoo / "weights" / NAME, zoo / "weights" / name)
        edit_json(zoo / "index.json", lambda i, n=name: i["models"].update({n: i["models"][NAME]}))
    importlib.reload(timm_models)

    assert NAME in timm.list_pretrained("metamix*")
    listed = timm.get_pretrained_cfg("metamix_der_synthetic")
    assert (listed.tag, listed.input_size) == ("paper", (3, 32, 32))
    assert timm.create_model("metamix_der_synthetic", True).folder.suffix == ".paper"
    model = timm.create_model(NAME, pretrained=True)
    assert model.folder.suffix == ".demo" and not model.training
    assert not torch.equal(timm.create_model(NAME).fc.weight, model.fc.weight)
    with pytest.raises(ZooError, match="unknown model"):
        timm.create_model("metamix_der_synthetic.other", pretrained=True)


def test_is_the_zoo_model_behind_timms_transform(create, finished_run):
    model, own = create(), metamix_zoo.create_model(finished_run)
    pixels = (IMAGES[0] * 255).byte()
    transform = timm.data.create_transform(**timm.data.resolve_model_data_config(model))
    image = transform(Image.fromarray(pixels.permute(1, 2, 0).numpy()))[None]
    torch.testing.assert_close(model(image), own(pixels[None] / 255))
    torch.testing.assert_close(model.forward_head(model.forward_features(image)), model(image))
    assert model.class_names == own.class_names and model.mixer is not None
    assert model.task_logits(image, 1).isfinite()[0].nonzero().flatten().tolist() == own.tasks[1]


def test_heads(create):
    model, headless, fresh = create(), create(num_classes=0), create(num_classes=11)
    torch.testing.assert_close(model.get_classifier()(headless(IMAGES)), model(IMAGES))
    torch.testing.assert_close(fresh(IMAGES), fresh.fc(headless(IMAGES)))
    assert fresh(IMAGES).shape == (2, 11) and fresh.class_names == fresh.tasks == []
    torch.testing.assert_close(create(num_classes=6, in_chans=3)(IMAGES), model(IMAGES))
    fresh.train()(IMAGES).sum().backward()
    assert fresh.conv1.weight.grad.any()


def test_features_only(create):
    network = create(features_only=True)
    maps = network(IMAGES)
    assert [m.shape[1] for m in maps] == network.feature_info.channels()
    assert [32 // m.shape[2] for m in maps] == network.feature_info.reduction()
    torch.testing.assert_close(maps[-1], create().forward_features(IMAGES))
    torch.testing.assert_close(create(features_only=True, out_indices=[1])(IMAGES), maps[1:2])


@pytest.mark.parametrize(
    "options",
    [
        {"in_chans": 1},
        {"width": 4},
        {"out_indices": [0]},
        {"features_only": True, "out_indices": [4]},
        {"num_classes": -1},
        {"pretrained_cfg_overlay": {"file": "other"}},
    ],
    ids=str,
)
def test_unsupported_options_are_refused(create, options):
    with pytest.raises(ZooError, match=list(options)[-1]):
        create(**options)


def test_checksums_hold_through_timm(create, finished_run):
    edit_json(finished_run / "config.json", lambda config: config["label_names"].reverse())
    with pytest.raises(ZooError, match="altered"):
        create()
