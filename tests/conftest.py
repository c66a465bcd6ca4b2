import os
import shutil
from collections import namedtuple
from pathlib import Path

import pytest

import metamix_zoo
from metamix_zoo.cli.main import run

# 3 tasks of 4 steps on a network of 11,000 parameters.
TINY = {
    "model.width": 2,
    "train.epochs": 2,
    "train.batch_size": 8,
    "train.precision": "float32",
    "data.train_per_class": 8,
    "learner.buffer_size": 20,
}
REAL_DATA = os.environ.get("METAMIX_ZOO_DATA")
Output = namedtuple("Output", "status out err")


@pytest.fixture(scope="session", autouse=True)
def private_environment(tmp_path_factory):
    os.environ.pop("METAMIX_ZOO_DATA", None)
    os.environ["METAMIX_ZOO_CACHE"] = str(tmp_path_factory.mktemp("cache"))


@pytest.fixture(scope="session")
def real_data():
    """The folder with CIFAR-10 and CIFAR-100."""
    if not REAL_DATA:
        pytest.skip("set METAMIX_ZOO_DATA to a folder with CIFAR")
    return Path(REAL_DATA)


@pytest.fixture(scope="session")
def tiny():
    """Overrides that make a synthetic recipe train in about a second."""
    return dict(TINY)


@pytest.fixture(scope="session")
def tiny_options():
    return [f"--set={key}={value}" for key, value in TINY.items()]


@pytest.fixture(scope="session")
def _finished_run(tmp_path_factory):
    folder = tmp_path_factory.mktemp("finished") / "run"
    metamix_zoo.train(
        "metamix_der_synthetic", folder, overrides=TINY, keep_tasks=True, device="cpu", quiet=True
    )
    return folder


@pytest.fixture
def finished_run(_finished_run, tmp_path):
    """A private copy of a tiny finished MetaMix run."""
    return shutil.copytree(_finished_run, tmp_path / "run")


@pytest.fixture
def cli(capsys, tmp_path, monkeypatch):
    """Runs a command line in this process, in an empty working directory."""
    monkeypatch.chdir(tmp_path)

    def call(*arguments):
        capsys.readouterr()
        status = run([str(argument) for argument in arguments])
        return Output(status, *capsys.readouterr())

    return call


@pytest.fixture
def refused(cli):
    """Runs a command line that must fail with one line, and returns that line."""

    def call(*arguments):
        status, _, err = cli(*arguments)
        assert status != 0
        assert err.startswith("Error: ") and err.count("\n") == 1, err
        return err

    return call
