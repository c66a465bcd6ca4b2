import json
import sys
from pathlib import Path

import pytest
import timm
import torch
from PIL import Image
from torch import nn
from torch.nn import functional as F

from metamix_zoo import ZooError, create_model, evaluate
from metamix_zoo.data.synthetic import synthetic_dataset
from metamix_zoo.evaluation.results import is_own_test_score
from metamix_zoo.evaluation.scoring import AccuracyMeter, class_scores
from metamix_zoo.evaluation.terminal import class_tables

DATA = synthetic_dataset()
QUIET = {"quiet": True, "corruptions": "none"}
UNCHECKED = ("--dataset=synthetic", "--corruptions=none", "--no-check-scaling", "--json=-")
CIFAR = (0.5071, 0.4867, 0.4408), (0.2675, 0.2565, 0.2761)


def percent_right(logits, labels):
    return pytest.approx(100 * float((logits.argmax(1) == labels).double().mean()))


def expecting(model, mean, std):
    """`model`, which takes [0, 1], as if it had been trained on (x - mean) / std."""
    mean, std = (torch.tensor(value).float().reshape(-1, 1, 1) for value in (mean, std))
    return lambda x: model(x * std + mean)


@pytest.fixture
def barely_hurt():
    """Reads the label from a table, with noise that a wrong scaling makes a little larger."""
    images = DATA.test.images.flatten(1).float()
    signatures = F.normalize(images - images.mean(1, keepdim=True))[:, ::16]
    noise = torch.randn(len(images), 6, generator=torch.Generator().manual_seed(0))

    def model(x):
        x = x.flatten(1)
        rows = torch.cdist(F.normalize(x - x.mean(1, keepdim=True))[:, ::16], signatures).argmin(1)
        off = (x - images[rows] / 255).abs().mean(1, keepdim=True).clamp(max=0.1)
        return F.one_hot(DATA.test.labels[rows], 6) * (2 - 2 * off) + noise[rows]

    return model


@pytest.mark.parametrize("scaling", [(0.5, 0.5), (0.5, 1), (0, 1 / 255)])
def test_a_forgotten_scaling_is_caught_even_if_accuracy_hardly_falls(barely_hurt, scaling):
    true = evaluate(barely_hurt, "synthetic", **QUIET)["clean"]["class_il"]
    model, (mean, std) = expecting(barely_hurt, *scaling), scaling
    assert evaluate(model, "synthetic", mean=mean, std=std, **QUIET)["clean"]["class_il"] == true
    wrong = evaluate(model, "synthetic", check_scaling=False, **QUIET)["clean"]["class_il"]
    assert 0 < true - wrong < 10
    with pytest.raises(ZooError, match="expects other input scaling"):
        evaluate(model, "synthetic", **QUIET)


def test_a_model_to_which_scaling_is_all_the_same_is_scored():
    images = F.normalize(DATA.test.images.flatten(1).float().diff())

    def nearest(x):
        return F.one_hot(DATA.test.labels[(x.flatten(1).diff() @ images.T).argmax(1)], 6).float()

    assert evaluate(nearest, "synthetic", **QUIET)["clean"]["class_il"] == 100


def test_a_model_that_rejects_other_scalings_is_scored(barely_hurt):
    def strict(x):
        assert x.min() >= 0 and x.max() <= 1
        return barely_hurt(x)

    assert evaluate(strict, "synthetic", **QUIET)["clean"]["class_il"] > 50


def test_a_real_network_needs_its_scaling_only_if_it_has_one(real_data):
    network = create_model("metamix_der_cifar10")
    options = {"data_dir": real_data, "limit": 100, **QUIET}
    with pytest.raises(ZooError, match=r"mean=\(0\.485"):
        evaluate(expecting(network, *CIFAR), "cifar10", **options)
    plain = evaluate(nn.Sequential(network), "cifar10", **options)
    assert plain["clean"]["class_il"] == evaluate(network, **options)["clean"]["class_il"]


class Recorder(nn.Module):
    def __init__(self):
        super().__init__()
        self.weight, self.calls = nn.Parameter(torch.zeros(1)), []

    def forward(self, x):
        self.calls.append((x.device.type, x.dtype, len(x)))
        return torch.zeros(len(x), 6)


def test_a_device_without_float64_gets_only_the_models_input_and_in_chunks():
    model = Recorder().to("meta")  # where nothing can be computed
    evaluate(model, "synthetic", corruptions="fog", severities=1, check_scaling=False, quiet=True)
    assert {call[:2] for call in model.calls} == {("meta", torch.float32)}
    assert max(call[2] for call in model.calls) == 128


@pytest.fixture
def timm_folder(tmp_path):
    """With its classes in reverse order, and preprocessing of its own."""
    torch.manual_seed(0)
    overlay = {"input_size": (3, 40, 40), "crop_pct": 0.8, "mean": CIFAR[0], "std": CIFAR[1]}
    model = timm.create_model("test_resnet", num_classes=6, pretrained_cfg_overlay=overlay).eval()
    with torch.no_grad():
        model.fc.bias -= model((DATA.test.images[::9] / 255 - 0.5) / 0.27).mean(0)
    config = {"label_names": DATA.classes[::-1]}
    timm.models._hub.save_for_hf(model, tmp_path / "theirs", config, safe_serialization=True)
    return model


def test_a_timm_model_is_scored_with_its_own_preprocessing_and_labels(
    cli, timm_folder, monkeypatch
):
    transform = timm.data.create_transform(**timm.data.resolve_model_data_config(timm_folder))
    rows = DATA.test.order[:120]
    pictures = (Image.fromarray(x.permute(1, 2, 0).numpy()) for x in DATA.test.images[rows])
    chosen = 5 - timm_folder(torch.stack([*map(transform, pictures)])).argmax(1)
    expected = torch.zeros(6, 6).index_put_((DATA.test.labels[rows], chosen), torch.ones(1), True)

    def fetch(repo_id, filename, **_):
        assert repo_id == "them/theirs"
        return str(Path("theirs", filename))

    monkeypatch.setattr("huggingface_hub.hf_hub_download", fetch)
    monkeypatch.setattr("timm.models._hub.hf_hub_download", fetch)
    for source, name in (("theirs", "theirs"), ("hf-hub:them/theirs", "hf-hub:them/theirs")):
        results = json.loads(cli("eval", source, "--limit=120", *UNCHECKED).out)
        assert (results["model"]["name"], results["model"]["training"]) == (name, "unknown")
        assert not is_own_test_score(results) and len(chosen.unique()) > 1
        found = torch.zeros(6, 6)
        for true, predicted, count in results["classes"]["confusions"]:
            found[true, predicted] = count
        assert (found - expected.fill_diagonal_(0)).abs().sum() <= 4  # Pillow rounds otherwise


def test_a_model_of_other_classes_is_refused(refused, tmp_path):
    model = timm.create_model("test_resnet")
    timm.models._hub.save_for_hf(model, tmp_path / "imagenet", safe_serialization=True)
    assert "1,000 classes and the data set has 6" in refused("eval", "imagenet", *UNCHECKED)


MODULE = """
import torch
print("noise on standard output")
def build(seed=0):
    torch.manual_seed(seed)
    return torch.nn.Sequential(torch.nn.Flatten(), torch.nn.Linear(3 * 32 * 32, 6))
def other():
    return build(1)
def broken():
    raise RuntimeError("no weights\\nhere")
def narrow():
    return torch.nn.Linear(5, 6)
number = 3
"""


@pytest.fixture
def module(tmp_path, monkeypatch):
    (tmp_path / "their_models.py").write_text(MODULE)
    monkeypatch.setattr(sys, "path", [*sys.path])
    yield
    sys.modules.pop("their_models", None)


def test_a_function_gives_the_model_and_each_model_has_its_own_file(cli, module):
    scaling = ("--mean=0.4,0.5,0.6", "--std=1/4")
    results = json.loads(cli("eval", "their_models:build", *scaling, *UNCHECKED).out)
    inputs = (DATA.test.images / 255 - torch.tensor([0.4, 0.5, 0.6]).view(3, 1, 1)) * 4
    logits = sys.modules["their_models"].build()(inputs)
    assert results["clean"]["class_il"] == percent_right(logits, DATA.test.labels)
    for arguments in (["build"], ["build"], ["other"], ["build", *scaling], ["build", "--tasks=2"]):
        name, *more = arguments
        assert cli("eval", f"their_models.py:{name}", *more, *UNCHECKED[:-1]).status == 0
    assert len(list(Path().glob("their_models-*.json"))) == 4


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("their_models:missing", "has no attribute"),
        ("no_such_module:build", "No module named"),
        ("their_models:broken", "RuntimeError: no weights"),
        ("their_models:narrow", "failed on images of shape"),
        ("their_models:number", "is not a model"),
        ("their_models:build --mean=red", "--mean takes"),
        ("their_models:build --std=1,2", "one number or three"),
        ("their_models:build --mean=nan", "--mean takes"),
        ("hf-hub:nothing", "ORG/NAME"),
        ("nothing.onnx", "no file"),
    ],
)
def test_a_bad_model_gets_one_line(cli, module, arguments, message):
    status, printed, errors = cli("eval", *arguments.split(), *UNCHECKED)
    (line,) = (line for line in errors.splitlines() if "noise" not in line)
    assert status == 1 and not printed and message in line


def test_an_onnx_file_of_fixed_shape_is_scored(cli, refused):
    onnx = pytest.importorskip("onnx")
    pytest.importorskip("onnxruntime")
    weight = torch.randn(3 * 8 * 8, 6, generator=torch.Generator().manual_seed(0))
    model = onnx.parser.parse_model("""
        <ir_version: 8, opset_import: ["": 18]>
        linear (float[7, 3, 8, 8] x) => (float[7, 6] y) { f = Flatten(x)  y = MatMul(f, w) }
    """)
    model.graph.initializer.append(onnx.numpy_helper.from_array(weight.numpy(), "w"))
    onnx.save(model, "theirs.onnx")
    results = json.loads(cli("eval", "theirs.onnx", "--mean=0.5", *UNCHECKED).out)
    small = F.interpolate(DATA.test.images / 255 - 0.5, 8, mode="bilinear", antialias=True)
    logits = small.flatten(1) @ weight
    assert results["clean"]["class_il"] == percent_right(logits, DATA.test.labels)
    assert "--dataset" in refused("eval", "theirs.onnx")
    Path("theirs.onnx").write_text("<html>")
    assert "cannot load" in refused("eval", "theirs.onnx", *UNCHECKED)


def test_a_thousand_classes_give_short_tables():
    labels, answers = torch.arange(1000).repeat(3), AccuracyMeter([list(range(1000))])
    answers.add(F.one_hot(labels - labels % 2, 1000).float(), labels)
    scores = class_scores(answers, [f"[/class{n}]" for n in range(1000)], None)
    assert scores["balanced_accuracy"] == 50 and len(scores["confusions"]) == 500
    assert [table.row_count for table in class_tables(scores)] == [10, 5]
