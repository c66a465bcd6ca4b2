import pytest
import torch
from scipy import optimize, special

from metamix_zoo.augment.chain_facts import FACTS
from metamix_zoo.augment.hardmix import HardMixer, Proposal, sigmoid_with_mean
from metamix_zoo.augment.mixing import random_weights
from metamix_zoo.randomness import Random

CONTEXT = Random.from_seed(0).normal(10)


def proposal(seed, count=16):
    random = Random.from_seed(seed)
    return Proposal(*random_weights(count, random), random.normal(3, 2, count, len(FACTS)))


@pytest.mark.parametrize("seed", range(20))
def test_the_shift_gives_the_mean_whatever_the_logits(seed):
    random = Random.from_seed(seed)
    spread, mean = 10 ** (2 * random.uniform().item() - 1), 0.01 + 0.98 * random.uniform().item()
    logits = (spread * random.normal(2, 2 + 4 * seed) + 30).requires_grad_()
    values = logits.detach().double().numpy()
    shift = optimize.brentq(lambda s: special.expit(values + s).mean() - mean, -200, 200)
    m = sigmoid_with_mean(logits, mean)
    assert m.detach().numpy() == pytest.approx(special.expit(values + shift), abs=1e-4)
    # Nothing that the mixer does can change the mean, so it is given no reason to try.
    assert torch.autograd.grad(m.mean(), logits)[0].abs().max() < 1e-5


def test_an_untrained_mixer_keeps_augmixs_weights_and_the_order_of_its_m():
    drawn = proposal(0)
    w, m, _ = HardMixer(4, 0.2)(CONTEXT, proposal=drawn)
    torch.testing.assert_close(w, drawn.w)
    assert torch.equal(m.flatten().argsort(), drawn.m.flatten().argsort())


def test_the_mixer_finds_the_hard_chains_and_follows_when_they_change():
    torch.manual_seed(0)
    mixer = HardMixer(4, 0.2)
    for fact in (FACTS.index("solarize"), FACTS.index("rotate")):
        for step in range(150):
            drawn = proposal(step)
            w, m, _ = mixer(CONTEXT, proposal=drawn)
            hardness = ((1 - m) * w * drawn.facts[..., fact]).mean()
            mixer.ascend(hardness, 0.1)
        (for_w, for_m), _ = mixer.preferences(CONTEXT)
        assert for_w.argmax() == for_m.argmin() == fact
        assert m.mean().item() == pytest.approx(0.2, abs=1e-5)
