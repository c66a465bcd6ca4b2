import csv
import json
from itertools import islice, repeat
from pathlib import Path

import numpy as np
import pytest
import torch
from own_folders import DATA, small, snapshot, write_classes
from PIL import Image

from metamix_zoo import corrupt, create_model, predict, train
from metamix_zoo.evaluation import prediction


def test_probabilities_are_the_models_softmax(finished_run, tmp_path):
    photos = write_classes(tmp_path / "photos", ["ring"], 3)
    model = create_model(finished_run)
    images = DATA.train.images[DATA.train.labels == 2][:3] / 255
    for task, logits in ((None, model(images)), (1, model.task_logits(images, 1))):
        found = list(predict(finished_run, photos, top_k=9, task=task, device="cpu"))
        assert [p.path.name for p in found] == ["0.png", "1.png", "2.png"]
        for each, expected in zip(found, logits.softmax(1).tolist(), strict=True):
            named = {name: p for name, p in zip(DATA.classes, expected, strict=True) if p}
            assert dict(each.classes) == pytest.approx(named, abs=1e-5)
            assert each.classes == sorted(each.classes, key=lambda pair: -pair[1])


def test_files_are_read_only_as_predictions_are_asked_for(finished_run, tmp_path, monkeypatch):
    photos = write_classes(tmp_path / "photos", ["ring"], 1)
    monkeypatch.setattr(prediction, "image_files", lambda _: repeat(photos / "ring/0.png"))
    assert len(list(islice(predict(finished_run, photos), 300))) == 300


def test_all_formats_agree_and_names_stay_text(cli, tmp_path, tiny):
    names = {"<b>": "disc", "=1+1": "ring", "a|b_c": "bars", "[red]\x1b[2J": "cross"}
    write_classes(tmp_path / "+photos", names, 2)
    train("none_der_folder.demo", "run", overrides=small(tiny), data_dir="+photos", quiet=True)
    table = cli("predict", "run", "+photos").out
    assert all(name in table for name in ("<b>", "=1+1", "a|b_c", r"[red]\x1b[2J"))
    assert cli("predict", "run", "+photos", "--json", "p.json", "--csv", "p.csv").status == 0
    document = json.loads(Path("p.json").read_text())
    assert document == json.loads(cli("predict", "run", "+photos", "--json", "-").out)
    assert {entry["name"] for entry in document["predictions"][0]["classes"]} == set(names)
    rows = list(csv.DictReader(Path("p.csv").read_text("utf-8-sig").splitlines()))
    assert [float(row["probability"]) for row in rows] == [
        entry["probability"] for each in document["predictions"] for entry in each["classes"]
    ]
    assert "'=1+1" in {row["class"] for row in rows} and rows[0]["path"].startswith("'+photos")


def test_a_damaged_image_is_named_and_the_rest_are_classified(cli, finished_run, tmp_path):
    photos = write_classes(tmp_path / "photos", ["ring"], 3)
    (photos / "ring/1.png").write_text("oops")
    status, printed, errors = cli("predict", finished_run, "photos", "--task", 3)
    assert status == 1 and errors.count("\n") == 1 and "1.png" in errors
    assert printed.count("bars") == printed.count("frame") == printed.count("\n") == 2


def test_a_paused_run_is_marked_in_every_format(cli, finished_run, tmp_path):
    photos, early = write_classes(tmp_path / "photos", ["ring"], 1), finished_run / "tasks/01"
    assert "step 4 of 12" in cli("predict", early, photos).out
    rows = csv.DictReader(cli("predict", early, photos, "--csv=-").out.splitlines())
    assert {row["unfinished"] for row in rows} == {"step 4 of 12"}
    for run, finished in ((early, False), (finished_run, True)):
        assert json.loads(cli("predict", run, photos, "--json=-").out)["finished"] is finished
    with pytest.warns(UserWarning, match="step 4 of 12"):
        assert next(predict(early, photos)).unfinished == "step 4 of 12"


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("nothing.png", "no file or folder"),
        ("run/tasks", "no images"),
        ("photos --task 4", "tasks 1 to 3"),
        ("photos --json photos/ring/0.png", "--overwrite"),
    ],
)
def test_predict_refuses(refused, finished_run, tmp_path, arguments, message):
    write_classes(tmp_path / "photos", ["ring"], 1)
    assert message in refused("predict", finished_run, *arguments.split())


def test_corrupt_copies_any_folder_at_each_images_own_size(cli, refused, tmp_path):
    pixels = np.random.default_rng(0).integers(0, 256, (45, 70, 3), dtype=np.uint8)
    (tmp_path / "in/sub").mkdir(parents=True)
    for name in ("a.png", "a.bmp", "sub/b.tif"):
        Image.fromarray(pixels).save(tmp_path / "in" / name)
    before = snapshot(tmp_path / "in")
    assert cli("corrupt", "in", "--out", "out").status == 0
    assert len(snapshot(tmp_path / "out")) == 45 and snapshot(tmp_path / "in") == before
    expected = corrupt(torch.from_numpy(pixels).permute(2, 0, 1)[None], "zoom_blur", 3)
    written = np.asarray(Image.open("out/zoom_blur/3/sub/b.tif.png"))
    assert np.array_equal(written, expected[0].permute(1, 2, 0))
    assert Path("out/fog/3/a.png").read_bytes() != Path("out/fog/3/a.bmp.png").read_bytes()

    Path("in/0.png").write_text("oops")
    status, _, errors = cli("corrupt", "in", "--out", "again", "--corruptions", "fog")
    assert status == 1 and "0.png" in errors
    assert Path("again/fog/3/a.png").read_bytes() == Path("out/fog/3/a.png").read_bytes()
    assert "not an empty folder" in refused("corrupt", "in", "--out", "out")
    assert "inside" in refused("corrupt", "in", "--out", "in/copy")
