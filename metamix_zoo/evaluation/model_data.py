"""The data that belongs to a trained model."""

from pathlib import Path

from metamix_zoo.data.datasets import load_dataset
from metamix_zoo.data.kept import has_kept_data, read_kept_data
from metamix_zoo.data.own import read_own_folder
from metamix_zoo.data.split import Dataset, Split
from metamix_zoo.errors import ZooError, unknown
from metamix_zoo.recipe.schema import OWN_DATA
from metamix_zoo.zoo.model import ZooModel


def training_data(model: ZooModel, data_dir: Path | str | None) -> Dataset:
    """The very data that the model was trained on."""
    data = model.recipe.data
    dataset = load_dataset(data.name, data_dir, data.size)
    if dataset.train.fingerprint != model.config["data"]["train_fingerprint"]:
        raise ZooError(
            f"{model.name} was trained on other images than these; pass its own with --data-dir"
        )
    return dataset


def scoring_data(model: ZooModel, data_dir: Path | str | None) -> Dataset:
    """Data whose test split has the model's class ids and none of its training images."""
    data, classes = model.recipe.data, tuple(model.class_names)
    if data.name != OWN_DATA:
        return load_dataset(data.name, data_dir, data.size)
    kept = None
    if model.folder and has_kept_data(model.folder):
        kept = read_kept_data(model.folder, model.config["data"])
    if data_dir is None:
        if kept is None:
            raise ZooError("this model keeps no test images; pass class folders with --data-dir")
        test = kept.test
    else:
        folder = read_own_folder(data_dir, data.size, classes)
        if len(folder.classes) > len(classes):
            raise unknown("class", folder.classes[len(classes)], classes)
        if kept is None:
            test = folder.test or folder.as_dataset().test
        else:
            test = (folder.test or folder.images).without(kept.trained)
        if not len(test):
            raise ZooError(f"the model trained on every image in {data_dir}, so none can test it")
    return Dataset(OWN_DATA, classes, Split(test.images[:0], test.labels[:0]), test)
