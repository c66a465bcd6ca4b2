"""version-3/ has runs on these folders as 0.3.2 wrote them. Never edit them.

It ignored colour profiles, and trained on two of its three test images under another label.
"""

import shutil
from pathlib import Path

import pytest
from own_folders import write_tagged_noise

from metamix_zoo import ZooError, create_model, extend, train
from metamix_zoo.data.images import read_image
from metamix_zoo.evaluation.model_data import scoring_data
from metamix_zoo.zoo.tensor_file import read_tensors

QUIET = {"quiet": True, "device": "cpu"}


@pytest.fixture(autouse=True)
def stored(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    shutil.copytree(Path(__file__).parent / "version-3", ".", dirs_exist_ok=True)
    write_tagged_noise(Path("more"), ["dog", "owl"], 8)
    write_tagged_noise(Path("photos"), ["cat", "dog"])
    for number in range(3):
        shutil.copy(f"photos/cat/{number}.png", f"photos/dog/also a cat {number}.png")


def scored(run, folder=None):
    return len(scoring_data(create_model(run), folder).test)


def test_a_run_and_an_extension_resume():
    configs = {path: path.read_bytes() for path in Path().glob("*/config.json")}
    recipe = create_model("paused").recipe
    with pytest.raises(ZooError, match="other data"):
        train(recipe, "paused", data_dir="more", **QUIET)
    assert train(recipe, "paused", data_dir="photos", **QUIET).finished
    assert extend("finished", "more", "paused-extension", **QUIET).finished
    assert all(path.read_bytes() == content for path, content in configs.items())


def test_it_is_scored_only_on_what_it_did_not_train_on():
    assert scored("finished") == scored("finished", "photos") == 1
    assert scored("finished", write_tagged_noise(Path("grown"), ["cat", "dog"], 10)) == 1 + 8


def test_it_extends_with_corrected_labels():
    for file in Path("photos/dog").glob("also*"):
        file.unlink()
    Path("photos/dog").rename("photos/wolf")
    write_tagged_noise(Path("photos"), ["owl"], 5)
    extend("finished", "photos", "second", max_steps=0, **QUIET)
    classes = create_model("second").class_names
    files = Path("photos").glob("*/*")
    truth = {read_image(file, as_stored=True).tobytes(): file.parent.name for file in files}
    state = read_tensors(Path("second/state.safetensors"))[0]
    assert [classes[label] for label in state["learner.buffer.labels"]] == [
        truth[image.numpy().tobytes()] for image in state["learner.buffer.images"]
    ]
    assert scored("second") == scored("second", "photos") == 1 + 1


def test_its_extension_still_knows_its_training_images():
    extend("finished", write_tagged_noise(Path("owls"), ["owl"]), "second", max_steps=0, **QUIET)
    shutil.rmtree("second/test_images")
    assert scored("second", "photos") == 1


def test_as_published_it_scores_its_own_folder_or_a_test_split_and_extends():
    shutil.rmtree("finished/test_images")
    Path("finished/state.safetensors").unlink()
    assert scored("finished", "photos") == 1
    write_tagged_noise(Path("new/test"), ["cat", "dog"], 7)
    assert scored("finished", "new") == scored("finished", "new/test") == 14
    with pytest.raises(ZooError, match="does not record"):
        scored("finished", Path("new/test").rename("mixed"))
    extend("finished", "more", "second", data_dir="photos", max_steps=0, **QUIET)
    assert scored("second", "photos") == 1
