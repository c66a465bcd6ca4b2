"""DER++ (Buzzega et al., 2020)."""

import torch
from torch import Tensor
from torch.nn import functional as F

from metamix_zoo.augment.base import Batch, Outcome
from metamix_zoo.data.split import Selection
from metamix_zoo.learners.base import Augment, Learner
from metamix_zoo.models.inference import InferenceNetwork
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
        recalibrate: bool = False,
    ) -> None:
        super().__init__(network, settings, buffer_size, logits=torch.zeros(network.num_classes))
        self.alpha, self.beta, self.recalibrate = alpha, beta, recalibrate

    def step(
        self, images: Tensor, labels: Tensor, augment: Augment, random: Random
    ) -> tuple[Tensor, Outcome]:
        stream = self.crop(images, random.fork("stream"))
        drawn, drawn_labels, _ = self.replay(images, labels, random.fork("labelled draw"))
        dark, _, dark_slots = self.replay(images, labels, random.fork("logit draw"))
        all_labels, groups = torch.cat([labels, drawn_labels]), self.batch_norm_groups(len(labels))
        labelled = torch.cat([stream, drawn])
        batch = Batch(labelled, all_labels, groups, dark, self.candidates(len(labels)))
        outcome = augment(batch)
        losses = F.cross_entropy(batch.narrow(outcome.logits), all_labels, reduction="none")
        stream_loss, drawn_loss = (half.mean() for half in losses.chunk(2))
        stored_logits = self.buffer.get_buffer("logits")[dark_slots]
        dark_loss = F.mse_loss(outcome.unlabelled_logits, stored_logits)
        replay_loss = (self.buffer.offered > 0) * (self.alpha * dark_loss + self.beta * drawn_loss)
        loss = stream_loss + replay_loss + outcome.penalty
        self.optimizer.descend(self.network, loss)
        stream_logits = outcome.logits.detach()[: len(labels)]
        self.buffer.offer(random.fork("offer"), images=images, labels=labels, logits=stream_logits)
        return loss, outcome

    def batch_norm_groups(self, batch_size: int) -> tuple[int, ...]:
        return batch_size, batch_size

    def candidates(self, batch_size: int) -> Tensor | None:
        """The classes that each labelled image's loss ranges over, unless that is all of them."""
        return None

    def end_task(self, images: Selection) -> None:
        # The running statistics lean towards the stream's task; the buffer has all tasks alike.
        if self.recalibrate:
            self.network.measure_statistics(self.buffer.filled("images"))

    def classes_added(self, known: int) -> None:
        # A head that had these classes all along would have ranked them last.
        logits = self.buffer.get_buffer("logits")
        logits[:, known:] = logits[:, :known].amin(1, keepdim=True)

    @torch.no_grad()
    def rebuild(self, images: Selection, offered: int, random: Random) -> None:
        super().rebuild(images, offered, random)
        stored = self.buffer.get_buffer("images")
        features = InferenceNetwork(self.network, stored.device).features(stored)
        self.buffer.get_buffer("logits").copy_(self.network.fc(features))
