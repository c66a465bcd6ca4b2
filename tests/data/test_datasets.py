import io
import json
import os
import pickle

import huggingface_hub
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import torch
from PIL import Image

import metamix_zoo
from metamix_zoo import ZooError
from metamix_zoo.data import parquet
from metamix_zoo.data.datasets import load_dataset

NAMES = [f"class{i:03d}" for i in range(100)]


def pixels(count, size=32, seed=0):
    return np.random.default_rng(seed).integers(0, 256, (count, size, size, 3), dtype=np.uint8)


def encoded(image, kind="PNG"):
    file = io.BytesIO()
    image.save(file, kind)
    return file.getvalue()


def write_parquet(path, files, labels, columns, names):
    features = {columns[1]: {"names": names}}
    table = pa.table(
        {columns[0]: [{"bytes": file, "path": None} for file in files], columns[1]: labels},
        metadata={"huggingface": json.dumps({"info": {"features": features}})},
    )
    path.parent.mkdir(parents=True, exist_ok=True)
    pq.write_table(table, path)


def hub_cifar100(folder, names=NAMES):
    for seed, split in enumerate(("train", "test")):
        files = [encoded(Image.fromarray(image)) for image in pixels(100, seed=seed)]
        path = folder / "cifar100" / f"{split}-00000-of-00001.parquet"
        write_parquet(path, files, range(100), ("img", "fine_label"), names)


def torchvision_cifar100(folder, protocol=2):
    (folder / "cifar-100-python").mkdir()
    files = {"meta": {"fine_label_names": NAMES}}
    for seed, split in enumerate(("train", "test")):
        data = pixels(100, seed=seed).transpose(0, 3, 1, 2).reshape(100, -1)
        files[split] = {"data": data, "fine_labels": list(range(100))}
    for name, content in files.items():
        (folder / "cifar-100-python" / name).write_bytes(pickle.dumps(content, protocol))


def class_folders(folder):
    for seed, split in enumerate(("train", "test")):
        for name, image in zip(NAMES, pixels(100, seed=seed), strict=True):
            (folder / split / name).mkdir(parents=True)
            Image.fromarray(image).save(folder / split / name / "0.png")


@pytest.mark.parametrize(
    ("write", "inner"),
    [
        (hub_cifar100, ""),
        (hub_cifar100, "cifar100"),
        (torchvision_cifar100, ""),
        (lambda folder: torchvision_cifar100(folder, 5), "cifar-100-python"),
        (class_folders, ""),
    ],
)
def test_every_layout_gives_the_same_pixels(write, inner, tmp_path, monkeypatch):
    write(tmp_path)
    monkeypatch.setenv("METAMIX_ZOO_DATA", str(tmp_path / inner))
    data = load_dataset("cifar100")
    assert list(data.classes) == NAMES
    for seed, split in enumerate((data.train, data.test)):
        assert np.array_equal(split.images.permute(0, 2, 3, 1), pixels(100, seed=seed))
        assert split.labels.tolist() == list(range(100))


def test_images_are_decoded_once_until_the_file_changes(tmp_path, monkeypatch):
    hub_cifar100(tmp_path)
    first = load_dataset("cifar100", tmp_path)
    monkeypatch.setattr(parquet, "read_image", lambda *_, **__: np.zeros((3, 32, 32), np.uint8))
    assert torch.equal(load_dataset("cifar100", tmp_path).train.images, first.train.images)
    os.utime(tmp_path / "cifar100/train-00000-of-00001.parquet", (0, 0))
    assert not load_dataset("cifar100", tmp_path).train.images.any()


def test_the_default_is_the_hub_at_a_pinned_revision(tmp_path, monkeypatch):
    hub_cifar100(tmp_path, ["cra", *NAMES[1:]])
    asked = {}
    monkeypatch.setattr(
        huggingface_hub, "snapshot_download", lambda r, **k: asked.update(k, repo=r) or tmp_path
    )
    assert load_dataset("cifar100").classes[0] == "crab"
    assert (asked["repo"], asked["repo_type"]) == ("uoft-cs/cifar100", "dataset")
    assert len(asked["revision"]) == 40


def test_without_a_network_the_error_says_how_to_supply_the_data(refused, monkeypatch):
    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_OFFLINE", True)
    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_CACHE", "empty")
    message = refused("train", "none_der_cifar10")
    assert "--data-dir" in message and "cifar-10-batches-py" in message


def test_a_pickle_cannot_run_code(tmp_path):
    class MakesAFolder:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "ran"),)

    torchvision_cifar100(tmp_path)
    (tmp_path / "cifar-100-python/train").write_bytes(pickle.dumps(MakesAFolder()))
    with pytest.raises(ZooError, match="asks to run"):
        load_dataset("cifar100", tmp_path)
    assert not (tmp_path / "ran").exists()


@pytest.mark.parametrize("damage", [lambda b: b[: len(b) // 2], lambda _: b"<html>", lambda _: b""])
@pytest.mark.parametrize(
    ("write", "name"),
    [(hub_cifar100, "test-00000-of-00001.parquet"), (torchvision_cifar100, "test")],
)
def test_a_damaged_file_is_named(write, name, damage, tmp_path):
    write(tmp_path)
    (path,) = tmp_path.glob(f"*/{name}")
    path.write_bytes(damage(path.read_bytes()))
    with pytest.raises(ZooError, match=f"{name} is damaged"):
        load_dataset("cifar100", tmp_path)


def test_another_data_set_is_not_taken_for_the_one_asked_for(tmp_path):
    hub_cifar100(tmp_path)
    with pytest.raises(ZooError, match="cifar10 is not in"):
        load_dataset("cifar10", tmp_path)
    with pytest.raises(ZooError, match="another data set"):
        load_dataset("cifar10", tmp_path / "cifar100")


def test_miniimagenet_shards_of_mixed_images_train_and_score_at_84_px(tmp_path, tiny):
    colours = [(200, 30, 30), (90, 90, 90), (20, 40, 220), (10, 200, 10)]
    files = [
        encoded(Image.new("RGB", (90 + 20 * i, 120), colour).convert(mode), "JPEG")
        for i, (colour, mode) in enumerate(zip(colours, ["RGB", "L", "CMYK", "RGB"], strict=True))
    ]
    shards = ["train-00000-of-00002", "train-00001-of-00002", "validation-00000-of-00001"]
    for shard in shards:
        path = tmp_path / "data" / f"{shard}.parquet"
        write_parquet(path, files * 25, range(100), ("image", "label"), NAMES)
    data = load_dataset("miniimagenet", tmp_path)
    assert data.train.images.shape == (200, 3, 84, 84) and len(data.test) == 100
    assert (data.train.images[:4] - torch.tensor(colours)[:, :, None, None]).abs().max() <= 2

    options = {"data_dir": tmp_path, "device": "cpu", "quiet": True}
    run = metamix_zoo.train(
        "metamix_clser_miniimagenet", tmp_path / "run", overrides=tiny, max_steps=2, **options
    )
    results = metamix_zoo.evaluate(run.folder, corruptions="fog", severities=1, **options)
    assert results["corruptions"]["table"] == "64" and results["data"]["images"] == 10

    (tmp_path / "data" / f"{shards[1]}.parquet").unlink()
    with pytest.raises(ZooError, match="1 of the 2 files"):
        load_dataset("miniimagenet", tmp_path)


@pytest.mark.parametrize(("name", "classes"), [("cifar10", 10), ("cifar100", 100)])
def test_real_cifar_has_its_published_shape_and_mean(real_data, name, classes):
    data = load_dataset(name, real_data)
    assert data.train.labels.bincount().tolist() == [50_000 // classes] * classes
    assert data.test.labels.bincount().tolist() == [10_000 // classes] * classes
    mean = data.train.images.numpy().mean((0, 2, 3)) / 255
    published = {10: (0.4914, 0.4822, 0.4465), 100: (0.5071, 0.4865, 0.4409)}[classes]
    assert mean == pytest.approx(published, abs=2e-4)
    assert data.test.labels[data.test.order[: 3 * classes]].bincount().tolist() == [3] * classes
