"""Which recipes have trained weights, where those are and what they score. Imports no torch."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import NotRequired, TypedDict

from metamix_zoo.documents import Score, read_results
from metamix_zoo.errors import ZooError, unknown
from metamix_zoo.files import Document, read_document, replacing, write_document
from metamix_zoo.recipe.parts import is_recipe_name
from metamix_zoo.zoo.hub import HubId

INDEX = Path(__file__).with_name("index.json")
BUNDLED = Path(__file__).with_name("weights")
DEFAULT_MODEL = "metamix_der_cifar100"
_PREFERRED_TAGS = ("paper", "in1k")


class IndexEntry(TypedDict):
    sha256: str
    pretrained_cfg: Document  # timm's
    repo: NotRequired[str]  # on the Hub, of weights that are not bundled
    revision: NotRequired[str]  # a commit of that repo


def read_index() -> dict[str, IndexEntry]:
    return read_document(INDEX)["models"]


@contextmanager
def replacing_index(models: dict[str, IndexEntry]) -> Iterator[None]:
    """The new index is on disk before the body runs, and takes effect only if that succeeds."""
    with replacing(INDEX) as partial:
        write_document(partial, {"models": dict(sorted(models.items()))})
        yield


def is_checkout() -> bool:
    """As against an installed copy."""
    return (INDEX.parents[2] / "hubconf.py").is_file()


def bundled_folder(name: str) -> Path:
    return BUNDLED / name


def home_of(name: str) -> Path | HubId:
    """Where the weights of NAME.TAG are."""
    entry = read_index()[name]
    return HubId(entry["repo"], entry["revision"]) if "repo" in entry else bundled_folder(name)


def list_models() -> list[str]:
    """Every trained model as NAME.TAG."""
    return sorted(read_index())


def full_name(name: str) -> str | None:
    """The model that a name stands for. Without a tag, .paper weights come before .in1k ones."""
    models = list_models()
    tags = [*_PREFERRED_TAGS, *(model.partition(".")[2] for model in models)]
    candidates = [name, *(f"{name}.{tag}" for tag in tags)]
    return next((candidate for candidate in candidates if candidate in models), None)


def no_such_model(name: str) -> ZooError:
    if is_recipe_name(name):
        return ZooError(f"{name} has no published weights; train it with: metamix-zoo train {name}")
    if not (models := list_models()):
        return ZooError(f"there is no folder {name}, and the zoo has no model of that name")
    return unknown("model", name, models if "." in name else [m.partition(".")[0] for m in models])


def model_scores() -> dict[str, tuple[Score, Score]]:
    """The clean and robust test scores by NAME.TAG, of each model whose results are bundled."""
    scores: dict[str, tuple[Score, Score]] = {}
    for name, entry in read_index().items():
        path = bundled_folder(name) / "results" / "test-all.json"
        found = read_results(path) if path.is_file() else None
        if found and found["model"]["sha256"] == entry["sha256"] and found["robust"]:
            scores[name] = found["clean"], found["robust"]
    return scores
