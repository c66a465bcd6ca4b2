import shutil
import unicodedata

import pytest
from own_folders import small, write_classes
from PIL import Image

from metamix_zoo import ZooError, create_model, evaluate, load_recipe, train
from metamix_zoo.data.datasets import load_dataset
from metamix_zoo.data.split import everything
from metamix_zoo.training.step import new_step

QUIET = {"quiet": True, "device": "cpu"}


def fingerprints(folder):
    data = load_dataset("folder", folder, 32)
    return data.classes, data.train.fingerprint, data.test.fingerprint


def test_a_messy_folder_is_the_same_data_as_a_clean_one(tmp_path):
    clean = write_classes(tmp_path / "clean", {"café au lait": "disc", "train": "bars"})
    decomposed = unicodedata.normalize("NFD", "café au lait")
    messy = write_classes(tmp_path / "messy", {decomposed: "disc", "train": "bars"})
    for number, path in enumerate(sorted(messy.glob("*/*.png"))):
        target = path.parent / ("more" if number % 2 else "") / f"é {number * 7 % 20}.WEBP"
        target.parent.mkdir(exist_ok=True)
        Image.open(path).convert("RGBA").save(target, lossless=True)
        path.unlink()
    for stray in (
        ".DS_Store",
        "Thumbs.db",
        "notes.txt",
        "._a.png",
        ".ipynb_checkpoints/a.png",
        "__MACOSX/a.png",
    ):
        for folder in (messy, messy / "train"):
            (folder / stray).parent.mkdir(exist_ok=True)
            (folder / stray).write_text("not an image")
    (messy / "train/loop").symlink_to(messy)
    assert fingerprints(messy) == fingerprints(clean)


def test_a_fifth_is_held_out_and_no_copy_of_it_is_trained_on(tmp_path):
    write_classes(tmp_path, ["disc", "bars"], 20)
    data = load_dataset("folder", tmp_path, 32)
    assert (len(data.train), len(data.test)) == (32, 8)
    for copies in range(2):
        shutil.copytree(tmp_path / "disc", tmp_path / "disc" / f"copy {copies}")
    data = load_dataset("folder", tmp_path, 32)
    assert not set(data.train.digests) & set(data.test.digests)


@pytest.mark.parametrize("names", [("train", "test"), ("Train", "val")])
def test_a_folders_own_split_is_used(tmp_path, names):
    write_classes(tmp_path / names[0], ["disc", "bars"], 5)
    write_classes(tmp_path / names[1], ["disc", "bars"], 3, start=5)
    data = load_dataset("folder", tmp_path, 48)
    assert (data.classes, len(data.train), len(data.test)) == (("bars", "disc"), 10, 6)
    assert data.train.images.shape[1:] == (3, 48, 48)


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (lambda f: (f / "disc/3.png").write_text("<html>"), "3.png"),
        (lambda f: (f / "disc/IMG_1.HEIC").write_text("x"), "HEIC"),
        (lambda f: (f / "empty").mkdir(), "class 'empty' has no images"),
        (lambda f: write_classes(f, ["ring"], 1), "class 'ring' is too small"),
        (lambda f: shutil.rmtree(f / "disc"), "only class"),
        (lambda f: [shutil.rmtree(f / name) for name in ("disc", "bars")], "no class folders"),
        (lambda f: write_classes(f / "train", ["ring"]), "no test/"),
    ],
)
def test_what_is_wrong_is_named_before_training(refused, tmp_path, spoil, message):
    spoil(write_classes(tmp_path / "photos", ["disc", "bars"]))
    assert message in refused("train", "photos")
    assert not (tmp_path / "runs").exists()


def test_a_run_is_scored_without_its_folder_and_never_on_what_it_trained_on(tmp_path, tiny):
    photos = write_classes(tmp_path / "photos", ["disc", "bars", "ring"])
    settings = small(tiny, data__tasks=[["ring"], ["disc", "bars"]], train__min_task_steps=5)
    run = train(
        "ra_der_folder.demo", tmp_path / "run", overrides=settings, data_dir=photos, **QUIET
    )
    assert run.history["task_ends"] == [5, 11]
    assert create_model(run.folder).tasks == [[2], [1, 0]]

    def scored(**options):
        return evaluate(run.folder, corruptions="none", **options, **QUIET)["clean"]["by_task"]

    first = scored(data_dir=photos)
    assert (
        first["images"] == [2, 4]
        and first["class_il"] == run.history["accuracy_matrix"]["class_il"][-1]
    )
    write_classes(photos, ["ring"], 7, start=10)
    assert scored(data_dir=photos)["images"] == [9, 4]
    shutil.rmtree(photos)
    assert scored() == first
    assert scored(data_dir=write_classes(photos, ["disc"], 3, start=50))["images"] == [0, 3]
    with pytest.raises(ZooError, match="unknown class 'frame'"):
        scored(data_dir=write_classes(photos, ["frame"]))
    assert not any(str(tmp_path).encode() in path.read_bytes() for path in run.folder.rglob("*.*"))


def test_the_default_recipes_whitening_copes_with_three_plain_colours_a_class(tmp_path):
    for name, channel in (("red", 0), ("blue", 2)):
        (tmp_path / "photos" / name).mkdir(parents=True)
        for level in (150, 200, 250):
            colour = tuple(level * (index == channel) for index in range(3))
            Image.new("RGB", (80, 60), colour).save(tmp_path / f"photos/{name}/{level}.png")
    # The bundled network stands in for the Hub's, which has as many dead channels.
    weights = create_model("none_der_cifar100").state_dict()
    body = {k: v for k, v in weights.items() if k != "seen" and not k.startswith("fc.")}
    recipe = load_recipe("hardmix_plus_folder", {"train.batch_size": 2})
    step = new_step(recipe, 2, prepare=lambda network: network.load_state_dict(body, strict=False))
    images = everything(load_dataset("folder", tmp_path / "photos").train)
    step.begin_task([0, 1])
    step.learner.measure_inputs(images)
    step(images[:2].images, images[:2].labels)
    step.learner.end_task(images)
    assert all(tensor.isfinite().all() for tensor in step.state_dict().values())
