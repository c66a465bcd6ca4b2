"""MetaMix with a ceiling on m, which runs stored by releases before 0.4.0 may have."""

from typing import Literal

from torch import Tensor

from metamix_zoo.augment.metamix import MetaMix, Mixer
from metamix_zoo.recipe.registry import register_augmentation
from metamix_zoo.recipe.schema import setting


@register_augmentation("boundedmix")
class BoundedMix(MetaMix):
    class Settings(MetaMix.Settings):
        mixer_lr: float = setting(0.05, ge=0)
        mixer: Literal["lstm"] = "lstm"
        max_m: float = setting(0.5, ge=0, le=1)

    def new_mixer(self, feature_size: int) -> Mixer:
        return BoundedMixer(feature_size, self.settings.max_m)


class BoundedMixer(Mixer):
    def __init__(self, feature_size: int, max_m: float) -> None:
        super().__init__(feature_size)
        self.max_m = max_m

    def forward(self, I_t: Tensor, state: Tensor | None = None) -> tuple[Tensor, Tensor, Tensor]:
        w, m, state = super().forward(I_t, state)
        return w, self.max_m * m, state
