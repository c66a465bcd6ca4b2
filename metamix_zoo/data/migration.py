"""A user's folder as runs of formats 1 to 3 read it, so that their fingerprints still match."""

import os
from dataclasses import replace
from pathlib import Path

import numpy as np

from metamix_zoo.data.kept import has_kept_data, read_kept_data
from metamix_zoo.data.layout import Layout
from metamix_zoo.data.own import TEST_SHARE, with_layout
from metamix_zoo.data.split import Dataset, everything, hold_out
from metamix_zoo.data.tree import Folder, scan
from metamix_zoo.documents import Config, read_config
from metamix_zoo.recipe.schema import OWN_DATA

_ADDED_SINCE = (".hif", ".jp2", ".mpo", ".pbm", ".pnm")


def old_dataset(config: Config, folder: Path | str | None) -> Dataset | None:
    """What an old model trained on, if it is one and `folder` has exactly those images."""
    dataset = _read_as_before(config, folder)
    return dataset if dataset and _is_trained_on(dataset, config) else None


def old_run_dataset(run: Path, folder: Path | str | None) -> Dataset | None:
    """The data to resume with, if `run` is an old run or extension that began on `folder`."""
    if not has_kept_data(run):
        return None
    config = read_config(run / "config.json")
    if (dataset := _read_as_before(config, folder)) is None:
        return None
    kept = read_kept_data(run, config["data"])
    train = dataset.train.where(~np.isin(dataset.train.digests, kept.test.digests))
    dataset = replace(dataset, train=train, test=kept.test)
    return dataset if _is_trained_on(dataset, config) else None


def _is_trained_on(dataset: Dataset, config: Config) -> bool:
    return dataset.train.fingerprint == config["data"]["train_fingerprint"]


def _read_as_before(config: Config, path: Path | str | None) -> Dataset | None:
    path = path or os.environ.get("METAMIX_ZOO_DATA")
    if "trained_images" in config or config["data"]["name"] != OWN_DATA or not path:
        return None
    if not (path := Path(path).expanduser()).is_dir():
        return None
    layout, classes = _old_layout(scan(path)), config["label_names"]
    if not layout.train or not {*layout.train, *layout.test} <= set(classes):
        return None
    folder = with_layout(layout, config["recipe"]["data"]["size"], classes)
    every = folder.read(as_stored=True)
    tested = np.arange(len(every)) < folder.test_files
    if not layout.test:
        tested[hold_out(everything(every), TEST_SHARE)[1].rows.numpy()] = True
    test = every.where(tested)
    return Dataset(
        OWN_DATA, folder.classes, every.where(~np.isin(every.digests, test.digests)), test
    )


def _old_layout(root: Folder) -> Layout:
    for folder in root.walk():
        folder.images = [file for file in folder.images if file.suffix.lower() not in _ADDED_SINCE]
    inside = {child.name.lower(): child for child in root.children}

    def first(*names: str) -> Folder | None:
        return next((inside[name] for name in names if name in inside), None)

    train, test = first("train", "training"), first("test", "testing", "val", "valid", "validation")
    if train is None or train.images:
        train, test = root, None
    return Layout(root, *({c.name: c for c in split.children} for split in (train, test) if split))
