"""A fast step is kept only if it does what the eager one does. Faults stand in for a compiler's."""

import copy
from contextlib import contextmanager
from dataclasses import replace

import pytest
import torch

from metamix_zoo import load_recipe
from metamix_zoo.data.split import everything
from metamix_zoo.data.synthetic import synthetic_dataset
from metamix_zoo.training import accelerate
from metamix_zoo.training.step import new_step

CPU = torch.device("cpu")
SPLIT = synthetic_dataset().train
ROWS = torch.arange(8) * len(SPLIT.labels) // 8
BATCH = SPLIT.images[ROWS], SPLIT.labels[ROWS]


def begun_step(tiny, precision, pair="none_der", seed=0):
    settings = {"train.whiten": True, "train.seed": seed, "model.width": 4}
    if pair == "none_der":  # at its usual weight, the term is within bfloat16's rounding here
        settings["learner.alpha"] = 1.0
    step = new_step(load_recipe(f"{pair}_synthetic", tiny | settings), 6).place(CPU, precision)
    step.begin_task(list(range(6)))
    step.learner.measure_inputs(everything(SPLIT))
    return step


def accelerated(step, candidate, monkeypatch):
    """Whether `candidate` is kept, and the messages. Either way the state must be untouched."""
    before, generator, messages = copy.deepcopy(step.state_dict()), torch.get_rng_state(), []
    monkeypatch.setattr(accelerate, "compile_step", lambda _: candidate)
    chosen = accelerate.accelerate(step, *BATCH, messages.append)
    torch.testing.assert_close(step.state_dict(), before, rtol=0, atol=0)
    assert torch.equal(torch.get_rng_state(), generator)
    assert chosen is (step if messages else candidate)
    return not messages, messages


def tensors(step, word):
    found = [tensor for name, tensor in step.state_dict().items() if word in name]
    assert found, word
    return found


def scaling_updates(word, factor):
    @contextmanager
    def fault(step):
        before = [tensor.clone() for tensor in tensors(step, word)]
        yield
        for tensor, old in zip(tensors(step, word), before, strict=True):
            tensor.copy_(old + factor * (tensor - old))

    return fault


def reading(word, wrong):
    """The step sees `wrong(tensor)` in place of tensors that it only reads."""

    @contextmanager
    def fault(step):
        before = [tensor.clone() for tensor in tensors(step, word)]
        for tensor in tensors(step, word):
            tensor.copy_(wrong(tensor))
        yield
        for tensor, old in zip(tensors(step, word), before, strict=True):
            tensor.copy_(old)

    return fault


@contextmanager
def forgetting_moments(step):
    for tensor in tensors(step, "optimizer.mean"):
        tensor.zero_()
    yield


@contextmanager
def no_dark_replay(step):
    settings = step.learner.settings
    step.learner.settings = replace(settings, alpha=0.0)
    yield
    step.learner.settings = settings


FAULTS = {
    "steps a fifth too long": reading("optimizer.lr", lambda lr: 1.2 * lr),
    "steps a hair too long": reading("optimizer.lr", lambda lr: 1.03 * lr),
    "the rate of the recording": reading("optimizer.lr", lambda lr: torch.tensor(0.003)),
    "no whitening": reading("whitening", lambda matrix: 4 * torch.eye(len(matrix))),
    "other random numbers": reading("key", lambda key: key + 1),
    "one layer is not trained": scaling_updates("layer1.0.conv1.weight", 0),
    "one layer climbs": scaling_updates("layer3.0.conv2.weight", -1),
    "not a number": scaling_updates("layer1.0.bn1.bias", torch.nan),
    "running statistics stand still": scaling_updates("running_var", 0),
    "second moments stand still": scaling_updates("optimizer.square", 0),
    "no image is stored": scaling_updates("buffer.images", 0),
    # These two change nothing in a run's first step.
    "first moments start afresh": forgetting_moments,
    "no replay of logits": no_dark_replay,
}


@pytest.mark.parametrize("fault", FAULTS)
def test_a_wrong_step_is_dropped(fault, tiny, monkeypatch):
    step = begun_step(tiny, torch.float32 if "hair" in fault else torch.bfloat16)

    def wrong(images, labels):
        with FAULTS[fault](step):
            step(images, labels)

    kept, messages = accelerated(step, wrong, monkeypatch)
    assert not kept and len(messages) == 1
    assert "runs eagerly" in messages[0] and "not updated as in the eager step" in messages[0]


def test_a_step_that_keeps_the_batch_it_was_recorded_with_is_dropped(tiny, monkeypatch):
    step = begun_step(tiny, torch.bfloat16)
    assert not accelerated(step, lambda *_: step(*BATCH), monkeypatch)[0]


@pytest.mark.parametrize(("seed", "pair"), list(enumerate(["none_der", "augmix_plus", "ra_clser"])))
def test_a_step_that_only_rounds_differently_is_kept(seed, pair, tiny, monkeypatch):
    step = begun_step(tiny, torch.bfloat16, pair, seed)

    def more_exact(images, labels):
        step.place(CPU, torch.float32)(images, labels)
        step.place(CPU, torch.bfloat16)

    assert accelerated(step, more_exact, monkeypatch) == (True, [])


def test_a_wrong_graph_is_dropped_for_the_step_that_it_recorded(tiny, monkeypatch):
    class OnGpu(torch.Tensor):
        is_cuda = True
        __torch_function__ = torch._C._disabled_torch_function_impl

    def compiled(images, labels):
        step(images, labels)

    step, messages = begun_step(tiny, torch.float32), []
    monkeypatch.setattr(accelerate, "compile_step", lambda _: compiled)
    monkeypatch.setattr(accelerate, "CapturedStep", lambda run, *batch: lambda *_: run(*batch))
    chosen = accelerate.accelerate(step, BATCH[0].as_subclass(OnGpu), BATCH[1], messages.append)
    assert chosen is compiled and len(messages) == 1 and "CUDA graph" in messages[0]
