import json
import random
import re
import signal
import subprocess
import sys
import time
from pathlib import Path

import pytest
import torch
from filelock import FileLock

import metamix_zoo
from metamix_zoo import ZooError, create_model
from metamix_zoo.data import datasets
from metamix_zoo.data.split import Dataset, Split
from metamix_zoo.data.synthetic import synthetic_dataset
from metamix_zoo.recipe.parts import parts
from metamix_zoo.training.step import TrainingStep
from metamix_zoo.zoo.tensor_file import read_tensors

ROOT = Path(__file__).parents[2]


@pytest.fixture
def train(tiny):
    def call(recipe, out, settings=None, **options):
        overrides = tiny | (settings or {})
        name = f"{recipe}_synthetic"
        return metamix_zoo.train(
            name, out, overrides=overrides, quiet=True, device="cpu", **options
        )

    return call


def assert_same_run(folder, expected):
    (ours, header), (theirs, other) = (
        read_tensors(f / "state.safetensors") for f in (folder, expected)
    )
    torch.testing.assert_close(ours, theirs, rtol=0, atol=0)
    for key in ("steps", "log", "accuracy_matrix"):
        assert header["history"][key] == other["history"][key]
    assert (folder / "model.safetensors").read_bytes() == (
        expected / "model.safetensors"
    ).read_bytes()


def contents(folder):
    return {p: p.read_bytes() for p in folder.rglob("*") if p.is_file() and p.name != ".lock"}


@pytest.mark.parametrize("learner", parts("learner"))
def test_a_run_paused_mid_task_resumes_bit_for_bit(train, tmp_path, learner):
    settings = {"train.lr_drops": [1], "train.whiten": learner != "clser"}
    train(f"metamix_{learner}", tmp_path / "whole", settings)
    for steps in (0, 3, 4, 9):
        paused = train(f"metamix_{learner}", tmp_path / "parts", settings, max_steps=steps)
        assert not paused.finished and paused.history["steps"] == steps
    assert train(f"metamix_{learner}", tmp_path / "parts", settings).finished
    assert_same_run(tmp_path / "parts", tmp_path / "whole")


def test_a_run_that_dies_at_any_write_resumes(train, tmp_path, monkeypatch):
    settings = {"train.epochs": 1, "data.tasks": 2, "data.train_per_class": 2}
    train("metamix_der", tmp_path / "whole", settings, keep_tasks=True)
    replace = Path.replace
    # Each attempt gets one write further than the last, then dies with a write half done.
    for allowed in range(30):
        writes = iter(range(allowed))

        def dying(self, target, writes=writes):
            if next(writes, None) is None:
                raise SystemExit
            return replace(self, target)

        folder = tmp_path / str(allowed)
        with monkeypatch.context() as patch:
            patch.setattr(Path, "replace", dying)
            try:
                train("metamix_der", folder, settings, keep_tasks=True)
                break
            except SystemExit:
                pass
        if (folder / "model.safetensors").exists():
            create_model(folder)
        train("metamix_der", folder, settings, keep_tasks=True)
        assert_same_run(folder, tmp_path / "whole")
        assert len(list(folder.glob("tasks/*/model.safetensors"))) == 2
    assert 10 < allowed < 29


@pytest.mark.slow
def test_signals_save_and_a_kill_loses_nothing_saved(tiny_options, tmp_path):
    def start(folder):
        command = [sys.executable, "-m", "metamix_zoo", "train", "metamix_der_synthetic"]
        command += [*tiny_options, "--set=train.epochs=16", "--device=cpu", f"--out={folder}"]
        return subprocess.Popen(command, cwd=ROOT, stderr=subprocess.PIPE, text=True)

    with start(tmp_path / "whole") as process:
        process.communicate()
    delays = random.Random(0)
    for number, status in ((signal.SIGINT, 130), (signal.SIGTERM, -15), (signal.SIGKILL, -9)):
        with start(tmp_path / "parts") as process:
            assert "steps on cpu" in process.stderr.readline()
            time.sleep(delays.uniform(0.1, 0.4))
            process.send_signal(number)
            messages = process.communicate()[1]
        assert process.returncode == status and "Traceback" not in messages
        assert ("Paused at step" in messages) == (number != signal.SIGKILL)
    with start(tmp_path / "parts") as process:
        assert "resuming at step" in process.communicate()[1]
    assert_same_run(tmp_path / "parts", tmp_path / "whole")


def test_the_order_of_the_rows_in_the_files_does_not_matter(train, tmp_path, monkeypatch):
    train("none_der", tmp_path / "a")
    data = synthetic_dataset()
    flipped = (Split(s.images.flip(0), s.labels.flip(0)) for s in (data.train, data.test))
    monkeypatch.setattr(
        datasets, "synthetic_dataset", lambda: Dataset(data.name, data.classes, *flipped)
    )
    train("none_der", tmp_path / "b")
    assert_same_run(tmp_path / "a", tmp_path / "b")


def test_the_seed_matters_and_the_callers_random_state_is_left_alone(train, tmp_path):
    state = torch.get_rng_state()
    logs = [
        train("none_der", tmp_path / str(s), {"train.seed": s}, max_steps=2).history["log"]
        for s in (0, 1)
    ]
    assert logs[0]["loss"] != logs[1]["loss"]
    assert torch.equal(torch.get_rng_state(), state)


def test_a_paused_model_predicts_only_classes_that_it_has_met(train, tmp_path):
    train(
        "none_der", tmp_path, {"data.tasks": [["ring", "disc"], ["bars"], ["cross"]]}, max_steps=5
    )
    model = create_model(tmp_path)
    assert model.tasks == [[2, 0], [4]]
    assert model(torch.rand(1, 3, 32, 32)).isfinite()[0].nonzero().flatten().tolist() == [0, 2, 4]


def test_the_time_limit_pauses(train, tmp_path):
    result = train("none_der", tmp_path, {"train.epochs": 10_000}, time_limit=0.5)
    assert not result.finished
    assert create_model(tmp_path).header["steps"] == result.history["steps"]


def test_other_settings_other_data_and_other_folders_are_refused(
    train, finished_run, tmp_path, monkeypatch
):
    before = contents(finished_run)
    with pytest.raises(ZooError, match=r"train.lr is 0.003 there, 0.01 here"):
        train("metamix_der", finished_run, {"train.lr": 0.01})
    with pytest.raises(ZooError, match="other settings"):
        train("none_der", finished_run)
    with pytest.raises(ZooError, match="not empty"):
        train("none_der", tmp_path)
    with FileLock(finished_run / ".lock"), pytest.raises(ZooError, match="another process"):
        train("metamix_der", finished_run)
    assert train("metamix_der", finished_run).finished
    data = synthetic_dataset()
    data.train.images[0, 0, 0, 0] += 1
    monkeypatch.setattr(datasets, "synthetic_dataset", lambda: data)
    with pytest.raises(ZooError, match="other data"):
        train("metamix_der", finished_run)
    assert contents(finished_run) == before
    (finished_run / "state.safetensors").unlink()
    with pytest.raises(ZooError, match="cannot be resumed"):
        train("metamix_der", finished_run)


def test_a_loss_that_is_not_finite_stops_and_keeps_the_last_good_state(
    train, tmp_path, monkeypatch
):
    forward = TrainingStep.forward

    def poisoned(self, images, labels):
        if self.count == 6:
            self.learner.network.fc.bias.data[0] = torch.nan
        forward(self, images, labels)

    monkeypatch.setattr(TrainingStep, "forward", poisoned)
    with pytest.raises(ZooError, match=r"finite by step 7.* of step 4"):
        train("none_der", tmp_path / "run")
    train("none_der", tmp_path / "good", max_steps=4)
    assert_same_run(tmp_path / "run", tmp_path / "good")


def test_m_and_w_are_logged_and_the_model_holds_no_images(finished_run):
    log = json.loads((finished_run / "training.json").read_text())["log"]
    assert log["step"] == list(range(1, 13))
    assert all(0 < m < 1 for m in log["m"]) and len(set(log["w1"])) > 6
    assert [sum(w) for w in zip(log["w1"], log["w2"], log["w3"], strict=True)] == pytest.approx(
        [1] * 12, abs=1e-4
    )
    for name in ("model", "mixer"):
        tensors, _ = read_tensors(finished_run / f"{name}.safetensors")
        assert all(tensor.dtype != torch.uint8 for tensor in tensors.values())


def test_clser_publishes_its_stable_network(train, tmp_path):
    train("none_clser", tmp_path, {"learner.stable_rate": 0.5})
    state, _ = read_tensors(tmp_path / "state.safetensors")
    published = create_model(tmp_path).fc.weight
    assert torch.equal(published, state["learner.stable.fc.weight"])
    assert not torch.equal(published, state["learner.network.fc.weight"])


def test_replay_beats_fine_tuning(tmp_path):
    def class_il(learner):
        run = metamix_zoo.train(f"none_{learner}_synthetic", tmp_path / learner, quiet=True)
        return run.history["metrics"]["class_il"]

    replay, fine_tuning, joint = map(class_il, ("der", "finetune", "joint"))
    assert joint["average_accuracy"] > 70 and joint["forgetting"] is None
    assert fine_tuning["average_accuracy"] < 45 and fine_tuning["forgetting"] > 30
    assert replay["average_accuracy"] > 70


def test_a_paper_recipe_on_a_cpu_states_its_time_and_the_alternative(cli, real_data):
    options = ["--max-steps=1", "--set=model.width=2", "--device=cpu", "--data-dir", real_data]
    status, _, messages = cli("train", "none_der_cifar100", *options)
    assert status == 0 and "78,500 steps" in messages
    assert "will take about" in messages and "none_der_cifar100.in1k" in messages
    assert create_model("runs/none_der_cifar100.paper-seed0").class_names[26] == "crab"


def test_training_never_imports_the_corruptions():
    code = "import sys, metamix_zoo.training.trainer; print(*sys.modules)"
    modules = subprocess.check_output([sys.executable, "-c", code], cwd=ROOT, text=True)
    assert "metamix_zoo.training.step" in modules
    assert set(re.findall(r"corruptions\.\w+", modules)) <= {"corruptions.names"}
