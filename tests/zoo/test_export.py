import json
import sys

import numpy as np
import pytest
import torch
from zoo_fixtures import NAME, contents, full_disk, header_of

import metamix_zoo
from metamix_zoo.publish import exporting


def test_export(finished_run, cli, refused, tmp_path, monkeypatch):
    runtime = pytest.importorskip("onnxruntime")
    pytest.importorskip("onnxscript")
    early = finished_run / "tasks/02"
    assert "Unfinished" in cli("export", early, "--format", "onnx").out
    path = tmp_path / f"{NAME}-step8of12-{header_of(early)['sha256'][:8]}.onnx"
    content, model = path.read_bytes(), metamix_zoo.create_model(early)
    session = runtime.InferenceSession(content)
    metadata = session.get_modelmeta().custom_metadata_map
    assert json.loads(metadata["labels"]) == model.class_names and metadata["finished"] == "false"
    assert b"resnet.py" not in content
    for shape in ((1, 3, 32, 32), (7, 3, 32, 32), (2, 3, 120, 90), (2, 3, 20, 20)):
        images = torch.rand(shape)
        (logits,) = session.run(None, {"images": images.numpy()})
        np.testing.assert_allclose(logits, model(images).detach(), atol=1e-4)
        assert np.isneginf(logits[:, 4:]).all()

    quick = ("--corruptions=fog", "--severities=2", "--limit=60", "--json=-")
    exported, own = (json.loads(cli("eval", source, *quick).out) for source in (path, early))
    assert exported["robust"]["by_task"] == own["robust"]["by_task"]
    assert exported["data"] == own["data"] and exported["model"]["steps"] == 8

    # Converting takes seconds, so the failures reuse this conversion.
    monkeypatch.setattr(exporting, "_convert", lambda *_: content)
    before = contents(tmp_path)
    assert "disagree" in refused("export", finished_run)
    with full_disk(1000):
        error = refused("export", early)
    assert "cannot write" in error and contents(tmp_path) == before
    assert cli("export", early).status == 0
    (tmp_path / "theirs.onnx").write_text("not ours")
    assert "--overwrite" in refused("export", early, "--out=theirs.onnx")
    assert cli("export", early, "--out=theirs.onnx", "--overwrite").status == 0


def test_a_fixed_size_needs_no_antialiased_resize(finished_run, cli):
    runtime, onnx = pytest.importorskip("onnxruntime"), pytest.importorskip("onnx")
    pytest.importorskip("onnxscript")
    assert cli("export", finished_run, "--size=90x120", "--out=fixed.onnx").status == 0
    nodes = onnx.load("fixed.onnx").graph.node
    assert not any(a.name == "antialias" and a.i for node in nodes for a in node.attribute)
    session, images = runtime.InferenceSession("fixed.onnx"), torch.rand(5, 3, 90, 120)
    assert session.get_inputs()[0].shape == ["batch", 3, 90, 120]
    expected = metamix_zoo.create_model(finished_run)(images).detach()
    np.testing.assert_allclose(
        session.run(None, {"images": images.numpy()})[0], expected, atol=1e-4
    )


def test_export_refuses(finished_run, refused, monkeypatch):
    assert "unknown format" in refused("export", finished_run, "--format=tflite")
    assert ".onnx" in refused("export", finished_run, "--out", finished_run / "model.safetensors")
    assert "--size" in refused("export", finished_run, "--size=0")
    monkeypatch.setitem(sys.modules, "onnxscript", None)
    assert "pip install onnx" in refused("export", finished_run)
