import random

import pytest
import torch

from metamix_zoo import ZooError, load_recipe
from metamix_zoo.data.synthetic import synthetic_dataset
from metamix_zoo.data.tasks import build_task_map
from metamix_zoo.training.schedule import Schedule

DATA = synthetic_dataset()


def schedule(**settings):
    overrides = {key.replace("__", "."): value for key, value in settings.items()}
    return Schedule(load_recipe("none_der_synthetic", overrides), DATA)


def test_each_epoch_shows_all_of_its_task_and_nothing_held_out():
    plan = schedule(
        data__tasks=[3, 2, 1], data__validation=0.1, train__epochs=3, train__lr_drops=[1, 2]
    )
    assert plan.scored.labels.bincount().tolist() == [32] * 6
    held, step, orders = set(plan.scored.rows.tolist()), 0, set()
    for classes in ([0, 1, 2], [3, 4], [5]):
        for expected_lr in (3e-3, 3e-4, 3e-5):
            batches, lr = plan.rest_of_epoch(step)
            assert torch.equal(plan.rest_of_epoch(step + 2)[0], batches[2:])
            wanted = {row for row in range(len(DATA.train)) if DATA.train.labels[row] in classes}
            assert set(batches.flatten().tolist()) == wanted - held
            assert lr == pytest.approx(expected_lr)
            orders.add(tuple(batches[0].tolist()))
            step += len(batches)
    assert step == plan.total_steps and len(orders) == 9


def test_the_validation_split_is_the_same_for_every_seed():
    a, b = (schedule(data__validation=0.2, train__seed=seed) for seed in (0, 1))
    assert torch.equal(a.scored.rows, b.scored.rows)


def test_any_task_layout_holds_each_class_once():
    draws = random.Random(0)
    for _ in range(100):
        classes = [str(i) for i in range(draws.randint(1, 40))]
        count, seed = draws.randint(1, len(classes)), draws.choice([None, draws.randrange(99)])
        tasks = build_task_map(classes, count, seed)
        order = [c for task in tasks for c in task]
        assert (order if seed is None else sorted(order)) == list(range(len(classes)))
        assert len(tasks) == count and max(map(len, tasks)) - min(map(len, tasks)) <= 1


def test_a_shuffled_order_follows_the_seed():
    orders = [schedule(data__shuffle_classes=True, train__seed=seed).tasks for seed in (0, 0, 1)]
    assert orders[0] == orders[1] != orders[2]


@pytest.mark.parametrize(
    ("layout", "message"),
    [
        (7, "only 6 classes"),
        ([3, 2], "adds up to 5"),
        ([["disc"], ["rng"]], "did you mean 'ring'"),
        ([["disc"], ["disc"]], "'disc' 2 times"),
    ],
)
def test_a_layout_that_does_not_fit_is_refused(layout, message):
    with pytest.raises(ZooError, match=message):
        schedule(data__tasks=layout)
