"""Training steps, against the bare network and the plain baseline."""

from collections.abc import Callable, Iterator
from functools import partial
from itertools import product

import torch

from benchmarks.bare import batch_ms, passes
from benchmarks.processes import Team, in_new_processes
from benchmarks.stock import CLASSES, PlainTrainer
from benchmarks.timing import Row, best_ms, pictures
from metamix_zoo.devices import pick_precision
from metamix_zoo.recipe.compose import load_recipe
from metamix_zoo.recipe.schema import Recipe
from metamix_zoo.training.accelerate import accelerate
from metamix_zoo.training.step import new_step

HEADLINE = ("none", "metamix", "hardmix")
LEARNERS = ("clser", "der", "plus")
AUGMENTATIONS = ("at", "augmix", "deepaugment", "hardmix", "maxup", "metamix", "none", "ra")


def measure(device: torch.device) -> Iterator[Row]:
    """DER++ and MetaMix. On a GPU, the steps are compiled and captured as in a run."""
    if device.type == "cuda":  # side by side, since compiling takes most of the time
        for rows in in_new_processes(_measure_on_gpu, HEADLINE, device):
            yield from rows
        return
    for augmentation, protocol in product(HEADLINE, ("paper", "in1k")):
        recipe = load_recipe(f"{augmentation}_der_cifar100.{protocol}")
        ours, name = best_ms(prepared_step(recipe, device), device), f"{recipe.name}: a step"
        if augmentation == "hardmix":  # which nobody else has written
            yield Row(name, ours)
        else:
            plain = best_ms(PlainTrainer(recipe, device).step, device, 2)
            yield Row(name, ours, "plain baseline", plain)


def _measure_on_gpu(augmentation: str, team: Team) -> list[Row]:
    recipe, device = load_recipe(f"{augmentation}_der_cifar100"), team.device
    name = recipe.name
    step, baseline = prepared_step(recipe, device), PlainTrainer(recipe, device).step
    start_up = Row(f"{name}: start-up, with compiling", team.ms_since_start())
    baseline()  # cuDNN chooses its algorithms while the others still compile
    _bare(recipe, device)
    with team.alone():
        ours = best_ms(step, device, 2, 100)
        plain = Row(f"{name}: a step", ours, "plain baseline", best_ms(baseline, device, 2, 5))
        return [start_up, plain, _against_bare(name, recipe, ours, _bare(recipe, device))]


def measure_grid(device: torch.device) -> Iterator[Row]:
    """The paper's grid and `plus`. A CPU takes quarter batches at 84 px, to finish in time."""
    small = {"train.batch_size": 8} if device.type == "cpu" else {}
    calls = 50 if device.type == "cuda" else 1
    for data, settings in {"cifar100.in1k": {}, "cifar100": {}, "miniimagenet": small}.items():
        bare = _bare(load_recipe(f"none_der_{data}", settings), device)
        cases = [(*pair, 500) for pair in product(LEARNERS, AUGMENTATIONS)]
        for learner, augmentation, size in cases + [(n, "none", 5000) for n in LEARNERS]:
            overrides = settings | {"learner.buffer_size": size}
            recipe = load_recipe(f"{augmentation}_{learner}_{data}", overrides)
            repeats = 3 if sum(passes(recipe).values()) < 6 else 2
            ours = best_ms(prepared_step(recipe, device), device, repeats, calls)
            yield _against_bare(f"{recipe.name}, buffer {size}", recipe, ours, bare)


def prepared_step(recipe: Recipe, device: torch.device) -> Callable[[], None]:
    step = new_step(recipe, CLASSES).place(device, pick_precision("auto", device))
    step.begin_task(list(range(CLASSES)))
    images = pictures(recipe.train.batch_size, recipe.data.size, device)
    labels = torch.arange(len(images), device=device)
    run = accelerate(step, images, labels, print) if device.type == "cuda" else step
    return partial(run, images, labels)


def _bare(recipe: Recipe, device: torch.device) -> dict[str, float]:
    return batch_ms(recipe, device, pick_precision("auto", device))


def _against_bare(name: str, recipe: Recipe, ours: float, bare: dict[str, float]) -> Row:
    limit = sum(count * bare[kind] for kind, count in passes(recipe).items())
    return Row(f"{name}: a step", ours, "bare network", limit)
