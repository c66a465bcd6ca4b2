"""No test image was trained on: under another label, in an extension, or by a published model."""

import shutil

import numpy as np
import pytest
import torch
from own_folders import small, write_classes

from metamix_zoo import create_model, extend, train
from metamix_zoo.data.datasets import load_dataset
from metamix_zoo.data.images import read_image
from metamix_zoo.evaluation.model_data import scoring_data
from metamix_zoo.publish.release import collect
from metamix_zoo.zoo.tensor_file import read_tensors

QUIET = {"quiet": True, "device": "cpu"}


def labelled(split):
    """From each image's bytes to its label."""
    found = {split.images[row].numpy().tobytes(): int(split.labels[row]) for row in split.rows}
    assert len(found) == len(split)
    return found


def on_disk(folder, classes):
    return {read_image(f).tobytes(): classes.index(f.parent.name) for f in folder.glob("*/*.png")}


def move(folder, source, target, numbers):
    (folder / target).mkdir(exist_ok=True)
    for number in numbers:
        (folder / source / f"{number}.png").rename(folder / target / f"{source}{number}.png")


@pytest.fixture
def photos(tmp_path):
    return write_classes(tmp_path / "photos", ["bars", "disc", "ring"])


@pytest.fixture
def trained_on(tmp_path, tiny):
    def call(photos, learner="der"):
        overrides = small(tiny, learner__buffer_size=48)
        name = f"none_{learner}_folder.demo"
        return train(name, tmp_path / "run", overrides=overrides, data_dir=photos, **QUIET).folder

    return call


@pytest.mark.parametrize("seed", range(5))
def test_copies_count_once_and_an_image_in_two_classes_is_named_and_left_out(photos, seed):
    random = np.random.default_rng(seed)
    files = random.permutation(sorted(photos.glob("*/*.png")))
    disputed, repeated = files[:4], files[4:10]
    for file in repeated:
        shutil.copy(file, file.with_name(f"copy of {file.name}"))
    for number, file in enumerate(disputed):
        other = random.choice(sorted(set(photos.iterdir()) - {file.parent}))
        shutil.copy(file, other / f"stray{number}.png")
    data = load_dataset("folder", photos, 32)
    first, second = labelled(data.train), labelled(data.test)
    assert not first.keys() & second.keys()
    assert first.keys() | second.keys() == {read_image(file).tobytes() for file in files[4:]}
    assert all(f"{f.parent.name}/{f.name}" in data.notes[-1] for f in disputed)


def test_an_image_in_both_of_a_folders_splits_is_not_trained_on(tmp_path):
    write_classes(tmp_path / "train", ["bars", "disc"], 6)
    write_classes(tmp_path / "test", ["bars", "disc"], 4, start=4)
    shutil.copy(tmp_path / "train/bars/0.png", tmp_path / "test/disc/wrong.png")
    data = load_dataset("folder", tmp_path, 32)
    assert (len(data.train), len(data.test)) == (7, 8)
    assert not labelled(data.train).keys() & labelled(data.test).keys()


@pytest.mark.parametrize("learner", ["der", "clser"])
def test_corrected_labels_replace_older_ones_and_no_image_changes_sides(
    photos, trained_on, tmp_path, learner
):
    first = load_dataset("folder", photos, 32)
    run = trained_on(photos, learner)
    move(photos, "disc", "ring", range(6))
    move(photos, "bars", "stripes", range(7))
    write_classes(photos, ["disc"], 5, start=20)
    extend(run, photos, tmp_path / "second", max_steps=0, **QUIET)
    model = create_model(tmp_path / "second")
    truth = on_disk(photos, model.class_names)
    tested = labelled(scoring_data(model, None).test)
    assert tested.items() <= truth.items() and len(tested) == 6 + 1
    assert labelled(first.test).keys() <= tested.keys()
    assert not labelled(first.train).keys() & tested.keys()
    assert labelled(scoring_data(model, photos).test) == tested

    before = read_tensors(run / "state.safetensors")[0]["learner.buffer.labels"]
    state = read_tensors(model.folder / "state.safetensors")[0]
    labels = state["learner.buffer.labels"]
    assert labels.tolist() == [truth[i.numpy().tobytes()] for i in state["learner.buffer.images"]]
    if learner == "der":
        changed = (labels != before).nonzero()[:, 0]
        logits = state["learner.buffer.logits"]
        assert len(changed) > 10
        assert torch.equal(logits[changed, labels[changed]], logits[changed].amax(1))
        assert torch.equal(logits[changed, before[changed]], logits[changed].amin(1))


def test_one_image_may_be_added_to_a_known_class_but_is_too_few_for_a_new_one(
    photos, trained_on, tmp_path, refused
):
    run = trained_on(photos)
    one = write_classes(tmp_path / "one", {"Disc ": "disc"}, 1, start=40)
    extend(run, one, "second", max_steps=0, **QUIET)
    assert create_model("second").class_names == ["bars", "disc", "ring"]
    write_classes(one, ["cross"], 1)
    assert "'cross' is too small" in refused("extend", run, one, "--out", "third")


def test_the_statistics_of_a_class_that_is_given_whole_start_again(photos, trained_on, tmp_path):
    run = trained_on(photos, "plus")
    move(photos, "disc", "coin", range(10))
    for number in range(5):
        (photos / f"ring/{number}.png").unlink()
    shutil.rmtree(photos / "bars")
    given = 5 - sum(
        image in on_disk(photos, ["ring", "coin", "disc"]) and label == 2
        for image, label in labelled(scoring_data(create_model(run), None).test).items()
    )
    extend(run, photos, tmp_path / "second", **QUIET)
    counts = read_tensors(tmp_path / "second/state.safetensors")[0]["learner.statistics.counts"]
    assert (counts / 2).tolist() == [8, 0, 8 + given, 8]  # each image and an augmented copy


def test_a_published_model_scores_all_of_a_folder_but_its_training_images(
    photos, trained_on, tmp_path
):
    first = load_dataset("folder", photos, 32)
    (tmp_path / "hub").mkdir()
    for name, content in collect(trained_on(photos)).files.items():
        (tmp_path / "hub" / name).write_bytes(content)
    model = create_model(tmp_path / "hub")
    new = write_classes(tmp_path / "new", ["ring", "disc"], start=20)
    assert labelled(scoring_data(model, new).test) == on_disk(new, model.class_names)
    move(photos, "disc", "ring", range(10))
    shutil.copytree(new, photos, dirs_exist_ok=True)
    unseen = on_disk(photos, model.class_names).keys() - labelled(first.train).keys()
    assert labelled(scoring_data(model, photos).test).keys() == unseen


def test_what_was_read_is_printed_before_training_and_extending(photos, cli, tiny_options):
    (photos / "disc/0.png").rename(photos / "stray.png")
    command = "train", "none_der_folder.demo", "--data-dir", photos, *tiny_options
    told = cli(*command, "--set=data.size=16", "--set=train.min_task_steps=0", "--out=run").err
    assert "bars (8/2), disc (7/2), ring (8/2)" in told and "stray.png" in told
    more = write_classes(photos.parent / "more", ["cross"], 5)
    assert "cross (4/1)" in cli("extend", "run", more, "--out=second", "--max-steps=0").err
