"""Where a model is wrong: accuracy by class, confusions and its most confident mistakes."""

from collections.abc import Sequence

import torch
from torch import Tensor

from metamix_zoo.documents import ClassScores, Mistake
from metamix_zoo.evaluation.scoring import Tally, accuracy_by, mean_of_known

_MISTAKES = 24


def class_scores(answers: Tally, names: Sequence[str], rows: Tensor | None) -> ClassScores:
    """Class-IL. Mistakes are listed if `rows` says where the run keeps each image."""
    labels, chosen, _, confidence = answers.answers()
    wrong = chosen != labels
    accuracy = accuracy_by(labels, ~wrong, len(names))
    cells, counts = (labels * len(names) + chosen)[wrong].unique(return_counts=True)
    confusions = torch.stack([cells // len(names), cells % len(names), counts], 1)
    scores: ClassScores = {
        "names": list(names),
        "images": labels.bincount(minlength=len(names)).tolist(),
        "accuracy": accuracy,
        "balanced_accuracy": mean_of_known(accuracy),
        "confusions": confusions[counts.argsort(descending=True, stable=True)].tolist(),
    }
    if rows is not None:
        by_confidence = confidence.argsort(descending=True, stable=True)
        scores["mistakes"] = [
            Mistake(
                row=int(rows[image]),
                true=int(labels[image]),
                predicted=int(chosen[image]),
                confidence=round(float(confidence[image]), 4),
            )
            for image in by_confidence[wrong[by_confidence]][:_MISTAKES]
        ]
    return scores
