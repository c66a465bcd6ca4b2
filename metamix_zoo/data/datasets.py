"""Our data sets, found in a folder or downloaded, and loading any registered one."""

import os
import sys
from collections.abc import Mapping
from contextlib import nullcontext
from pathlib import Path
from typing import Any

from metamix_zoo.data.benchmarks import SOURCES, HubDataset
from metamix_zoo.data.examples import as_split
from metamix_zoo.data.folders import read_class_folders
from metamix_zoo.data.own import read_own_folder
from metamix_zoo.data.pickles import read_batches, read_entries
from metamix_zoo.data.split import Dataset, Split
from metamix_zoo.data.synthetic import synthetic_dataset
from metamix_zoo.data.tiny_imagenet import read_tiny_imagenet
from metamix_zoo.data.tree import subfolders
from metamix_zoo.errors import ZooError, explained
from metamix_zoo.recipe.parts import part
from metamix_zoo.recipe.registry import find, is_ours, register_dataset
from metamix_zoo.recipe.schema import OWN_DATA, DataSettings

_Found = tuple[tuple[str, ...], Split, Split]
_MISSPELT_ON_THE_HUB = {"cra": "crab"}


def load_dataset(
    name: str,
    data_dir: Path | str | None = None,
    size: int | None = None,
    own: Mapping[str, Any] | None = None,
) -> Dataset:
    """From `data_dir`, else from $METAMIX_ZOO_DATA, else from the Hub. `own` are its settings."""
    given = data_dir or os.environ.get("METAMIX_ZOO_DATA")
    size = size or part("data", name).get("data", {}).get("size", DataSettings.size)
    folder = Path(given).expanduser() if given else None
    failure = (
        f"cannot load the data set {name} {f'from {folder}' if folder else 'without --data-dir'}"
    )
    with nullcontext() if is_ours("data", name) else explained(failure):
        found = find("data", name).code(folder, size, **own or {})
        if isinstance(found, Dataset):
            return found
        if not isinstance(found, tuple) or len(found) != 3:
            raise ZooError(f"{name} must return its class names, training and test examples")
        classes = tuple(map(str, found[0]))
        train, test = (as_split(examples, size) for examples in found[1:])
    for split in (train, test):
        if not len(split) or split.labels.min() < 0 or split.labels.max() >= len(classes):
            raise ZooError(
                f"the {name} data{f' in {given}' if given else ''} has an empty split, or labels "
                f"outside 0..{len(classes) - 1}"
            )
    return Dataset(name, classes, train, test)


@register_dataset("synthetic")
def _synthetic(folder: Path | None, size: int) -> Dataset:
    return synthetic_dataset()


@register_dataset(OWN_DATA)
def _own_folder(folder: Path | None, size: int) -> Dataset:
    if folder is None:
        raise ZooError("name the folder of class folders with --data-dir")
    return read_own_folder(folder, size).as_dataset()


@register_dataset("tinyimagenet")
def _tiny_imagenet(folder: Path | None, size: int) -> _Found:
    found = folder and folder.is_dir() and read_tiny_imagenet(folder, size)
    if not found:
        raise ZooError(
            "unzip tiny-imagenet-200.zip, and pass the folder with --data-dir or METAMIX_ZOO_DATA"
        )
    return found


def _register_benchmark(name: str, source: HubDataset) -> None:
    @register_dataset(name)
    def load(folder: Path | None, size: int) -> _Found:
        folder = folder or _download(name, source)
        if not folder.is_dir():
            raise ZooError(f"the data folder {folder} does not exist")
        found = _find(name, source, folder, size)
        _check_class_count(found[0], source, folder)
        return found


for _name, _source in SOURCES.items():
    _register_benchmark(_name, _source)


def _find(name: str, source: HubDataset, folder: Path, size: int) -> _Found:
    roots = [folder / name, folder / source.repo.partition("/")[2], folder]
    for root in filter(Path.is_dir, roots):
        for read in (_from_torchvision, _from_parquet, _from_class_folders):
            if found := read(source, root, size):
                return found
    raise ZooError(f"{name} is not in {folder}; expected {_layouts(source)}")


def _layouts(source: HubDataset) -> str:
    torchvision = f"torchvision's {source.torchvision.folder}/, " if source.torchvision else ""
    return (
        f"{torchvision}{source.folder}/train-*.parquet from huggingface.co/datasets/{source.repo}, "
        "or class folders in train/ and test/"
    )


def _from_torchvision(source: HubDataset, root: Path, size: int) -> _Found | None:
    layout = source.torchvision
    if layout is None:
        return None
    folder = root if (root / layout.meta_file).is_file() else root / layout.folder
    if not folder.is_dir():
        return None
    (classes,) = read_entries(folder / layout.meta_file, layout.names_key)
    train = read_batches([folder / file for file in layout.train_files], layout.label_key)
    return tuple(classes), train, read_batches([folder / layout.test_file], layout.label_key)


def _from_parquet(source: HubDataset, root: Path, size: int) -> _Found | None:
    folder = root / source.folder if (root / source.folder).is_dir() else root
    train_files, test_files = (
        sorted(folder.glob(f"{prefix}-*.parquet")) for prefix in ("train", source.test_prefix)
    )
    if not train_files:
        return None
    if not test_files:
        raise ZooError(f"{folder} has no {source.test_prefix}-*.parquet, which is the test set")
    from metamix_zoo.data.parquet import read_parquet  # pyarrow is slow to import

    train, classes = read_parquet(train_files, source.image_column, source.label_column, size)
    test, _ = read_parquet(test_files, source.image_column, source.label_column, size)
    return tuple(_MISSPELT_ON_THE_HUB.get(name, name) for name in classes), train, test


def _from_class_folders(source: HubDataset, root: Path, size: int) -> _Found | None:
    splits = subfolders(root)
    test = next((splits[n] for n in (source.test_prefix, "test", "val") if n in splits), None)
    if "train" not in splits or test is None:
        return None
    classes = tuple(subfolders(splits["train"]))
    _check_class_count(classes, source, root)
    train = read_class_folders(splits["train"], classes, size)
    return classes, train, read_class_folders(test, classes, size)


def _check_class_count(classes: tuple[str, ...], source: HubDataset, folder: Path) -> None:
    if len(classes) != source.classes:
        raise ZooError(
            f"the data in {folder} has {len(classes)} classes, but {source.repo} has "
            f"{source.classes}"
        )


def _download(name: str, source: HubDataset) -> Path:
    from huggingface_hub import snapshot_download

    patterns = [f"{source.folder}/{prefix}-*.parquet" for prefix in ("train", source.test_prefix)]
    if source.notice:
        print(f"{source.repo}: {source.notice}", file=sys.stderr)
    try:
        return Path(
            snapshot_download(
                source.repo, repo_type="dataset", revision=source.revision, allow_patterns=patterns
            )
        )
    except Exception as error:  # the client passes on its HTTP library's errors, which vary
        raise ZooError(
            f"cannot download {name} ({type(error).__name__}); pass --data-dir or set "
            f"METAMIX_ZOO_DATA to a folder with {_layouts(source)}"
        ) from error
