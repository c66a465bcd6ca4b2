"""Scoring, against an eager float32 model in a DataLoader loop."""

from collections.abc import Iterator

import torch
from torch import Tensor
from torch.utils.data import DataLoader

from benchmarks.stock import CLASSES, ArrayDataset, stock_network, to_input
from benchmarks.timing import Row, best_ms, pictures
from metamix_zoo.corruptions.generate import corrupt
from metamix_zoo.corruptions.names import SEVERITIES, TEST
from metamix_zoo.data.split import Split, everything
from metamix_zoo.evaluation.benchmark import Benchmark
from metamix_zoo.models.architecture import Architecture
from metamix_zoo.models.classifier import Classifier
from metamix_zoo.models.inference import InferenceNetwork
from metamix_zoo.recipe.compose import load_recipe
from metamix_zoo.recipe.schema import Recipe
from metamix_zoo.zoo.loading import create_model

TASKS = [list(range(start, start + 10)) for start in range(0, CLASSES, 10)]


def measure(device: torch.device) -> Iterator[Row]:
    paper = load_recipe("none_der_cifar100")
    untrained, trained = Classifier.build(Architecture(), CLASSES).eval(), create_model()
    yield _against_eager(trained.recipe, trained, 2048, device)
    yield _against_eager(paper, untrained, 512, device)
    if device.type == "cuda":
        benchmark = _benchmark(pictures(10_000, 32), 10_000, device)
        classify = InferenceNetwork(untrained, device, torch.float16)

        def everything_once() -> None:
            for name in TEST:
                for severity in SEVERITIES:
                    benchmark.score(classify, TASKS, (name, severity))

        yield Row(".paper: 75 settings x 10,000 images", best_ms(everything_once, device, 1))


def _benchmark(images: Tensor, batch_size: int, device: torch.device) -> Benchmark:
    split = Split(images, torch.arange(len(images)) % CLASSES)
    return Benchmark(everything(split), None, None, 0, batch_size, device)


def _against_eager(recipe: Recipe, network: Classifier, count: int, device: torch.device) -> Row:
    images = corrupt(pictures(count, 32), "gaussian_noise")
    eager = stock_network(recipe).to(device).eval()
    eager.load_state_dict({name: network.state_dict()[name] for name in eager.state_dict()})
    loader = DataLoader(ArrayDataset(images, to_input(recipe)), 128)
    predictions = []

    @torch.no_grad()
    def plain_loop() -> None:
        predictions[:] = [eager(batch.to(device)).argmax(1).cpu() for batch, _, _ in loader]

    on_cpu = device.type == "cpu"
    classify = InferenceNetwork(network, device, torch.float32 if on_cpu else torch.float16)
    benchmark = _benchmark(images, 512 if on_cpu else count, device)
    ours = best_ms(lambda: benchmark.score(classify, TASKS), device)
    theirs = best_ms(plain_loop, device)
    same = (classify(images.to(device)).argmax(1).cpu() == torch.cat(predictions)).sum()
    name = f".{recipe.protocol}: scoring an image ({same} of {count} predictions the same)"
    return Row(name, ours / count, "eager float32 loop", theirs / count)
