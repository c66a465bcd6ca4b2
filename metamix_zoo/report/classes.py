"""Where a row's models are wrong: Class-IL on the clean images, class by class."""

from dataclasses import dataclass

import numpy as np

from metamix_zoo.data.kept import has_kept_data, read_kept_data
from metamix_zoo.errors import ZooError
from metamix_zoo.report.gallery import as_png
from metamix_zoo.report.grouping import Row
from metamix_zoo.report.plots import HeatMap
from metamix_zoo.report.sources import run_of

_MOST_PAIRS = 10
_LONGEST_NAME = 20
_THUMBNAIL = 128


@dataclass(frozen=True)
class Confusion:
    names: list[str]
    counts: np.ndarray  # true class by predicted class, the mean over seeds

    @classmethod
    def of(cls, row: Row) -> "Confusion | None":
        """None unless every seed's results have classes, which those of format 3 lack."""
        seeds = [result.document.get("classes") for result in row.results]
        if not all(seeds):
            return None
        names = list(dict.fromkeys(name for seed in seeds if seed for name in seed["names"]))
        position = {name: number for number, name in enumerate(names)}
        counts = np.zeros((len(names), len(names)))
        for seed in filter(None, seeds):
            places = [position[name] for name in seed["names"]]
            counts[places, places] += seed["images"]
            for true, predicted, count in seed["confusions"]:
                counts[places[true], places[predicted]] += count
                counts[places[true], places[true]] -= count
        return cls(names, counts / len(seeds))

    @property
    def shares(self) -> np.ndarray:
        """In % of each true class's images; NaN for a class that has none."""
        with np.errstate(invalid="ignore"):
            return 100 * self.counts / self.counts.sum(1, keepdims=True)

    def by_class(self) -> list[tuple[int, str, float, float]]:
        """Number, name, images and accuracy of each class that has images, the worst first."""
        images, accuracy = self.counts.sum(1), self.shares.diagonal()
        order = np.argsort(accuracy, kind="stable")
        return [(n, self.names[n], images[n], accuracy[n]) for n in order if images[n]]

    def pairs(self) -> list[tuple[str, str, float]]:
        """The most frequent mistakes: true class, predicted class and images."""
        wrong = self.counts - np.diag(self.counts.diagonal())
        cells = sorted(np.argwhere(wrong > 0), key=lambda cell: -wrong[*cell])[:_MOST_PAIRS]
        return [(self.names[a], self.names[b], wrong[a, b]) for a, b in cells]

    def plot(self) -> HeatMap:
        numbers = [str(number) for number in range(len(self.names))]
        names = [f"{name[:_LONGEST_NAME]} {number}" for number, name in enumerate(self.names)]
        title = "Confusion matrix (% of each class's clean images)"
        return HeatMap(title, "predicted class", "true class", numbers, names, self.shares.tolist())


@dataclass(frozen=True)
class PicturedMistake:
    png: bytes
    true: str
    predicted: str
    confidence: float  # in %


def mistakes(row: Row) -> list[PicturedMistake]:
    """The first seed's most confident ones, if its run is at hand and keeps its test images."""
    result = row.results[0]
    classes, run = result.document.get("classes"), run_of(result.path)
    if not classes or not classes.get("mistakes"):
        return []
    if result.conditions.other_test or not has_kept_data(run):
        return []
    try:
        images = read_kept_data(run, result.document["model"]["trained_on"]).test.images
    except (ZooError, OSError):
        return []  # the scores stand without their pictures
    return [
        PicturedMistake(
            as_png(images[each["row"]], _THUMBNAIL),
            classes["names"][each["true"]],
            classes["names"][each["predicted"]],
            100 * each["confidence"],
        )
        for each in classes["mistakes"]
    ]
