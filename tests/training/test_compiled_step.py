import copy
import shutil
from dataclasses import replace

import pytest
import torch
import torch._dynamo

from metamix_zoo import load_recipe
from metamix_zoo.augment import operations
from metamix_zoo.data.split import everything
from metamix_zoo.data.synthetic import synthetic_dataset
from metamix_zoo.devices import exact_float32
from metamix_zoo.randomness import Random
from metamix_zoo.recipe.registry import names
from metamix_zoo.training import accelerate
from metamix_zoo.training import step as step_module

SPLIT = synthetic_dataset().train
BATCHES = list(zip(SPLIT.images.split(8), SPLIT.labels.split(8), strict=True))[:4]
PAIRS = [f"{a}_{learner}" for learner in names("learner") for a in names("augmentation")]
needs_cuda = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
needs_compiler = pytest.mark.skipif(not shutil.which("g++"), reason="needs a C++ compiler")
# Every kind of step and of augmentation once.
COVERING = [
    "hardmix_der",
    "metamix_der",
    "augmix_plus",
    "none_der",
    "at_erace",
    "ra_clser",
    "maxup_der",
    "deepaugment_er",
]


def new_step(pair, tiny, optimizer="sgd"):
    own = {"at": {"augmentation.steps": 1}, "metamix": {"augmentation.mixer_lr": 0.05}}
    settings = tiny | own.get(pair.partition("_")[0], {}) | {"train.optimizer": optimizer}
    if pair.endswith(("finetune", "joint")):
        del settings["learner.buffer_size"]
    recipe = load_recipe(f"{pair}_synthetic", settings | {"train.whiten": pair == "augmix_plus"})
    if pair == "augmix_plus":
        kept = replace(recipe.model, pretrained="as/if", keep_pretrained_statistics=True)
        recipe = replace(recipe, model=kept)
    torch.compiler.reset()
    # In float32, rounding flips a few ReLUs, which would hide real differences of that size.
    step = step_module.new_step(recipe, 6).double()
    step.begin_task(list(range(6)))
    step.learner.measure_inputs(everything(SPLIT))
    return step


def assert_steps_agree(step, run, eager, device="cpu"):
    """Step by step from equal states, since training blows up rounding differences."""
    for images, labels in BATCHES:
        before = copy.deepcopy(eager.state_dict())
        step.load_state_dict(before)
        run(images.to(device), labels.to(device))
        eager(images, labels)
        for name, expected in eager.state_dict().items():
            actual = step.state_dict()[name].cpu()
            if expected.is_floating_point():
                change = (expected - before[name]).norm()
                assert (actual - expected).norm() <= 1e-3 * change + 1e-9, name
            else:
                assert torch.equal(actual, expected), name


@pytest.mark.parametrize("pair", PAIRS)
def test_the_step_reads_no_value_on_the_host_and_keeps_its_tensors(pair, tiny):
    # Meta tensors have no values: .item(), nonzero() and a branch on a tensor all raise.
    step = new_step(pair, tiny).place(torch.device("meta"), torch.float32)
    tensors = step.state_dict(keep_vars=True)
    step(*(tensor.to("meta") for tensor in BATCHES[0]))
    assert all(now is tensors[name] for name, now in step.state_dict(keep_vars=True).items())


@pytest.mark.slow
@pytest.mark.parametrize("pair", COVERING)
def test_the_step_is_one_graph_that_equals_eager(pair, tiny):
    step = new_step(pair, tiny, "adamw" if pair in ("none_der", "augmix_plus") else "sgd")
    # A graph break raises too, since the step is compiled with fullgraph.
    with torch._dynamo.config.patch(error_on_recompile=True):
        assert_steps_agree(step, accelerate.compile_step(step, "aot_eager"), copy.deepcopy(step))


@pytest.mark.slow
@needs_compiler
def test_generated_code_equals_eager(tiny):
    step = new_step("none_der", tiny)
    assert_steps_agree(step, accelerate.compile_step(step), copy.deepcopy(step))


@pytest.mark.slow
@needs_compiler
@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=needs_cuda)])
def test_generated_code_gives_the_nine_operations_to_a_level(device):
    random = Random.from_seed(0)
    arguments = SPLIT.images[:90], torch.arange(90)[None] % 10, 6 * random.uniform(1, 90) - 3
    compiled = torch.compile(operations.apply_in_turn, fullgraph=True)
    result = compiled(*(tensor.to(device) for tensor in arguments)).cpu()
    error = (result.int() - operations.apply_in_turn(*arguments)).abs()
    assert error.max() <= 1 and error.count_nonzero() < 0.001 * error.numel()


@needs_cuda
@pytest.mark.parametrize("pair", COVERING)
def test_the_captured_cuda_step_equals_the_cpus(pair, tiny, monkeypatch):
    # One warped pixel rounded the other way is enough to change the tiny network's gradients.
    monkeypatch.setattr(operations, "_warp", lambda images, *_: images.flip(2))
    step = new_step(pair, tiny)
    eager = copy.deepcopy(step)
    example = (tensor.cuda() for tensor in BATCHES[0])
    with exact_float32(torch.device("cuda")):
        run = accelerate.accelerate(step.cuda(), *example, warn=pytest.fail)
        assert_steps_agree(step, run, eager, "cuda")


def test_a_failed_compile_is_reported_and_leaves_the_state_as_it_was(tiny, monkeypatch):
    step = new_step("none_der", tiny)
    before, messages = copy.deepcopy(step.state_dict()), []

    def failing_halfway(images, labels):
        step(images, labels)
        raise RuntimeError("no compiler\nand a long trace")

    monkeypatch.setattr(accelerate, "compile_step", lambda _: failing_halfway)
    assert accelerate.accelerate(step, *BATCHES[0], messages.append) is step
    assert messages == ["compiling the step failed, so it runs eagerly (RuntimeError: no compiler)"]
    torch.testing.assert_close(step.state_dict(), before, rtol=0, atol=0)
