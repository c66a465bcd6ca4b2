"""Fixtures and helpers that several of the zoo's test files use."""

import json
import resource
import signal
from contextlib import contextmanager
from pathlib import Path

import pytest
from safetensors import safe_open

from metamix_zoo.recipe import comparability
from metamix_zoo.zoo import index

CHECKOUT = Path(__file__).parents[2]
NAME = "metamix_der_synthetic.demo"
EMPTY_INDEX = '{"format_version": 1, "models": {}}'
QUICK_EVAL = ("--corruptions=fog", "--severities=1", "--limit=12", "--quiet")


@pytest.fixture(name="zoo")
def empty_zoo(tmp_path, monkeypatch, tiny):
    """The zoo folder of an empty checkout, in which the tiny settings are the recipes' own."""
    folder = tmp_path / "checkout/metamix_zoo/zoo"
    folder.mkdir(parents=True)
    (tmp_path / "checkout/hubconf.py").touch()
    (folder / "index.json").write_text(EMPTY_INDEX)
    monkeypatch.setattr(index, "INDEX", folder / "index.json")
    monkeypatch.setattr(index, "BUNDLED", folder / "weights")
    load = comparability.load_recipe
    monkeypatch.setattr(comparability, "load_recipe", lambda name, given: load(name, tiny | given))
    return folder


def header_of(folder):
    with safe_open(folder / "model.safetensors", "pt") as file:
        return json.loads(file.metadata()["metamix_zoo"])


def contents(folder):
    paths = (path for path in folder.rglob("*") if path.is_file())
    return {path.relative_to(folder).as_posix(): path.read_bytes() for path in paths}


def edit_json(path, change):
    document = json.loads(path.read_text())
    change(document)
    path.write_text(json.dumps(document))


@contextmanager
def full_disk(room):
    """The system refuses to write any file beyond `room` bytes."""
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    handler = signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
    resource.setrlimit(resource.RLIMIT_FSIZE, (room, limits[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
        signal.signal(signal.SIGXFSZ, handler)
