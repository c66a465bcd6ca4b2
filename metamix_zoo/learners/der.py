"""DER++ (Buzzega et al., 2020)."""

from typing import Any, Literal

import torch
from torch import Tensor
from torch.nn import functional as F

from metamix_zoo.augment.base import Batch
from metamix_zoo.data.extension import Corrections
from metamix_zoo.data.split import Selection
from metamix_zoo.learners.base import Augment, Learner
from metamix_zoo.models.inference import InferenceNetwork
from metamix_zoo.models.network import Network
from metamix_zoo.randomness import Random
from metamix_zoo.recipe.registry import register_learner
from metamix_zoo.recipe.schema import TrainSettings, setting


@register_learner("der")
class DarkExperienceReplay(Learner):
    class Settings:
        buffer_size: int = 500
        alpha: float = setting(0.1, ge=0)
        beta: float = setting(0.5, ge=0)
        stored_logits: Literal["clean", "augmented"] = "clean"
        recalibrate: bool = False

    def __init__(self, network: Network, train: TrainSettings, settings: Any) -> None:
        super().__init__(network, train, settings, logits=torch.zeros(network.num_classes))

    def step(self, images: Tensor, labels: Tensor, augment: Augment, random: Random) -> Tensor:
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
        replay_loss = self.settings.alpha * dark_loss + self.settings.beta * drawn_loss
        loss = stream_loss + (self.buffer.offered > 0) * replay_loss + outcome.penalty
        logits = outcome.logits.detach()[: len(labels)]
        if not outcome.clean and self.settings.stored_logits == "clean":
            # They are replayed against crops that no augmentation has touched.
            with torch.no_grad():
                scored = labelled[: groups[0]] / 255
                logits = self.network.run_groups(scored, track=False)[1][: len(labels)]
        self.optimizer.descend(self.network, loss)
        self.buffer.offer(random.fork("offer"), images=images, labels=labels, logits=logits)
        return loss

    def batch_norm_groups(self, batch_size: int) -> tuple[int, ...]:
        return batch_size, batch_size

    def candidates(self, batch_size: int) -> Tensor | None:
        """The classes that each labelled image's loss ranges over, unless that is all of them."""
        return None

    def end_task(self, images: Selection) -> None:
        # The running statistics lean towards the stream's task; the buffer has all tasks alike.
        if self.settings.recalibrate:
            self.network.measure_statistics(self.buffer.filled("images"))

    def classes_added(self, known: int) -> None:
        # A head that had these classes all along would have ranked them last.
        logits = self.buffer.get_buffer("logits")
        logits[:, known:] = logits[:, :known].amin(1, keepdim=True)

    def correct_labels(self, corrections: Corrections) -> None:
        older = self.buffer.filled("labels").clone()
        super().correct_labels(corrections)
        newer, logits = self.buffer.filled("labels"), self.buffer.filled("logits")
        slots = (newer != older).nonzero()[:, 0]
        logits[slots, older[slots]], logits[slots, newer[slots]] = logits[slots].aminmax(dim=1)

    @torch.no_grad()
    def rebuild(self, images: Selection, offered: int, random: Random) -> None:
        super().rebuild(images, offered, random)
        stored = self.buffer.get_buffer("images")
        features = InferenceNetwork(self.network, stored.device).features(stored)
        self.buffer.get_buffer("logits").copy_(self.network.classifier_layer(features))
