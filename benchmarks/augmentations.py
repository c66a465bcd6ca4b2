"""AugMix views and RandAugment on one core, against torchvision and timm on Pillow images."""

from collections.abc import Callable, Iterator
from functools import partial
from itertools import count

import torch
from PIL import Image
from timm.data.auto_augment import augment_and_mix_transform, rand_augment_transform
from torchvision import transforms

from benchmarks.timing import Row, best_ms, one_thread, pictures
from metamix_zoo.augment.augmix import augmix_views
from metamix_zoo.augment.base import Batch
from metamix_zoo.augment.ra import RandAugment
from metamix_zoo.randomness import Random

BATCH = 64


def measure(device: torch.device) -> Iterator[Row]:
    with one_thread():
        for side in (32, 84):
            yield from _at_size(side, device)


def _at_size(side: int, device: torch.device) -> Iterator[Row]:
    images = pictures(BATCH, side, device)
    pillow = [Image.fromarray(image.permute(1, 2, 0).cpu().numpy()) for image in images]
    hints = {"translate_const": side // 3, "interpolation": Image.Resampling.BILINEAR}
    bilinear = transforms.InterpolationMode.BILINEAR
    randaugment, seeds = RandAugment(None, RandAugment.Settings()), count()
    batch = Batch(images, torch.zeros(BATCH))
    # For each: how many images one call of ours makes from each one, ours, and the peers.
    contests: dict[str, tuple[int, Callable, dict[str, Callable]]] = {
        "AugMix view": (
            2,
            partial(augmix_views, images),
            {
                "timm": augment_and_mix_transform("augmix-m3-w3", dict(hints)),
                "torchvision": transforms.AugMix(all_ops=False, interpolation=bilinear),
            },
        ),
        "RandAugment": (
            1,
            partial(randaugment.transform, None, batch),
            {
                "timm": rand_augment_transform("rand-m5-n2-p1", dict(hints)),
                "torchvision": transforms.RandAugment(2, 14, interpolation=bilinear),
            },
        ),
    }
    for name, (copies, ours, peers) in contests.items():
        ours_ms = best_ms(
            lambda ours=ours: ours(Random.from_seed(next(seeds), device)), device, 5, calls=10
        )
        for peer, transform in peers.items():
            peer_ms = best_ms(partial(_one_by_one, transform, pillow), device, 5, calls=2)
            yield Row(
                f"{name}, {side} px, an image", ours_ms / copies / BATCH, peer, peer_ms / BATCH
            )


def _one_by_one(transform: Callable, images: list[Image.Image]) -> torch.Tensor:
    """Like ours, it ends with a float batch."""
    return torch.stack([transforms.functional.to_tensor(transform(image)) for image in images])
