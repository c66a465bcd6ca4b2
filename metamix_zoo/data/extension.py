"""The data of an extension: a new folder, met by what the earlier run was trained and tested on.

An image stays on the side where it first was, and takes the label that the new folder gives it.
"""

from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from metamix_zoo.data.kept import joined
from metamix_zoo.data.own import read_own_folder
from metamix_zoo.data.split import Dataset, Split
from metamix_zoo.data.trained import NOT_FOUND, TrainedImages, look_up
from metamix_zoo.errors import ZooError
from metamix_zoo.recipe.schema import OWN_DATA
from metamix_zoo.text import listed


@dataclass(frozen=True)
class Corrections:
    """What the new folder says about images that the earlier run may hold."""

    identities: np.ndarray
    labels: np.ndarray
    restated: list[int]  # known classes of which it has every earlier training image

    def labels_for(self, images: Tensor, labels: Tensor) -> Tensor:
        """`labels`, with the folder's own for any of the images that it has."""
        found = look_up(Split(images, labels).identities, self.identities, self.labels)
        return torch.where(torch.from_numpy(found == NOT_FOUND), labels, torch.from_numpy(found))


def extended_data(
    path: Path | str, classes: list[str], earlier_test: Split, trained: TrainedImages
) -> tuple[Dataset, Corrections]:
    folder = read_own_folder(path, earlier_test.images.shape[2], classes, "extend")
    images, labels = folder.images, folder.images.row_labels
    # An old run holds images without their colour profiles.
    versions = [images, folder.stored_images()] if trained.old_classes else [images]
    old_labels, others = trained.take(images, lambda: versions[-1])
    earlier_test = trained.unseen(earlier_test)
    was_trained = old_labels != NOT_FOUND
    was_tested = np.any([np.isin(v.identities, earlier_test.identities) for v in versions], 0)
    tested = was_tested | folder.to_test(~was_trained & ~was_tested)
    train, test = images.where(~tested), images.where(tested)
    if not len(train):
        raise ZooError(f"{path} has only images that the earlier run is tested on")
    folder.check_sizes(train, range(len(classes), len(folder.classes)))

    identities = np.concatenate([version.identities for version in versions])
    restated = [] if len(others.old_digests) else np.setdiff1d(old_labels, others.labels).tolist()
    restated = [label for label in restated if label >= 0]
    corrections = Corrections(identities, np.tile(labels, len(versions)), restated)
    test_labels = look_up(earlier_test.identities, identities, corrections.labels)
    changed = (was_trained & (old_labels != labels)).sum()
    changed_tests = ((test_labels != NOT_FOUND) & (test_labels != earlier_test.row_labels)).sum()

    notes = []
    if (was_trained | was_tested).any():
        notes.append(
            f"The earlier run had {was_trained.sum():,} of these for training and "
            f"{was_tested.sum():,} for testing, and they stay on their side; "
            f"{changed:,} and {changed_tests:,} of them get a new label"
        )
    if emptied := [classes[label] for label in restated if label not in train.row_labels]:
        notes.append(f"Every training image of {listed(emptied)} is now in another class")
    return Dataset(
        OWN_DATA,
        folder.classes,
        train,
        joined([earlier_test.where(test_labels == NOT_FOUND), test]),
        folder.describe(train, test, *notes),
        others.adding(train).record(folder.classes),
    ), corrections
