"""From a zoo name, a folder or a Hub id to a model."""

from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar

from metamix_zoo.documents import Config, Header, read_config, read_history
from metamix_zoo.errors import ZooError
from metamix_zoo.zoo.checkpoint import CONFIG, HISTORY, WEIGHTS, load_model, part_file, part_names
from metamix_zoo.zoo.hub import HubId, download, parse_hub_id
from metamix_zoo.zoo.index import (
    DEFAULT_MODEL,
    full_name,
    home_of,
    list_models,
    no_such_model,
    read_index,
)
from metamix_zoo.zoo.model import ZooModel
from metamix_zoo.zoo.tensor_file import read_tensors

ModelSource = str | Path | HubId
Content = TypeVar("Content")


def create_model(
    name: ModelSource = DEFAULT_MODEL,
    *,
    pretrained: bool = True,
    num_classes: int | None = None,
    global_pool: str | None = None,
    **options: Any,
) -> ZooModel:
    """The trained model with this zoo name, folder or Hub id: float32, in eval mode.

    It takes N x 3 x H x W floats in [0, 1], normalises them itself, and returns Class-IL logits.
    Another `num_classes` gives it a new head. Other options are timm's, such as `drop_path_rate`.
    """
    if pretrained:
        model = _load(name, options)
    else:
        model = ZooModel.from_config(config_of(name), **options).eval()
    if num_classes not in (None, model.num_classes) or global_pool is not None:
        model.change_head(model.num_classes if num_classes is None else num_classes, global_pool)
    return model


def _load(name: ModelSource, options: dict[str, Any]) -> ZooModel:
    home = locate(name)
    model = load_model(home if isinstance(home, Path) else _fetch(home), **options)
    known = full_name(name) if isinstance(name, str) else None
    if known and model.header["sha256"] != read_index()[known]["sha256"]:
        raise ZooError(
            f"{home} holds other weights than the zoo's index lists for {known}; "
            "install metamix-zoo again"
        )
    return model


def config_of(name: ModelSource) -> Config:
    """A model's configuration, without its weights."""
    home = locate(name)
    return read_config(home / CONFIG if isinstance(home, Path) else download(home, CONFIG))


def locate(name: ModelSource) -> Path | HubId:
    """A zoo name wins over a folder of that name, which is ./NAME; a folder, over a Hub id."""
    if isinstance(name, HubId):
        return name
    if isinstance(name, str) and (known := full_name(name)):
        return home_of(known)
    path = Path(name).expanduser()
    if path.exists():
        return path
    if isinstance(name, str) and (hub_id := parse_hub_id(name)):
        # Beside a folder runs/, runs/typo is a mistake, and the Hub need not hear of it.
        if hub_id.revision or not path.parent.is_dir():
            return hub_id
        raise ZooError(f"there is no folder {path}; for a Hub repo of that name, write {name}@main")
    if path.name != name:
        raise ZooError(f"there is no folder {path}")
    raise no_such_model(str(name))


def _fetch(source: HubId) -> Path:
    """All files come from one commit, even if the branch moves meanwhile."""
    folder = download(source, CONFIG).parent
    commit = HubId(source.repo, folder.name)

    def fetch_checked(file: str, read: Callable[[Path], Content]) -> Content:
        path = download(commit, file)
        try:
            return read(path)
        except ZooError as error:
            raise ZooError(
                f"{error} (to renew the cached copy: hf download {commit.repo} {file} "
                f"--revision {commit.revision} --force-download)"
            ) from error

    def read_header(path: Path) -> Header:
        return read_tensors(path)[1]

    fetch_checked(CONFIG, read_config)
    for part in part_names(fetch_checked(WEIGHTS, read_header)):
        fetch_checked(part_file(part), read_header)
    fetch_checked(HISTORY, read_history)
    return folder


def hub_entry_points() -> dict[str, Callable[..., ZooModel]]:
    names = {name for model in list_models() for name in (model, model.partition(".")[0])}
    return {name: _entry_point(name) for name in sorted(names)}


def _entry_point(name: str) -> Callable[..., ZooModel]:
    def load(
        *, pretrained: bool = True, num_classes: int | None = None, **options: Any
    ) -> ZooModel:
        return create_model(name, pretrained=pretrained, num_classes=num_classes, **options)

    load.__name__ = load.__qualname__ = name
    load.__doc__ = (
        f"{full_name(name)}: a continually learned classifier, in eval mode.\n\n"
        "Takes N x 3 x H x W floats in [0, 1] (do not normalise) and returns Class-IL logits."
    )
    return load
