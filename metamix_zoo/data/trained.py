"""Which images a model has trained on, as hashes from which no image can be recovered."""

import hashlib
from base64 import urlsafe_b64decode, urlsafe_b64encode
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

import numpy as np

from metamix_zoo.data.split import DIGEST, IDENTITY, Split, with_label
from metamix_zoo.documents import ImageHashes

NOT_FOUND, NO_CLASS = -1, -2


@dataclass(frozen=True)
class TrainedImages:
    identities: np.ndarray = field(default_factory=lambda: np.empty(0, IDENTITY))
    labels: np.ndarray = field(default_factory=lambda: np.empty(0, int))
    # Formats 1 to 3 hashed an image, without its colour profile, together with one of so many
    # labels. Those hashes cannot be converted, so extensions of such a run carry them on.
    old_digests: np.ndarray = field(default_factory=lambda: np.empty(0, DIGEST))
    old_classes: int = 0

    @classmethod
    def of(cls, train: Split) -> "TrainedImages":
        return cls(train.identities, train.row_labels)

    @classmethod
    def from_record(cls, record: ImageHashes, classes: Sequence[str]) -> "TrainedImages":
        ids = {name: label for label, name in enumerate(classes)}
        groups = [_decoded(text, IDENTITY) for text in record["classes"].values()]
        labels = [ids.get(name, NO_CLASS) for name in record["classes"]]
        return cls(
            np.concatenate(groups),
            np.repeat(labels, [len(group) for group in groups]),
            _decoded(record.get("old_digests", ""), DIGEST),
            record.get("old_classes", 0),
        )

    def record(self, classes: Sequence[str]) -> ImageHashes:
        """Images of a class that the model no longer has are under the name ""."""
        names = dict(enumerate(classes)) | {NO_CLASS: ""}
        present = np.unique(self.labels).tolist()
        by_class = {names[c]: _encoded(self.identities[self.labels == c]) for c in present}
        if not self.old_classes:
            return {"classes": by_class}
        old = _encoded(self.old_digests)
        return {"classes": by_class, "old_digests": old, "old_classes": self.old_classes}

    def take(
        self, images: Split, stored: Callable[[], Split] | None = None
    ) -> tuple[np.ndarray, "TrainedImages"]:
        """The label that each image was trained with, or NOT_FOUND; and all the other images.

        `stored` gives the same rows without their colour profiles, if that is other pixels.
        """
        labels = look_up(images.identities, self.identities, self.labels)
        old = set(self.old_digests.view("V16").tolist())
        if old:
            split, matched = stored() if stored else images, set()
            pixels = split.images.numpy()
            for position, row in enumerate(split.rows.tolist()):
                hashed = hashlib.sha256(pixels[row].tobytes())
                for label in range(self.old_classes):
                    if (digest := with_label(hashed, label)) in old:
                        matched.add(digest)
                        labels[position] = label
            old -= matched
        rest = ~np.isin(self.identities, images.identities)
        old_digests = np.array(sorted(old), DIGEST)
        return labels, TrainedImages(
            self.identities[rest], self.labels[rest], old_digests, self.old_classes
        )

    def unseen(self, images: Split, stored: Callable[[], Split] | None = None) -> Split:
        return images.where(self.take(images, stored)[0] == NOT_FOUND)

    def adding(self, train: Split) -> "TrainedImages":
        identities = np.concatenate([self.identities, train.identities])
        labels = np.concatenate([self.labels, train.row_labels])
        return TrainedImages(identities, labels, self.old_digests, self.old_classes)


def look_up(wanted: np.ndarray, identities: np.ndarray, labels: np.ndarray) -> np.ndarray:
    """The label of each of `wanted` among `identities`, or NOT_FOUND."""
    table = dict(zip(identities.tolist(), labels.tolist(), strict=True))
    return np.array([table.get(identity, NOT_FOUND) for identity in wanted.tolist()], int)


def _encoded(hashes: np.ndarray) -> str:
    return urlsafe_b64encode(np.sort(hashes).tobytes()).decode()


def _decoded(text: str, kind: str) -> np.ndarray:
    return np.frombuffer(urlsafe_b64decode(text), kind)
