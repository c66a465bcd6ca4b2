import json

import pytest
from safetensors.torch import load_file, save_file
from zoo_fixtures import contents, edit_json, header_of

from metamix_zoo.models.preprocess import Preprocess

DAMAGE = {
    "truncated": lambda content: content[: len(content) // 2],
    "altered": lambda content: content[:-9] + bytes([content[-9] ^ 1]) + content[-8:],
    "html": lambda _: b"<!DOCTYPE html><html><body>Not found</body></html>",
    "empty": lambda _: b"",
}


@pytest.mark.parametrize("file", ["config.json", "model.safetensors", "mixer.safetensors"])
@pytest.mark.parametrize("damage", DAMAGE)
def test_damage_gives_one_line_that_names_the_file(finished_run, refused, file, damage):
    path = finished_run / file
    path.write_bytes(DAMAGE[damage](path.read_bytes()))
    before = contents(finished_run)
    assert file in refused("verify", finished_run)
    assert file in refused("publish", finished_run, "--repo=a/b", "--dry-run")
    assert contents(finished_run) == before


def test_newer_formats(finished_run, refused):
    path, header = finished_run / "model.safetensors", header_of(finished_run)
    tensors = {name: tensor.clone() for name, tensor in load_file(path).items()}
    save_file(tensors, path, {"metamix_zoo": json.dumps(header | {"format_version": 99})})
    assert "model.safetensors has format version 99" in refused("verify", finished_run)
    edit_json(finished_run / "config.json", lambda config: config.update(format_version=99))
    assert "config.json has format version 99" in refused("verify", finished_run)


def test_probe_notices_other_preprocessing(finished_run, cli, refused, monkeypatch):
    assert header_of(finished_run)["sha256"] in cli("verify", finished_run).out
    monkeypatch.setattr(Preprocess, "forward", lambda _, images: images)
    assert "probe logits" in refused("verify", finished_run)
