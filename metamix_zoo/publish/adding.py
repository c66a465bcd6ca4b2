"""Putting a trained model into the zoo's index: pinned on the Hub, or bundled."""

from pathlib import Path
from tempfile import TemporaryDirectory

from metamix_zoo.documents import step_count, unfinished
from metamix_zoo.errors import ZooError
from metamix_zoo.files import write_bytes
from metamix_zoo.publish.release import collect
from metamix_zoo.recipe.comparability import changed_settings
from metamix_zoo.recipe.schema import OWN_DATA
from metamix_zoo.zoo import index
from metamix_zoo.zoo.checkpoint import HISTORY, check_probe, load_model, save_model
from metamix_zoo.zoo.hub import HubId
from metamix_zoo.zoo.index import IndexEntry, bundled_folder, read_index, replacing_index
from metamix_zoo.zoo.loading import create_model, locate
from metamix_zoo.zoo.model import ZooModel

_ROOM = 95_000_000  # bytes of bundled files, in a wheel that must stay under 100 MB


def add_model(source: str, *, replace: bool = False) -> str:
    """The name under which a Hub id or a run folder is now in the zoo.

    A run is bundled in 8 bits. Those are other weights, so its results are left behind.
    """
    if not index.is_checkout():
        raise ZooError(
            "`add` changes the zoo itself, so it works only in a checkout; use `publish` to share"
        )
    home = locate(source)
    if isinstance(home, HubId):
        check_probe(model := create_model(home))
    else:
        model = collect(home).model
    _check_earns_its_name(model, source)
    models, name, target = read_index(), model.name, bundled_folder(model.name)
    if name in models and not replace:
        raise ZooError(f"the zoo already has {name}; add --replace to put this one in its place")

    assert model.folder is not None
    target.parent.mkdir(exist_ok=True)
    # Everything is written before anything is moved, so a full disk changes nothing.
    with TemporaryDirectory(dir=target.parent, prefix=".") as scratch:
        staged = Path(scratch, name)
        entry: IndexEntry = {
            "sha256": model.header["sha256"],
            "pretrained_cfg": model.config["pretrained_cfg"],
        }
        if isinstance(home, HubId):
            entry = {"repo": home.repo, "revision": model.folder.name, **entry}
        else:
            entry["sha256"] = _bundle(model, home, staged)
            if _size(target.parent) - _size(target) > _ROOM:
                raise ZooError("the wheel has no room for this run; publish it and add its Hub id")
        models[name] = entry
        with replacing_index(models):
            if target.exists():
                target.rename(Path(scratch, "replaced"))
            if staged.exists():
                staged.rename(target)
    return name


def _bundle(model: ZooModel, run: Path, folder: Path) -> str:
    save_model(folder, model.config, model, model.parts, step_count(model.header), bits=8)
    write_bytes(folder / HISTORY, (run / HISTORY).read_bytes())
    return load_model(folder).header["sha256"]


def _size(folder: Path) -> int:
    return sum(path.stat().st_size for path in folder.rglob("*") if path.is_file())


def _check_earns_its_name(model: ZooModel, source: str) -> None:
    if progress := unfinished(model.header):
        raise ZooError(f"{source} is unfinished ({progress}); finish it first")
    if model.recipe.data.name == OWN_DATA:
        raise ZooError(f"{source} learned your own images, which no zoo name describes; publish it")
    if (changes := changed_settings(model.recipe)) is None:
        raise ZooError(f"{source} was trained with a plug-in, which the zoo lacks; publish it")
    if changes:
        raise ZooError(
            f"{source} changes {', '.join(changes)}, so it cannot take the name {model.name}; "
            "publish it and load it by its Hub id"
        )
