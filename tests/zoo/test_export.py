import json
import sys

import numpy as np
import pytest
import torch
from zoo_fixtures import NAME, contents, full_disk

import metamix_zoo
from metamix_zoo.publish import exporting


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
