"""How a run departs from the recipe of its name, and what its figures may be compared with."""

from metamix_zoo.errors import ZooError
from metamix_zoo.recipe.compose import load_recipe
from metamix_zoo.recipe.flat import FlatSettings, differences, flatten
from metamix_zoo.recipe.schema import Recipe

_PAPER_DATA = ("cifar10", "cifar100")
_PAPER_BUFFERS = (500, 3000)
_PROTOCOL_SETTINGS = (
    "data.",
    "model.",
    "train.epochs",
    "train.min_task_steps",
    "learner.buffer_size",
)
# What a part has that none of the paper's had.
_ADVANTAGES = {
    "plus": "The learner plus keeps class statistics beside its buffer.",
    "joint": "The learner joint sees all tasks at once: it is an upper bound.",
}


def changed_settings(recipe: Recipe) -> FlatSettings | None:
    """Apart from the seed. None if the recipe needs a plug-in that is not loaded."""
    try:
        named = load_recipe(recipe.name, {"train.seed": recipe.train.seed})
    except ZooError:
        return None
    return differences(flatten(recipe.to_document()), flatten(named.to_document()))


def is_comparable(recipe: Recipe) -> bool:
    """With the paper's figures."""
    return _why_not_comparable(recipe) is None


def caveats(recipe: Recipe) -> list[str]:
    """The sentences that must stand beside every figure of this recipe."""
    if recipe.data.name == "synthetic":
        return ["Synthetic data: these figures say nothing about real images."]
    if reason := _why_not_comparable(recipe):
        lines = [f"{reason}, figures are not comparable with published ones."]
    else:
        lines = [
            "Trained by the paper's protocol.",
            "The paper's corrupted images were the released ones.",
        ]
    parts = recipe.learner["name"], recipe.augmentation["name"]
    return lines + [_ADVANTAGES[name] for name in parts if name in _ADVANTAGES]


def _why_not_comparable(recipe: Recipe) -> str | None:
    if recipe.model.pretrained:
        return f"With a pretrained backbone ({recipe.model.pretrained})"
    if recipe.data.name == "miniimagenet":
        return "As this miniImageNet is of unknown origin and differs from Vinyals et al.'s"
    if recipe.data.name not in _PAPER_DATA or recipe.protocol != "paper":
        return "Outside the paper's data and protocol"
    # Against the plainest recipe, since a plug-in may be absent, or have defaults of its own.
    plain = load_recipe(f"none_der_{recipe.data.name}.{recipe.protocol}")
    changes = differences(flatten(recipe.to_document()), flatten(plain.to_document()))
    if changes.get("learner.buffer_size") in (None, 0, *_PAPER_BUFFERS):
        changes.pop("learner.buffer_size", None)
    keys = [key for key in changes if key.startswith(_PROTOCOL_SETTINGS)]
    return f"With {', '.join(keys)} changed" if keys else None
