import json
import shutil
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from metamix_zoo import create_model, evaluate, train
from metamix_zoo.data.kept import read_kept_data
from metamix_zoo.evaluation.results import file_name, is_own_test_score

CLEAN = ("--corruptions=none", "--quiet")
WRITERS = {
    "results": ("eval", "run", *CLEAN, "--limit=6", "--json"),
    "json": ("predict", "run", "photo.png", "--json"),
    "csv": ("predict", "run", "photo.png", "--csv"),
}


@pytest.fixture
def photo(tmp_path):
    Image.new("RGB", (9, 9), "red").save(tmp_path / "photo.png")


@pytest.mark.parametrize("kind", WRITERS)
def test_a_command_replaces_only_its_own_kind(cli, refused, finished_run, photo, kind):
    for other, command in WRITERS.items():
        assert cli(*command, other).status == 0
    Path("labels.csv").write_text("path,rank,class,probability,my notes\n")
    Path("link").symlink_to("run/config.json")
    theirs = ["run/config.json", "run/training.json", "run/model.safetensors", "photo.png"]
    for path in map(Path, [*theirs, "labels.csv", "link", *WRITERS.keys() - {kind}]):
        before = path.read_bytes()
        assert "--overwrite" in refused(*WRITERS[kind], path)
        assert path.read_bytes() == before
    Path("empty").touch()
    for allowed in ([kind], ["empty"], ["labels.csv", "--overwrite"]):
        assert cli(*WRITERS[kind], *allowed).status == 0
        assert Path(allowed[0]).read_bytes()[:60] == Path(kind).read_bytes()[:60]


@pytest.mark.parametrize("kind", ["results", "json"])
def test_a_dash_is_standard_output_and_holds_only_the_json(cli, finished_run, photo, kind):
    assert "format_version" in json.loads(cli(*WRITERS[kind], "-").out)
    assert not Path("-").exists() and not Path("run/results").exists()


def test_two_outputs_cannot_be_one_file(refused, finished_run, photo):
    assert "different files" in refused(*WRITERS["json"], "a", "--csv", "run/../a")


def write_squares(folder, seed, counts):
    noise = np.random.default_rng(seed)
    for name, count in counts.items():
        (folder / name).mkdir(parents=True)
        for number in range(count):
            pixels = noise.integers(0, 256, (16, 16, 3), dtype=np.uint8)
            Image.fromarray(pixels).save(folder / name / f"{number}.png")


def test_other_images_neither_replace_the_test_score_nor_pass_for_it(cli, refused, tiny, tmp_path):
    write_squares(tmp_path / "own", 0, {"[b]ig": 50, "small": 15})
    write_squares(tmp_path / "field", 1, {"[b]ig": 5, "small": 5})
    small = {"data.size": 16, "train.min_task_steps": 0}
    train("none_der_folder.demo", "run", overrides=tiny | small, data_dir="own", quiet=True)
    printed = cli("eval", "run", *CLEAN).out
    own = Path("run/results/test-none.json")
    before = own.read_bytes()
    assert "not its test score" in cli("eval", "run", *CLEAN, "--data-dir=field").out
    assert "--overwrite" in refused("eval", "run", *CLEAN, "--data-dir=field", "--json", own)
    shutil.copytree("run", "copy")
    assert "--overwrite" in refused("eval", "copy", *CLEAN, "--json", own)
    (other,) = set(Path("run/results").iterdir()) - {own}
    assert own.read_bytes() == before and before.count(b"\n") == 1
    results, elsewhere = json.loads(before), json.loads(other.read_text())
    assert is_own_test_score(results) and not is_own_test_score(elsewhere)
    assert "mistakes" not in elsewhere["classes"]

    model = create_model("run")
    kept = read_kept_data(Path("run"), model.config["data"]).test
    confidence, chosen = model(kept.images / 255).softmax(1).max(1)
    wrong = sorted((chosen != kept.labels).nonzero()[:, 0].tolist(), key=lambda r: -confidence[r])
    mistakes = results["classes"]["mistakes"]
    assert wrong and [mistake["row"] for mistake in mistakes] == wrong
    assert [mistake["predicted"] for mistake in mistakes] == chosen[wrong].tolist()
    assert "[b]ig" in printed and f"{results['classes']['balanced_accuracy']:.2f}" in printed


def test_other_tasks_and_precision_have_other_names(finished_run):
    variants = [{}, {"tasks": 3}, {"tasks": 2}, {"tasks": 6}, {"precision": "bfloat16"}]
    found = [evaluate(finished_run, corruptions="none", quiet=True, **v) for v in variants]
    assert [*map(file_name, found[:2])] == ["test-none.json"] * 2
    assert len({*map(file_name, found)}) == 4
    assert [*map(is_own_test_score, found)] == [True, True, False, False, True]
