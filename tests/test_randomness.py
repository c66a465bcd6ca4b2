import numpy as np
import torch
from scipy import stats

from metamix_zoo.randomness import Random


def test_draws_have_their_distributions():
    random = Random.from_seed(0)
    assert stats.kstest(random.uniform(50_000), "uniform").pvalue > 0.001
    assert stats.kstest(random.normal(50_000), "norm").pvalue > 0.001
    assert stats.chisquare(random.integers(7, 50_000).bincount()).pvalue > 0.001


def test_streams_of_neighbouring_seeds_steps_and_calls_are_unrelated():
    root = Random.from_seed(0)
    streams = [root, root, Random.from_seed(1), root.fork("a"), root.fork("b")]
    streams += [root.fork(torch.tensor(step)) for step in range(8)]
    correlations = np.corrcoef([stream.uniform(20_000) for stream in streams])
    assert np.abs(correlations - np.eye(len(streams))).max() < 0.03


def test_the_first_draw_is_uniform_across_steps():
    firsts = Random.from_seed(0).fork(torch.arange(20_000)).fork("offer").uniform()
    assert stats.kstest(firsts, "uniform").pvalue > 0.001
    assert abs(np.corrcoef(firsts[1:], firsts[:-1])[0, 1]) < 0.03
