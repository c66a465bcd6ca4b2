import json
import runpy
import sys
from pathlib import Path

import pytest
from PIL import Image
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

import metamix_zoo
from metamix_zoo.data.datasets import load_dataset

ROOT = Path(__file__).parents[1]


def test_the_demo_prints_what_it_measured_and_writes_a_report(cli, tiny_options):
    status, printed, _ = cli("demo", *tiny_options)
    assert status == 0 and "synthetic" in printed
    files = list(Path("demo").glob("*/results/test-all.json"))
    assert len(files) == 2
    for file in files:
        figure = f"{json.loads(file.read_text())['robust']['class_il']:.2f}"
        assert figure in printed and figure in Path("demo/report/report.html").read_text()


def test_tensorboard_shows_a_resumed_runs_history_once(cli, tiny_options):
    command = ["train", "metamix_der_synthetic", *tiny_options, "--out=run", "--tensorboard"]
    assert cli(*command, "--max-steps=5").status == cli(*command).status == 0
    events = EventAccumulator("run/tensorboard").Reload()
    history = json.loads(Path("run/training.json").read_text())
    assert [e.value for e in events.Scalars("train/m")] == pytest.approx(history["log"]["m"])
    assert [e.step for e in events.Scalars("test/class_il")] == [4, 8, 12]


@pytest.mark.parametrize("name", metamix_zoo.list_models())
def test_a_zoo_model_gives_its_committed_score_on_real_images(name, real_data):
    model = metamix_zoo.create_model(name)
    committed = json.loads((model.folder / "results/test-all.json").read_text())
    results = metamix_zoo.evaluate(model, corruptions="none", data_dir=real_data, quiet=True)
    assert results["data"] == committed["data"]
    # bfloat16 decides a few dozen near-ties the other way.
    margin = 0.1 if committed["hardware"]["precision"] == "float32" else 0.3
    for scenario in ("class_il", "task_il"):
        assert results["clean"][scenario] == pytest.approx(committed["clean"][scenario], abs=margin)


def test_the_example_learns_real_classes_from_folders(real_data, tmp_path, monkeypatch, capsys):
    data = load_dataset("cifar10", real_data)
    for row in data.train.order[:1000].tolist():
        name = data.classes[data.train.labels[row]]
        if folder := {"ship": "first", "frog": "first", "truck": "second"}.get(name):
            path = tmp_path / folder / name / f"{row}.png"
            path.parent.mkdir(parents=True, exist_ok=True)
            Image.fromarray(data.train.images[row].permute(1, 2, 0).numpy()).save(path)
    monkeypatch.chdir(tmp_path)
    truck = str(min(Path("second/truck").iterdir()))
    short = ["train.min_task_steps=8", "train.batch_size=8"]
    monkeypatch.setattr(sys, "argv", ["", "first", "second", truck, *short])
    comparison = runpy.run_path(str(ROOT / "examples/add_classes.py"))["second"].comparison
    assert f"{truck} [('truck'," in capsys.readouterr().out
    assert all(comparison[group]["clean"]["after"] > 60 for group in ("old_classes", "new_classes"))
