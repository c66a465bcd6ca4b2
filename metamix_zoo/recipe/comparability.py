"""How a run departs from the recipe of its name, and what its figures may be compared with."""

from metamix_zoo.errors import ZooError
from metamix_zoo.files import Document
from metamix_zoo.recipe.compose import load_recipe
from metamix_zoo.recipe.flat import differences, flatten
from metamix_zoo.recipe.schema import Recipe

_NOT_COMPARABLE = "figures are not comparable with published ones."


def changed_settings(recipe: Recipe) -> Document | None:
    """Apart from the seed. None if the recipe needs a plug-in that is not loaded."""
    try:
        named = load_recipe(recipe.name, {"train.seed": recipe.train.seed})
    except ZooError:
        return None
    return differences(flatten(recipe.to_document()), flatten(named.to_document()))


def is_comparable(recipe: Recipe) -> bool:
    """With the paper's figures."""
    return (
        not recipe.model.pretrained and recipe.protocol == "paper" and not changed_settings(recipe)
    )


def caveats(recipe: Recipe) -> list[str]:
    """The sentences that must stand beside every figure of this recipe."""
    if recipe.data.name == "synthetic":
        return ["Synthetic data: these figures say nothing about real images."]
    if recipe.model.pretrained:
        return [f"With a pretrained backbone ({recipe.model.pretrained}), {_NOT_COMPARABLE}"]
    if not is_comparable(recipe):
        return [f"Outside the paper's protocol, {_NOT_COMPARABLE}"]
    return ["The paper's protocol."]
