"""DER++ (Buzzega et al., 2020)."""

import torch
from torch import Tensor
from torch.nn import functional as F

from metamix_zoo.augment.base import Batch, Outcome
from metamix_zoo.data.split import Selection
from metamix_zoo.learners.base import Augment, Learner
from metamix_zoo.models.inference import FoldedNetwork
from metamix_zoo.models.resnet import ResNet18
from metamix_zoo.randomness import Random
from metamix_zoo.recipe.schema import TrainSettings


class DarkExperienceReplay(Learner):
    def __init__(
        self,
        network: ResNet18,
        settings: TrainSettings,
        buffer_size: int,
        alpha: float,
        beta: float,
    ) -> None:
        super().__init__(network, settings, buffer_size, logits=torch.zeros(network.num_classes))
        self.alpha, self.beta = alpha, beta

    def step(
        self, images: Tensor, labels: Tensor, augment: Augment, random: Random
    ) -> tuple[Tensor, Outcome]:
        stream = self.crop(images, random.fork("stream"))
        drawn, drawn_labels, _ = self.replay(images, labels, random.fork("labelled draw"))
        dark, _, dark_slots = self.replay(images, labels, random.fork("logit draw"))
        groups = (len(stream), len(drawn))
        outcome = augment(
            Batch(torch.cat([stream, drawn]), torch.cat([labels, drawn_labels]), groups, dark)
        )
        stream_logits, drawn_logits = outcome.logits.chunk(2)
        stored_logits = self.buffer.get_buffer("logits")[dark_slots]
        replay_loss = self.alpha * F.mse_loss(outcome.unlabelled_logits, stored_logits)
        replay_loss = replay_loss + self.beta * F.cross_entropy(drawn_logits, drawn_labels)
        loss = F.cross_entropy(stream_logits, labels) + outcome.penalty
        loss = loss + (self.buffer.offered > 0) * replay_loss
        self.optimizer.descend(self.network, loss)
        self.buffer.offer(
            random.fork("offer"), images=images, labels=labels, logits=stream_logits.detach()
        )
        return loss, outcome

    def classes_added(self, known: int) -> None:
        # A head that had these classes all along would have ranked them last.
        logits = self.buffer.get_buffer("logits")
        logits[:, known:] = logits[:, :known].amin(1, keepdim=True)

    @torch.no_grad()
    def rebuild(self, images: Selection, offered: int, random: Random) -> None:
        super().rebuild(images, offered, random)
        stored = self.buffer.get_buffer("images")
        features = FoldedNetwork(self.network, stored.device).features(stored)
        self.buffer.get_buffer("logits").copy_(self.network.fc(features))
