import json
import sys

import numpy as np
import pytest
import torch
from safetensors.torch import load_file, save_file
from zoo_fixtures import NAME, contents, edit_json, full_disk, header_of

import metamix_zoo
from metamix_zoo.models.preprocess import Preprocess
from metamix_zoo.publish import exporting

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


def test_export(finished_run, cli, refused, tmp_path, monkeypatch):
    runtime = pytest.importorskip("onnxruntime")
    pytest.importorskip("onnxscript")
    early, path = finished_run / "tasks/02", tmp_path / f"{NAME}.onnx"
    assert cli("export", early, "--format", "onnx").status == 0
    content, model = path.read_bytes(), metamix_zoo.create_model(early)
    session = runtime.InferenceSession(content)
    assert json.loads(session.get_modelmeta().custom_metadata_map["labels"]) == model.class_names
    assert b"resnet.py" not in content
    for shape in ((1, 3, 32, 32), (7, 3, 32, 32), (2, 3, 120, 90), (2, 3, 20, 20)):
        images = torch.rand(shape)
        (logits,) = session.run(None, {"images": images.numpy()})
        np.testing.assert_allclose(logits, model(images).detach(), atol=1e-4)
        assert np.isneginf(logits[:, 4:]).all()

    # Converting takes seconds, so the failures reuse this conversion.
    monkeypatch.setattr(exporting, "_convert", lambda _: content)
    before = contents(tmp_path)
    assert "disagree" in refused("export", finished_run)
    with full_disk(1000):
        error = refused("export", early)
    assert "cannot write" in error and contents(tmp_path) == before


def test_export_refuses(finished_run, refused, monkeypatch):
    assert "unknown format" in refused("export", finished_run, "--format=tflite")
    assert ".onnx" in refused("export", finished_run, "--out", finished_run / "model.safetensors")
    monkeypatch.setitem(sys.modules, "onnxscript", None)
    assert "pip install onnx" in refused("export", finished_run)
