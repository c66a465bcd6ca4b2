"""`list` and `show`."""

from fnmatch import fnmatch
from typing import Annotated

import tomli_w
from typer import Argument, Option

from metamix_zoo.cli.options import Assignments, RecipeName, Seed
from metamix_zoo.errors import unknown
from metamix_zoo.recipe.compose import load_recipe, parse_overrides
from metamix_zoo.recipe.parts import list_recipes
from metamix_zoo.zoo.index import list_models


def list_command(
    pattern: Annotated[str, Argument(help="Part of a name, or a pattern such as '*.in1k'.")] = "",
    pretrained: Annotated[bool, Option("--pretrained", help="Only those with weights.")] = False,
) -> None:
    """List the recipes, and which of them have trained weights."""
    models = list_models()
    names = models if pretrained else list(dict.fromkeys(list_recipes() + models))
    matching = [name for name in names if fnmatch(name, f"*{pattern}*")]
    if pattern and not matching:
        raise unknown("recipe", pattern, names)
    for name in matching:
        print(f"{name:40}pretrained" if name in models else name)


def show(recipe: RecipeName, assignments: Assignments = None, seed: Seed = None) -> None:
    """Print a recipe in full, as a file that `train` accepts."""
    settings = load_recipe(recipe, parse_overrides(assignments or [], seed))
    print(tomli_w.dumps(settings.to_document()), end="")
