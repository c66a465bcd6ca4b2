"""Each folder under formats/ is a paused run as a release wrote it. Add one; never edit one."""

import shutil
from pathlib import Path

import pytest

from metamix_zoo import create_model, train
from metamix_zoo.data.split import Split


@pytest.mark.parametrize(
    "stored", sorted(Path(__file__).parent.glob("formats/*")), ids=lambda p: p.name
)
def test_a_stored_run_verifies_reports_and_resumes(stored, cli, monkeypatch):
    shutil.copytree(stored, "run")
    assert cli("verify", "run").status == cli("report", "run").status == 0
    model = create_model("run")
    # Another processor may round a pixel of the generated data differently.
    data = model.config["data"]
    known = {data["train_images"]: data["train_fingerprint"], 600: data["test_fingerprint"]}
    monkeypatch.setattr(Split, "fingerprint", property(lambda split: known[len(split)]))
    result = train(model.recipe, "run", device="cpu", quiet=True)
    assert result.finished and result.history["log"]["step"] == list(range(1, 13))
