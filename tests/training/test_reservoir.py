import pytest
import torch
from scipy import stats

from metamix_zoo.learners.buffer import Reservoir
from metamix_zoo.randomness import Random


def fill(capacity, batch, total, seed):
    reservoir = Reservoir(capacity, labels=torch.tensor(0), images=torch.zeros(2))
    for labels in torch.arange(total).split(batch):
        images = labels[:, None].expand(-1, 2).float()
        reservoir.offer(Random.from_seed(seed).fork(int(labels[0])), labels=labels, images=images)
    return reservoir


@pytest.mark.parametrize(("capacity", "batch"), [(5, 4), (7, 7), (20, 3), (3, 16)])
def test_a_batch_is_offered_as_if_one_by_one(capacity, batch):
    for seed in range(10):
        expected = []
        for start in range(0, 5 * batch, batch):
            bits = Random.from_seed(seed).fork(start).bits(batch).tolist()
            for n, drawn in enumerate(bits, start):
                if n < capacity:
                    expected.append(n)
                elif (slot := int(drawn / 2**32 * (n + 1))) < capacity:
                    expected[slot] = n
        reservoir = fill(capacity, batch, 5 * batch, seed)
        assert reservoir.labels[: len(expected)].tolist() == expected
        assert torch.equal(reservoir.images[:, 1].long(), reservoir.labels)


def test_every_example_is_equally_likely_to_be_kept():
    kept = torch.cat([fill(10, 8, 64, seed).labels for seed in range(300)])
    assert stats.chisquare(kept.bincount(minlength=64)).pvalue > 0.001


def test_a_draw_is_uniform_over_the_filled_slots_without_replacement():
    reservoir = fill(50, 4, 12, seed=0)
    draws = torch.stack([reservoir.draw(8, Random.from_seed(seed)) for seed in range(300)])
    assert all(len(draw.unique()) == 8 for draw in draws)
    assert draws.max() == 11
    assert stats.chisquare(draws[:, 0].bincount()).pvalue > 0.001
