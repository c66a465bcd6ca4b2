"""Evaluates each line of its input. The Hub's client reads its settings at import, so tests run
it in this process, and share the process to import torch only once."""

import importlib
import io
import json
import sys
from contextlib import redirect_stderr, redirect_stdout
from pathlib import Path

from metamix_zoo.cli.main import run
from metamix_zoo.zoo import index


def cli(*arguments):
    with redirect_stdout(io.StringIO()) as out, redirect_stderr(io.StringIO()) as err:
        status = run(list(arguments))
    return status, out.getvalue(), err.getvalue()


def timm_checksum(name):
    importlib.import_module("metamix_zoo.timm_models")
    return importlib.import_module("timm").create_model(name, pretrained=True).header["sha256"]


def shrink_recipes(overrides):
    """Makes the tiny run an unmodified recipe."""
    comparability = importlib.import_module("metamix_zoo.recipe.comparability")
    load = comparability.load_recipe
    comparability.load_recipe = lambda name, given: load(name, overrides | given)


if __name__ == "__main__":
    index.INDEX, index.BUNDLED = Path("index.json"), Path("weights")
    index.is_checkout = lambda: True
    for line in sys.stdin:
        function, *arguments = json.loads(line)
        print(json.dumps(globals()[function](*arguments)), flush=True)
