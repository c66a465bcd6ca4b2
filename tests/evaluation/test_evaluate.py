import json
from collections import Counter
from pathlib import Path
from statistics import fmean

import numpy as np
import pytest
import torch
from torch import nn

from metamix_zoo import ZooError, corrupt, create_model, evaluate, train
from metamix_zoo.data.split import Dataset, Split, everything
from metamix_zoo.data.synthetic import synthetic_dataset
from metamix_zoo.evaluation.comparison import compare

TEST = synthetic_dataset().test
QUIET = {"quiet": True, "device": "cpu"}


class NearestBrightness(nn.Module):
    """Right on `flat_cifar` only if it is given (x - mean) / std."""

    def __init__(self, mean=0.0, std=1.0):
        super().__init__()
        self.levels = nn.Parameter((torch.arange(20, 220, 20) / 255 - mean) / std)
        self.dropout = nn.Dropout(0.9)

    def forward(self, x):
        return -self.dropout((x.view(len(x), -1).mean(1, keepdim=True) - self.levels).abs())


@pytest.fixture
def flat_cifar(monkeypatch):
    labels = torch.arange(10).repeat(10)
    images = (20 + 20 * labels).to(torch.uint8).view(-1, 1, 1, 1).repeat(1, 3, 32, 32)
    data = Dataset("cifar10", tuple("abcdefghij"), Split(images, labels), Split(images, labels))
    monkeypatch.setattr("metamix_zoo.evaluation.evaluate.load_dataset", lambda *_: data)
    return data


def test_the_identity_corruption_gives_the_clean_score_and_the_runs_last_row(finished_run):
    results = evaluate(finished_run, corruptions="identity", severities=2, **QUIET)
    assert results["by_corruption"]["identity"]["by_severity"]["2"] == results["clean"]
    matrix = json.loads((finished_run / "training.json").read_text())["accuracy_matrix"]
    assert results["clean"]["by_task"]["class_il"] == matrix["class_il"][-1]


@pytest.mark.parametrize("batch_size", [7, None])
def test_a_score_equals_a_plain_loop_whatever_the_batch_size(finished_run, batch_size):
    model, rows = create_model(finished_run), TEST.order[:120]
    logits = model(corrupt(TEST.images[rows], "snow", 4, seed=5) / 255)
    results = evaluate(
        model, corruptions="snow", severities=4, seed=5, limit=120, batch_size=batch_size, **QUIET
    )
    labels = TEST.labels[rows]
    within_task = logits.view(-1, 3, 2)[range(120), labels // 2].argmax(1) == labels % 2
    assert results["robust"]["class_il"] == pytest.approx((logits.argmax(1) == labels).sum() / 1.2)
    assert results["robust"]["task_il"] == pytest.approx(within_task.sum() / 1.2)


def test_eval_prints_and_writes_every_level_and_its_origin(cli, finished_run):
    status, printed, _ = cli("eval", finished_run, "--corruptions", "all,spatter", "--limit", 12)
    (path,) = finished_run.glob("results/*.json")
    results = json.loads(path.read_text())
    assert status == 0 and len(results["by_corruption"]) == 16
    cells = [
        accuracy
        for name, corruption in results["by_corruption"].items()
        for severity in corruption["by_severity"].values()
        for accuracy in severity["by_task"]["task_il"]
        if name != "spatter"
    ]
    assert len(cells) == 15 * 5 * 3
    assert results["robust"]["task_il"] == pytest.approx(fmean(cells))
    assert results["robust"]["mean_corruption_error"]["task_il"] == pytest.approx(
        100 - fmean(cells)
    )
    assert f"{fmean(cells):.2f}" in printed and "synthetic" in printed
    assert results["model"]["recipe"]["train"]["seed"] == 0 and results["hardware"]["device"]
    assert (results["corruptions"]["source"], results["corruptions"]["table"]) == (
        "generated",
        "32",
    )
    assert str(finished_run) not in path.read_text()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ("--corruptions fogg", "did you mean 'fog'"),
        ("--severities 6", "bad severity"),
        ("--limit 0", "--limit"),
        ("--split validation", "held no images out"),
        ("--json .", "is a folder"),
        ("--json run/config.json/x", "not a writable folder"),
        ("--released-dir .", "CIFAR only"),
    ],
)
def test_bad_options_get_one_line(refused, finished_run, options, message):
    assert message in refused("eval", finished_run, *options.split())


def test_a_run_with_a_validation_split_is_scored_on_it(tmp_path, tiny):
    run = train("none_der_synthetic", tmp_path, overrides=tiny | {"data.validation": 0.05}, **QUIET)
    results = evaluate(run.folder, corruptions="validation", severities=1, **QUIET)
    assert (results["data"]["split"], results["data"]["images"]) == ("validation", 96)
    assert results["clean"]["by_task"]["task_il"] == run.history["accuracy_matrix"]["task_il"][-1]
    assert evaluate(run.folder, corruptions="none", split="test", **QUIET)["data"]["images"] == 600
    with pytest.raises(ZooError, match="--keep-tasks"):
        evaluate(run.folder, backward_transfer=True, **QUIET)


def test_backward_transfer_under_corruptions_uses_the_kept_models(finished_run):
    options = {"corruptions": "gaussian_noise", "severities": 5, **QUIET}
    results = evaluate(finished_run, backward_transfer=True, **options)
    changes = [
        results["robust"]["by_task"]["class_il"][task]
        - evaluate(kept, **options)["robust"]["by_task"]["class_il"][task]
        for task, kept in enumerate([finished_run / "tasks/01", finished_run / "tasks/02"])
    ]
    assert results["robust"]["backward_transfer"]["class_il"] == pytest.approx(fmean(changes))


def test_a_changed_zoo_model_is_not_passed_off_as_the_stored_one(finished_run):
    model = create_model(finished_run)
    model.fc.bias.data[3] = 1e4
    results = evaluate(model, corruptions="none", **QUIET)
    assert results["clean"]["by_task"]["class_il"] == [0, 50, 0]
    assert "sha256" not in results["model"] and results["training"] is None


def test_anyones_model_is_scored_in_eval_mode_and_left_as_it_was(flat_cifar):
    model = NearestBrightness()
    results = evaluate(model, "cifar10", corruptions="none", **QUIET)
    assert results["clean"]["class_il"] == 100 and results["tasks"][1] == [2, 3]
    assert model.training and model.dropout.training
    results = evaluate(model, "cifar10", corruptions="none", tasks=[[9, 0, 4], ["b"]], **QUIET)
    assert results["clean"]["by_task"]["images"] == [30, 10]
    for tasks in (np.array([4, 6]), torch.arange(10).split([4, 6]), [range(4), range(4, 10)]):
        results = evaluate(model, "cifar10", corruptions="none", tasks=tasks, **QUIET)
        assert json.dumps(results["tasks"]) == "[[0, 1, 2, 3], [4, 5, 6, 7, 8, 9]]"


def test_other_input_scaling_stops_with_a_hint(flat_cifar):
    options = {"corruptions": "none", **QUIET}
    with pytest.raises(ZooError, match=r"100\.0% with mean=0\.5, std=0\.5"):
        evaluate(NearestBrightness(0.5, 0.5), "cifar10", **options)
    odd = NearestBrightness(-3, 0.001)
    with pytest.raises(ZooError, match=r"at chance.*input scaling"):
        evaluate(odd, "cifar10", **options)
    assert evaluate(odd, "cifar10", mean=-3, std=[0.001] * 3, **options)["clean"]["class_il"] == 100
    assert evaluate(odd, "cifar10", check_scaling=False, **options)["clean"]["class_il"] == 10


@pytest.mark.parametrize(
    ("model", "message"),
    [(lambda x: (x, x), "returned a tuple"), (lambda x: x[:, :, 0, 0], "needs 10 logits")],
)
def test_unusable_output_is_named(flat_cifar, model, message):
    with pytest.raises(ZooError, match=message):
        evaluate(model, "cifar10", **QUIET)


@pytest.fixture
def released(tmp_path):
    """In another row order than the test set's; severity s spoils s - 1 images of each class."""
    labels = np.tile(np.arange(10)[::-1].repeat(4), 5).astype(np.uint8)
    levels = (20 + 20 * labels).reshape(5, 10, 4)
    for severity in range(5):
        levels[severity, :, :severity] = np.roll(levels[severity, :, :severity], 1, 0)
    folder = tmp_path / "CIFAR-10-C"
    folder.mkdir()
    np.save(folder / "labels.npy", labels)
    np.save(folder / "fog.npy", np.broadcast_to(levels.reshape(-1, 1, 1, 1), (200, 32, 32, 3)))
    return folder


def test_released_arrays_are_sliced_by_severity_with_their_own_labels(flat_cifar, released):
    options = {"corruptions": "fog", "released_dir": released.parent, **QUIET}
    for limit, expected in ((None, [100, 75, 50, 25, 0]), (20, [100, 50, 0, 0, 0])):
        results = evaluate(NearestBrightness(), "cifar10", limit=limit, **options)
        by_severity = results["by_corruption"]["fog"]["by_severity"]
        assert [scores["class_il"] for scores in by_severity.values()] == expected
    assert results["corruptions"]["source"] == "released"


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda f: (f / "fog.npy").unlink(), "fog.npy is missing"),
        (lambda f: Path.write_bytes(f / "fog.npy", (f / "fog.npy").read_bytes()[:999]), "damaged"),
        (lambda f: np.save(f / "fog.npy", np.zeros((40, 32, 32, 3), np.uint8)), r"\(200, 32"),
        (lambda f: np.save(f / "labels.npy", np.arange(200) % 100), "not CIFAR-10-C"),
    ],
)
def test_wrong_released_arrays_are_refused(flat_cifar, released, damage, message):
    damage(released)
    with pytest.raises(ZooError, match=message):
        evaluate(NearestBrightness(), "cifar10", corruptions="fog", released_dir=released, **QUIET)


def test_class_figures_equal_a_count_by_hand(finished_run):
    model, rows = create_model(finished_run), TEST.order[:100]
    labels, chosen = TEST.labels[rows].tolist(), model(TEST.images[rows] / 255).argmax(1).tolist()
    found = evaluate(model, corruptions="none", limit=100, **QUIET)["classes"]
    cells = Counter(zip(labels, chosen, strict=True))
    recall = [100 * cells[label, label] / labels.count(label) for label in range(6)]
    assert found["accuracy"] == pytest.approx(recall) and found["names"] == model.class_names
    assert found["balanced_accuracy"] == pytest.approx(fmean(recall))
    assert {(a, b): n for a, b, n in found["confusions"]} == {
        (a, b): n for (a, b), n in cells.items() if a != b
    }
    counts = [n for _, _, n in found["confusions"]]
    assert counts == sorted(counts, reverse=True) and "mistakes" not in found


def test_an_extension_is_compared_by_the_same_class_il_as_eval(finished_run):
    before, after = create_model(finished_run / "tasks/02"), create_model(finished_run)
    uneven = everything(TEST).of_classes([0, 1, 2, 4])[:60]  # tasks of 30, 15 and 15 images
    found = compare(before, after, uneven, torch.device("cpu"))
    hits = before(uneven.images / 255).argmax(1) == uneven.labels
    by_task = [100 * hits[uneven.labels // 2 == task].float().mean() for task in (0, 1)]
    assert found["old_classes"]["clean"]["before"] == pytest.approx(fmean(by_task))
    assert found["new_classes"]["clean"]["before"] == 0


def test_a_paused_run_stays_unfinished_when_it_is_changed(cli, finished_run):
    early = finished_run / "tasks/01"
    assert "Unfinished: step 4 of 12" in cli("eval", early, "--corruptions=none").out
    described = evaluate(create_model(early).double(), corruptions="none", **QUIET)["model"]
    assert (described["steps"], described["total_steps"]) == (4, 12)


def test_a_zoo_model_with_a_new_head_is_scored_on_the_named_data(finished_run, flat_cifar):
    model = create_model(finished_run)
    model.fc = nn.Linear(model.fc.in_features, 10)
    images, labels = flat_cifar.test.images / 255, flat_cifar.test.labels
    results = evaluate(model, "cifar10", corruptions="none", **QUIET)
    expected = 100 * float((model(images).argmax(1) == labels).double().mean())
    assert results["clean"]["class_il"] == pytest.approx(expected)
    assert len(results["tasks"]) == 5 and results["model"]["training"] == "unknown"
    with pytest.raises(ZooError, match="normalises its input itself"):
        evaluate(model, "cifar10", mean=0.5, std=0.5, **QUIET)


def test_a_zoo_model_in_half_precision_is_scored(finished_run):
    model, options = create_model(finished_run), {"corruptions": "none", "limit": 120, **QUIET}
    whole = evaluate(model, **options)["clean"]["task_il"]
    assert evaluate(model.half(), **options)["clean"]["task_il"] == pytest.approx(whole, abs=3)
    assert model.fc.weight.dtype == torch.float16
