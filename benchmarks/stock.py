"""What the project is measured against: timm's ResNet-18, and code as it is usually written."""

from collections.abc import Callable, Iterator
from itertools import chain, repeat

import numpy as np
import timm
import torch
from PIL import Image
from torch import Tensor, nn
from torch.nn import functional as F
from torch.utils.data import DataLoader, Dataset
from torchvision import transforms

from benchmarks.timing import pictures
from metamix_zoo.models.preprocess import MEAN, STD
from metamix_zoo.recipe.schema import Recipe

CLASSES = 100


def stock_network(recipe: Recipe) -> nn.Module:
    network = timm.create_model("resnet18", num_classes=CLASSES)
    if recipe.model.stem == "small":
        network.conv1, network.maxpool = nn.Conv2d(3, 64, 3, 1, 1, bias=False), nn.Identity()
    return network


def input_side(recipe: Recipe) -> int:
    return max(recipe.data.size, recipe.model.input_size)


def to_input(recipe: Recipe) -> Callable[[Image.Image], Tensor]:
    steps = [transforms.ToTensor(), transforms.Resize(input_side(recipe))]
    return transforms.Compose([*steps, transforms.Normalize(MEAN, STD)])


class ArrayDataset(Dataset):
    def __init__(self, images: Tensor, transform: Callable[[Image.Image], object]) -> None:
        self.images, self.transform = images.permute(0, 2, 3, 1).contiguous().numpy(), transform

    def __len__(self) -> int:
        return len(self.images)

    def __getitem__(self, index: int) -> tuple[object, np.ndarray, int]:
        raw = self.images[index]
        return self.transform(Image.fromarray(raw)), raw, index % CLASSES


class PlainTrainer:
    """DER++ or MetaMix + DER++: a DataLoader, per-image transforms, eager float32, `.item()`."""

    def __init__(self, recipe: Recipe, device: torch.device) -> None:
        self.device, self.batch_size = device, recipe.train.batch_size
        self.mixes = recipe.augmentation["name"] == "metamix"
        self.network = stock_network(recipe).to(device)
        kind = torch.optim.SGD if recipe.train.optimizer == "sgd" else torch.optim.AdamW
        self.optimizer = kind(self.network.parameters(), recipe.train.lr)
        self.lstm, self.head = nn.LSTMCell(1026, 5).to(device), nn.Linear(5, 4).to(device)
        self.mixer_optimizer = torch.optim.SGD([*self.lstm.parameters(), *self.head.parameters()])
        self.state: tuple[Tensor, ...] | None = None
        self.crop = transforms.Compose(
            [transforms.RandomCrop(recipe.data.size, 4), transforms.RandomHorizontalFlip()]
        )
        self.to_input, self.augmix = to_input(recipe), transforms.AugMix(all_ops=False)
        data = ArrayDataset(pictures(2048, recipe.data.size), self._prepare)
        loader = DataLoader(data, self.batch_size, shuffle=True)
        self.stream: Iterator = chain.from_iterable(repeat(loader))
        self.buffer = [(raw, 0, torch.zeros(CLASSES, device=device)) for raw in data.images[:500]]
        self.offered = len(self.buffer)

    def _prepare(self, image: Image.Image) -> Tensor:
        """The cropped image, and for MetaMix four AugMix views of it."""
        cropped = self.crop(image)
        views = [self.augmix(cropped) for _ in range(4 * self.mixes)]
        return torch.stack([self.to_input(each) for each in (cropped, *views)])

    def _draw(self, prepare: Callable[[Image.Image], Tensor]) -> tuple[Tensor, Tensor, Tensor]:
        slots = np.random.choice(len(self.buffer), self.batch_size, replace=False)
        raws, labels, logits = zip(*(self.buffer[slot] for slot in slots), strict=True)
        images = torch.stack([prepare(Image.fromarray(raw)) for raw in raws])
        return images.to(self.device), torch.tensor(labels).to(self.device), torch.stack(logits)

    def step(self) -> float:
        images, raws, labels = next(self.stream)
        images, labels = images.to(self.device), labels.to(self.device)
        drawn, drawn_labels, _ = self._draw(self._prepare)
        dark, _, stored = self._draw(lambda image: self.to_input(self.crop(image)))
        if self.mixes:
            m = self._mixer((images[:, 0], labels), (drawn[:, 0], drawn_labels))
        logits, drawn_logits = self.network(images[:, 0]), self.network(drawn[:, 0])
        loss = F.cross_entropy(logits, labels) + 0.5 * F.cross_entropy(drawn_logits, drawn_labels)
        loss = loss + 0.1 * F.mse_loss(self.network(dark), stored)
        if self.mixes:
            both = torch.cat([images, drawn])
            loss = loss + self._js(torch.cat([logits, drawn_logits]), both, (1, 2), m.detach())
        _descend(self.optimizer, loss)
        if self.mixes:
            with torch.no_grad():
                clean = self.network(both[:, 0])
            _descend(self.mixer_optimizer, self._js(clean, both, (3, 4), m))
        for raw, label, row in zip(raws, labels.tolist(), logits.detach(), strict=True):
            self.offered += 1
            if (slot := np.random.randint(self.offered)) < len(self.buffer):
                self.buffer[slot] = (raw.numpy(), label, row)
        return loss.item()

    def _mixer(self, *batches: tuple[Tensor, Tensor]) -> Tensor:
        gradients, features = [], []
        for images, labels in batches:
            features.append(self.network.forward_features(images).mean((2, 3)))
            loss = F.cross_entropy(self.network.fc(features[-1]), labels)
            parts = torch.autograd.grad(loss, list(self.network.parameters()))
            gradients.append(torch.cat([part.flatten() for part in parts]))
        scalars = torch.stack([(gradients[0] @ gradients[1]).asinh(), loss])
        context = torch.cat([scalars, *(each.mean(0) for each in features)]).detach()
        state = self.lstm(context, self.state)
        self.state = tuple(tensor.detach() for tensor in state)
        return self.head(state[0])[3].sigmoid()

    def _js(self, clean: Tensor, images: Tensor, views: tuple[int, int], m: Tensor) -> Tensor:
        logits = [clean, *(self.network(images[:, v].lerp(images[:, 0], m)) for v in views)]
        p = [each.softmax(1) for each in logits]
        log_mean = torch.stack(p).mean(0).clamp(1e-7).log()
        return 4 * sum(F.kl_div(log_mean, each, reduction="batchmean") for each in p)


def _descend(optimizer: torch.optim.Optimizer, loss: Tensor) -> None:
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
