"""`list` and `show`."""

import sys
from fnmatch import fnmatch
from typing import Annotated

import tomli_w
from typer import Argument, Option

from metamix_zoo.cli.options import Assignments, Plugins, RecipeName, Seed
from metamix_zoo.errors import unknown
from metamix_zoo.recipe.compose import load_recipe, parse_overrides
from metamix_zoo.recipe.parts import list_recipes
from metamix_zoo.zoo.index import list_models, model_scores


def list_command(
    pattern: Annotated[str, Argument(help="Part of a name, or a pattern such as '*.in1k'.")] = "",
    pretrained: Annotated[bool, Option("--pretrained", help="Only those with weights.")] = False,
    plugins: Plugins = None,
) -> None:
    """List the recipes, and which of them have trained weights."""
    models = list_models()
    names = models if pretrained else list(dict.fromkeys(list_recipes() + models))
    matching = [name for name in names if fnmatch(name, f"*{pattern}*")]
    if pattern and not matching:
        raise unknown("recipe", pattern, names)
    scores = model_scores() if pretrained else {}
    if scores.keys() & set(matching):
        # On standard error, so that each line of the output still starts with a name.
        heading = f"{'Accuracy in %, Class-IL / Task-IL':52}{'clean':16}robust"
        print(heading, file=sys.stderr, flush=True)
    for name in (
        sorted(matching, key=lambda name: name.rpartition("_")[2]) if pretrained else matching
    ):
        line = f"{name:40}pretrained" if name in models else name
        if name in scores:
            cells = (
                f"{score['class_il']:5.1f} / {score['task_il']:4.1f}" for score in scores[name]
            )
            line += "  " + "    ".join(cells)
        print(line)


def show(
    recipe: RecipeName, assignments: Assignments = None, seed: Seed = None, plugins: Plugins = None
) -> None:
    """Print a recipe in full, as a file that `train` accepts."""
    settings = load_recipe(recipe, parse_overrides(assignments or [], seed))
    print(tomli_w.dumps(settings.to_document()), end="")
