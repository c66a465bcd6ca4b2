"""The data that belongs to a trained model."""

from dataclasses import replace
from pathlib import Path

import torch

from metamix_zoo.data.datasets import load_dataset
from metamix_zoo.data.kept import KeptData, has_kept_data, read_kept_data, read_trained
from metamix_zoo.data.migration import old_dataset
from metamix_zoo.data.own import read_own_folder
from metamix_zoo.data.split import Dataset, Split
from metamix_zoo.data.trained import TrainedImages
from metamix_zoo.errors import ZooError, unknown
from metamix_zoo.recipe.schema import OWN_DATA
from metamix_zoo.zoo.model import ZooModel


def training_data(model: ZooModel, data_dir: Path | str | None) -> Dataset:
    """The very data that the model was trained on."""
    data = model.recipe.data
    dataset = old_dataset(model.config, data_dir) or load_dataset(
        data.name, data_dir, data.size, data.own
    )
    if dataset.train.fingerprint != model.config["data"]["train_fingerprint"]:
        raise ZooError(
            f"{model.name} was trained on other images than these; pass its own with --data-dir"
        )
    return dataset


def kept_data(model: ZooModel) -> KeptData | None:
    if model.folder and has_kept_data(model.folder):
        return read_kept_data(model.folder, model.config["data"])
    return None


def scoring_data(model: ZooModel, data_dir: Path | str | None) -> Dataset:
    """Data whose test split has the model's class ids and none of its training images."""
    data = model.recipe.data
    if data.name != OWN_DATA:
        return _with_class_ids(model, load_dataset(data.name, data_dir, data.size, data.own))
    kept = kept_data(model)
    trained = read_trained(model.config, kept)
    if data_dir is not None:
        return _unseen_in_folder(model, data_dir, trained)
    if kept is None:
        raise ZooError("this model keeps no test images; pass class folders with --data-dir")
    # An old run may have trained on one of its test images under another label.
    return _test_only(model, (trained or TrainedImages()).unseen(kept.test))


def _with_class_ids(model: ZooModel, dataset: Dataset) -> Dataset:
    """Another copy of a data set may list its classes in another order, or only some of them."""
    classes, test = model.class_names, dataset.test
    if classes == [*dataset.classes]:
        return dataset
    if test.fingerprint != model.config["data"]["test_fingerprint"]:  # else only names differ
        if others := [name for name in dataset.classes if name not in classes]:
            raise unknown("class", others[0], classes)
        ids = torch.tensor([classes.index(name) for name in dataset.classes])
        test = replace(test, labels=ids[test.labels])
    return replace(dataset, classes=tuple(classes), test=test)


def _unseen_in_folder(model: ZooModel, path: Path | str, trained: TrainedImages | None) -> Dataset:
    if trained is None and (original := old_dataset(model.config, path)):
        return _test_only(model, TrainedImages.of(original.train).unseen(original.test))
    classes = model.class_names
    folder = read_own_folder(path, model.recipe.data.size, classes, "score")
    if len(folder.classes) > len(classes):
        raise unknown("class", folder.classes[len(classes)], classes)
    if trained is None and not folder.layout.test:
        raise ZooError(
            f"this model does not record which images it trained on, so {path} may have some; "
            "score the run folder that it came from, or move images that it never saw into "
            f"{Path(path, 'test', 'CLASS')}"
        )
    test = (trained or TrainedImages()).unseen(folder.images, folder.stored_images)
    seen = len(folder.images) - len(test)
    notes = [f"Left out: images that the model trained on ({seen:,})"] if seen else []
    return _test_only(model, test, folder.describe(None, test, *notes))


def _test_only(model: ZooModel, test: Split, notes: tuple[str, ...] = ()) -> Dataset:
    if not len(test):
        raise ZooError("the model trained on every image there; pass others with --data-dir")
    nothing = Split(test.images[:0], test.labels[:0])
    return Dataset(OWN_DATA, tuple(model.class_names), nothing, test, notes)
