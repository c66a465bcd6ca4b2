"""A folder means what its owner means, or is refused with both readings."""

import zlib
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from metamix_zoo import ZooError
from metamix_zoo.data.own import read_own_folder


def build(root, *places):
    """`a/b,c:2` is two different images in each of a/b and a/c; five without a number."""
    for place in places:
        pattern, _, count = place.partition(":")
        folders = [root]
        for level in pattern.split("/"):
            folders = [folder / name for folder in folders for name in level.split(",")]
        for folder in folders:
            folder.mkdir(parents=True, exist_ok=True)
            for number in range(int(count or 5)):
                file = folder / f"{number}.png"
                seed = zlib.crc32(file.relative_to(root).as_posix().encode())
                pixels = np.random.default_rng(seed).integers(0, 256, (4, 4, 3), np.uint8)
                Image.fromarray(pixels).save(file)
    return root


def read(root):
    return read_own_folder(root, 4).as_dataset()


def split_pair(train, test):
    return [f"{train}/cat,dog", f"{test}/cat,dog:2"], (10, 4), ""


@pytest.mark.parametrize(
    ("places", "sizes", "mentioned"),
    [
        (["cat,dog"], (8, 2), "held out"),
        split_pair("training_set", "test_set"),
        split_pair("Training Data", "Validation Data"),
        split_pair("seg_train/seg_train", "seg_test/seg_test"),
        split_pair("train2017", "val2017"),
        split_pair("pets_train", "pets_test"),
        split_pair("TrainImages", "TestImages"),
        split_pair("archive/pets/TRAIN", "archive/pets/TEST"),
        split_pair("train/images", "dev/images"),
        (["archive/PetImages/cat,dog", "__MACOSX/archive"], (8, 2), ""),
        (["train/cat,dog"], (8, 2), ""),
        (["cat,dog/train", "cat,dog/test:2"], (10, 4), ""),
        (["cat,dog/images"], (8, 2), ""),
        (["cat/tabby,siamese", "dog/pug,collie"], (16, 4), ""),
        (["train,test/cat,dog", "train:1"], (10, 10), "train/0.png"),
        (["cat,dog", ".:2"], (8, 2), "no class folder (2)"),
        (["train/cat,dog", "test/cat"], (10, 5), "dog (5/0)"),
        (["train/cat,dog", "test/Cat,DOG :1"], (10, 2), ""),
        (["train/cat,dog", "valid/cat,dog:2", "test:3"], (10, 4), "test/ (images: 3)"),
        (["train/cat,dog", "valid/cat,dog:2", "test/unknown"], (10, 4), "test/ (images: 5)"),
        (["train/cat,dog", "test1/test1"], (8, 2), "test1/ (images: 5)"),
        (["train,valid/cat,dog", "test/cat,dog:1"], (10, 2), "valid/ (images: 10)"),
        (["seg_train,seg_test/cat,dog", "seg_pred/seg_pred"], (10, 10), "seg_pred/"),
        (["train,test,train_old/cat,dog", "samples"], (10, 10), "samples/"),
        (["train,test/cat,dog", "pets/train,test/cat,dog"], (10, 10), "pets/"),
        (["cat,dog", "pets/cat,dog"], (8, 2), "pets/ (images: 10)"),
        (["cat,dog", "test/cat,dog:2"], (10, 4), ""),
    ],
)
def test_the_one_sensible_reading_is_taken(tmp_path, places, sizes, mentioned):
    data = read(build(tmp_path, *places))
    assert (data.classes, len(data.train), len(data.test)) == (("cat", "dog"), *sizes)
    assert mentioned in "\n".join(data.notes) and "cat (" in data.notes[1]


@pytest.mark.parametrize(
    "classes",
    ["bus,car,train", "bullet_train,bus,test_tube", "invalid,valid", "0,1,2", "A+,A-", "犬,猫"],
)
def test_classes_may_be_named_like_anything(tmp_path, classes):
    expected = tuple(classes.split(","))
    assert read(build(tmp_path / "flat", classes)).classes == expected
    assert read(build(tmp_path / "split", f"train,test/{classes}")).classes == expected


@pytest.mark.parametrize(
    ("places", "message"),
    [
        (["train,test"], "may be classes, or splits without class folders"),
        (["train/train", "test1/test1"], "may be classes, or splits"),
        (["train/images", "test/images", "valid/images"], "may be classes, or splits"),
        (["train", "test/cat,dog"], "may be classes, or splits"),
        (["cat,dog,test"], "test/, which may be classes"),
        (["bus,car", "train/steam,diesel"], "the training split or a class"),
        (["entrenamiento,prueba/cat,dog"], "entrenamiento/, prueba/, or cat/, dog/"),
        (["images/cat,dog", "docs"], "docs/, images/, or cat/, dog/"),
        (["pets/train,test/cat,dog", "screenshots"], "pets/, screenshots/, or test/, train/"),
        (["train/cat,dog", "test_a,test_b/cat,dog"], "either may be"),
        (["train/cat,dog", "test/cat,owl"], "'owl' is in"),
        (["test/cat,dog"], "no train/"),
        (["frog,frog ,dog"], "one class or two"),
        ([".:20", "cat,dog"], "20 loose images"),
    ],
)
def test_two_readings_are_both_named(tmp_path, places, message):
    with pytest.raises(ZooError) as refusal:
        read(build(tmp_path, *places))
    assert message in str(refusal.value)


@pytest.mark.parametrize(
    ("places", "expected"),
    [
        (["train/train,test"], ("test", "train")),
        (["train/cat,dog/day,night"], ("cat", "dog")),
        (["train/bus,car", "train/train/steam,diesel"], ("bus", "car", "train")),
    ],
)
def test_what_is_moved_into_train_is_the_classes(tmp_path, places, expected):
    assert read(build(tmp_path, *places)).classes == expected


@pytest.mark.parametrize(
    ("places", "added"),
    [
        (["Frog,owl"], ("owl",)),
        (["frog ,Tree-Frog"], ()),
        (["frog/2023,2024"], ()),
        (["new/frog,owl"], ("owl",)),
        (["birds/birds/hawk,owl"], ("hawk", "owl")),
        (["images/hawk,owl"], ("hawk", "owl")),
        (["birds/train,test/hawk,owl"], ("hawk", "owl")),
        (["train/owl/2023,2024"], ("owl",)),
        (["owl", "owl/more:2"], ("owl",)),
        (["train"], ("train",)),
        (["birds/hawk,owl"], None),
        (["birds/owl"], None),
    ],
)
def test_an_extension_finds_its_new_classes(tmp_path, places, added):
    arguments = build(tmp_path, *places), 4, ["frog", "tree frog"], "extend"
    if added is None:
        with pytest.raises(ZooError, match="may be one class, 'birds', or hold the classes"):
            read_own_folder(*arguments)
    else:
        assert read_own_folder(*arguments).classes == ("frog", "tree frog", *added)


def test_a_known_class_named_train_is_not_taken_for_the_split(tmp_path):
    def labels(name, *places):
        folder = read_own_folder(build(tmp_path / name, *places), 4, ["bus", "train"], "extend")
        return [folder.classes[label] for label in folder.images.row_labels]

    assert labels("a", "train/bus,car:1") == ["bus", "car"]
    assert labels("b", "bus:1", "train/steam,diesel:1") == ["bus", "train", "train"]
    with pytest.raises(ZooError, match="the known class 'train', or the training split"):
        labels("c", "train/steam,diesel")


def test_runs_and_reports_inside_the_folder_are_no_classes(tmp_path):
    before = read(build(tmp_path, "cat,dog"))
    build(tmp_path, "runs/a/plots", "mine", "report")
    for name in ("runs/a/config.json", "runs/a/.lock", "report/report.html", "labels/a.xml"):
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).touch()
    for name in ("config.json", "model.safetensors"):
        (tmp_path / "mine" / name).touch()
    after = read(tmp_path)
    assert (after.classes, after.trained_images) == (before.classes, before.trained_images)
    assert all(name in str(after.notes) for name in ("runs/a/", "mine/", "report/", "labels/"))


@pytest.mark.parametrize("linked", [False, True])
def test_folders_that_link_to_each_other_are_read_once(tmp_path, linked):
    names = ["a", "b", "c", "d"]
    root = real = build(tmp_path / "real", ",".join(names))
    if linked:
        (root := tmp_path / "links").mkdir()
        for name in names:
            (root / name).symlink_to(real / name)
    before = read(root)
    for name in names:
        for target in (*names, "..", "../.."):
            Path(real, name, f"to {target.replace('/', '')}").symlink_to(
                real / name / ".." / target
            )
    after = read(root)
    assert (len(after.train), len(after.test), after.trained_images) == (
        16,
        4,
        before.trained_images,
    )


def test_every_unreadable_file_is_named_at_once(tmp_path):
    build(tmp_path, "train,test/cat,dog")
    spoiled = [tmp_path / name for name in ("train/cat/1.png", "train/dog/4.png", "test/dog/0.png")]
    for file in spoiled:
        file.write_text("<html>")
    (tmp_path / "test/cat/gone.jpg").symlink_to("nowhere")
    with pytest.raises(ZooError, match=r"cannot read 4 images.*gone\.jpg") as refusal:
        read(tmp_path)
    assert all(str(file) in str(refusal.value) for file in spoiled)
