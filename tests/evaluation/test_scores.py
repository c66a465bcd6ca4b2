import random
from statistics import fmean

import pytest
import torch

from metamix_zoo import ZooError
from metamix_zoo.evaluation.metrics import summarise
from metamix_zoo.evaluation.scoring import calibration_error, score


@pytest.mark.parametrize("seed", range(20))
def test_scores_equal_a_count_by_hand_for_any_task_map(seed):
    draws = random.Random(seed)
    classes = draws.sample(range(12), draws.randint(2, 11))
    cuts = sorted(draws.sample(range(1, len(classes)), draws.randint(0, len(classes) - 1)))
    tasks = [classes[a:b] for a, b in zip([0, *cuts], [*cuts, None], strict=True)]
    labels = torch.tensor(draws.choices(classes, k=30))
    logits = torch.randn(30, 12, generator=torch.Generator().manual_seed(seed))
    result = score(lambda x: x, zip(logits.split(7), labels.split(7), strict=True), tasks)

    assert sum(result["by_task"]["images"]) == 30
    for scenario in ("class_il", "task_il"):
        expected = []
        for task in tasks:
            options = classes if scenario == "class_il" else task
            hits = [
                100 * (max(options, key=row.__getitem__) == label)
                for row, label in zip(logits.tolist(), labels.tolist(), strict=True)
                if label in task
            ]
            expected.append(fmean(hits) if hits else None)
        assert result["by_task"][scenario] == pytest.approx(expected)
        assert result[scenario] == pytest.approx(fmean(x for x in expected if x is not None))


def test_logits_that_are_not_numbers_are_not_scored():
    with pytest.raises(ZooError, match="not finite"):
        score(lambda x: x, [(torch.full((1, 2), torch.nan), torch.tensor([0]))], [[0, 1]])


def test_calibration_error_weighs_each_bins_gap():
    confidence = torch.tensor([0.95, 0.95, 0.95, 1.0, 0.5, 0.5]).double()
    hits = torch.tensor([1, 1, 0, 1, 1, 1]).double()
    expected = 4 / 6 * (0.9625 - 0.75) + 2 / 6 * (1 - 0.5)
    assert calibration_error(confidence, hits) == pytest.approx(100 * expected)


def test_metrics_of_a_worked_matrix():
    assert summarise([[80], [90, 70], [60, 75, 99]]) == {
        "average_accuracy": 78,
        "backward_transfer": (-20 + 5) / 2,
        "forgetting": (30 - 5) / 2,
    }


def test_what_is_undefined_is_none():
    assert summarise([[80]]) == {
        "average_accuracy": 80,
        "backward_transfer": None,
        "forgetting": None,
    }
    assert summarise([[None], [None, 50], [None, 40, 60]])["forgetting"] == 10
    assert set(summarise([]).values()) == {None}
