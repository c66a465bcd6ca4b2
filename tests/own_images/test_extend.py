import json
import shutil

import pytest
import torch
from own_folders import DATA, small, snapshot, write_classes

from metamix_zoo import ZooError, create_model, evaluate, extend, train
from metamix_zoo.data.kept import read_trained
from metamix_zoo.recipe.parts import parts
from metamix_zoo.zoo.tensor_file import read_tensors

QUIET = {"quiet": True, "device": "cpu"}


@pytest.fixture
def first_run(tmp_path, tiny):
    def call(recipe="metamix_der", count=10, **settings):
        photos = write_classes(tmp_path / "first", ["disc", "ring"], count)
        overrides = small(tiny, **settings)
        train(
            f"{recipe}_folder.demo", tmp_path / "run", overrides=overrides, data_dir=photos, **QUIET
        )
        return tmp_path / "run"

    return call


def state(run):
    return read_tensors(run / "state.safetensors")[0]


@pytest.mark.parametrize("learner", parts("learner"))
def test_an_extension_starts_from_the_whole_state_and_resumes_exactly(first_run, tmp_path, learner):
    run = first_run(f"metamix_{learner}")
    before = snapshot(run)
    shutil.rmtree(tmp_path / "first")
    more = write_classes(tmp_path / "more", ["bars", "cross"])
    extend(run, more, tmp_path / "parts", max_steps=0, **QUIET)
    grown = state(tmp_path / "parts")
    for name, tensor in state(run).items():
        if not name.endswith(("seen", "current")):
            assert torch.equal(grown[name][tuple(map(slice, tensor.shape))], tensor), name
    assert extend(run, more, tmp_path / "parts", max_steps=1, **QUIET).comparison is None
    results = [extend(run, more, tmp_path / out, **QUIET) for out in ("parts", "whole")]
    torch.testing.assert_close(*(state(result.folder) for result in results), rtol=0, atol=0)
    assert snapshot(run) == before
    model = create_model(tmp_path / "whole")
    assert (model.class_names, model.tasks) == (["disc", "ring", "bars", "cross"], [[0, 1], [2, 3]])
    assert [len(row) for row in results[0].history["accuracy_matrix"]["class_il"]] == [1, 2]


def test_a_known_class_gets_more_examples_and_no_second_id(first_run, tmp_path):
    run = first_run("none_der")
    more = write_classes(tmp_path / "more", ["ring", "bars"], 20)
    second = extend(run, more, tmp_path / "second", **QUIET)
    model = create_model(second.folder)
    assert (model.class_names, model.tasks) == (["disc", "ring", "bars"], [[0, 1], [2]])
    only_known = write_classes(tmp_path / "again", ["disc"], start=30)
    third = extend(second.folder, only_known, tmp_path / "third", **QUIET)
    assert (
        create_model(third.folder).tasks == model.tasks and third.comparison["new_classes"] is None
    )
    assert len(third.history["accuracy_matrix"]["class_il"]) == 2
    # Half of the rings were in the first folder too; none may have changed sides.
    kept = json.loads((third.folder / "test_images/index.json").read_text())
    trained = read_trained(create_model(third.folder).config, None)
    assert len(kept["labels"]) + len(trained.identities) + len(trained.old_digests) == 20 + 20 + 20


def test_new_classes_are_learned_and_old_ones_kept(first_run, tmp_path, cli):
    run = first_run("none_plus", 60, model__width=8, train__batch_size=16, train__epochs=20)
    status, printed, _ = cli(
        "extend", run, write_classes(tmp_path / "more", ["bars"], 60), "--out", "second"
    )
    comparison = json.loads((tmp_path / "second/extension.json").read_text())
    old, new = comparison["old_classes"], comparison["new_classes"]
    assert status == 0 and f"{old['corrupted']['after']:.2f}" in printed
    assert new["clean"]["before"] == 0 and new["clean"]["after"] > 75 and old["clean"]["after"] > 75
    by_task = evaluate("second", corruptions="none", **QUIET)["clean"]["by_task"]["class_il"]
    assert by_task == pytest.approx([old["clean"]["after"], new["clean"]["after"]])


@pytest.mark.parametrize("learner", parts("learner"))
def test_a_model_without_its_buffer_gets_one_from_its_data_set(tmp_path, tiny, learner):
    run = train(f"none_{learner}_synthetic", tmp_path / "run", overrides=tiny, **QUIET).folder
    (run / "state.safetensors").unlink()
    more = write_classes(tmp_path / "more", {"new": "bars"})
    extend(run, more, tmp_path / "second", max_steps=0, **QUIET)
    rebuilt, model = state(tmp_path / "second"), create_model(run)
    images, labels = rebuilt["learner.buffer.images"], rebuilt["learner.buffer.labels"]
    trained = DATA.train.order[:48]
    for image, label in zip(images, labels, strict=True):
        assert (
            DATA.train.labels[trained][(DATA.train.images[trained] == image).flatten(1).all(1)]
            == label
        )
    assert len(images.unique(dim=0)) == 20 and rebuilt["learner.buffer.offered"] == 96
    assert torch.equal(rebuilt["learner.network.conv1.weight"], model.conv1.weight)
    if learner == "der":
        torch.testing.assert_close(rebuilt["learner.buffer.logits"][:, :6], model(images / 255))


def test_a_folder_model_without_its_buffer_is_refused_unless_its_images_are_given(
    first_run, tmp_path
):
    run, more = first_run(), write_classes(tmp_path / "more", ["bars"])
    (run / "state.safetensors").unlink()
    with pytest.raises(ZooError, match="would forget"):
        extend(run, more, tmp_path / "second", **QUIET)
    with pytest.raises(ZooError, match="other images"):
        extend(run, more, tmp_path / "second", data_dir=more, **QUIET)
    assert extend(run, more, tmp_path / "second", data_dir=tmp_path / "first", **QUIET).finished


def test_the_earlier_run_and_other_folders_are_safe(first_run, tmp_path, refused):
    run, more = first_run("none_der"), write_classes(tmp_path / "more", ["bars"])
    before = snapshot(tmp_path)
    assert "stays as it is" in refused("extend", run, more, "--out", run)
    assert "stays as it is" in refused("extend", run, more, "--out", run / "next")
    assert "not empty" in refused("extend", run, more, "--out", more)
    assert "cannot change" in refused("extend", run, more, "--out", "x", "--set", "model.width=4")
    assert snapshot(tmp_path) == before
    extend(run, more, "paused", max_steps=1, **QUIET)
    assert "unfinished" in refused("extend", "paused", more, "--out", "x")


def test_an_extension_is_published_and_reported_without_its_images(first_run, tmp_path, cli):
    more = write_classes(tmp_path / "more", {"<b>": "bars", "=1+1": "cross", "a|b_c": "frame"})
    extend(first_run(), more, "second", **QUIET)
    assert cli("eval", "second", "--corruptions", "fog").status == 0
    status, printed, _ = cli("publish", "second", "--repo", "org/name", "--dry-run")
    assert status == 0 and "metamix-zoo extend" in printed
    assert "test_images" not in printed and "state.safetensors" not in printed
    assert cli("report", "second").status == 0
    assert "<b>" not in (tmp_path / "report/report.html").read_text()
