"""Training steps, against the bare network and the plain baseline."""

import time
from collections.abc import Callable, Iterator
from functools import partial
from itertools import product

import torch

from benchmarks.bare import batch_ms, passes
from benchmarks.stock import CLASSES, PlainTrainer
from benchmarks.timing import Row, best_ms, pictures
from metamix_zoo.devices import pick_precision
from metamix_zoo.recipe.compose import load_recipe
from metamix_zoo.recipe.parts import parts
from metamix_zoo.recipe.schema import Recipe
from metamix_zoo.training.accelerate import accelerate
from metamix_zoo.training.step import new_step

# The plain baseline is the paper's MetaMix, so the printed rule is the like-for-like comparison.
HEADLINE = (("none", ""), ("metamix", "printed"), ("metamix", "hard"))


def measure(device: torch.device) -> Iterator[Row]:
    """DER++ and MetaMix. On a GPU, the steps are compiled and captured as in a run."""
    protocols = ("paper",) if device.type == "cuda" else ("paper", "in1k")
    plain: dict[str, float] = {}
    for (augmentation, rule), protocol in product(HEADLINE, protocols):
        overrides = {"augmentation.rule": rule} if rule else {}
        recipe = load_recipe(f"{augmentation}_der_cifar100.{protocol}", overrides)
        name = f"{recipe.name}, {rule}" if rule else recipe.name
        started = time.perf_counter()
        step = prepared_step(recipe, device)
        if device.type == "cuda":
            yield Row(f"{name}: compile and capture", 1000 * (time.perf_counter() - started))
        calls = 100 if device.type == "cuda" else 1
        ours = best_ms(step, device, 2, calls)
        if recipe.name not in plain:
            baseline = PlainTrainer(recipe, device).step
            plain[recipe.name] = best_ms(baseline, device, 1, max(calls // 20, 1))
        yield Row(f"{name}: a step", ours, "plain baseline", plain[recipe.name])
        if device.type == "cuda":
            yield _against_bare(name, recipe, ours, _bare(recipe, device))


def measure_grid(device: torch.device) -> Iterator[Row]:
    """Every learner and augmentation. A CPU takes quarter batches at 84 px, to finish in time."""
    small = {"train.batch_size": 8} if device.type == "cpu" else {}
    calls = 50 if device.type == "cuda" else 1
    for data, settings in {"cifar100.in1k": {}, "cifar100": {}, "miniimagenet": small}.items():
        bare = _bare(load_recipe(f"none_der_{data}", settings), device)
        cases = [(*pair, 500) for pair in product(parts("learner"), parts("augmentation"))]
        for learner, augmentation, size in cases + [(n, "none", 5000) for n in parts("learner")]:
            overrides = settings | {"learner.buffer_size": size}
            recipe = load_recipe(f"{augmentation}_{learner}_{data}", overrides)
            repeats = 3 if sum(passes(recipe).values()) < 6 else 2
            ours = best_ms(prepared_step(recipe, device), device, repeats, calls)
            yield _against_bare(f"{recipe.name}, buffer {size}", recipe, ours, bare)


def prepared_step(recipe: Recipe, device: torch.device) -> Callable[[], None]:
    step = new_step(recipe, CLASSES).place(device, pick_precision("auto", device))
    step.learner.begin_task(list(range(CLASSES)))
    images = pictures(recipe.train.batch_size, recipe.data.size, device)
    labels = torch.arange(len(images), device=device)
    run = accelerate(step, images, labels, print) if device.type == "cuda" else step
    return partial(run, images, labels)


def _bare(recipe: Recipe, device: torch.device) -> dict[str, float]:
    return batch_ms(recipe, device, pick_precision("auto", device))


def _against_bare(name: str, recipe: Recipe, ours: float, bare: dict[str, float]) -> Row:
    limit = sum(count * bare[kind] for kind, count in passes(recipe).items())
    return Row(f"{name}: a step", ours, "bare network", limit)
