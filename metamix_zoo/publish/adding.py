"""Putting a trained model into the zoo's index: pinned on the Hub, or bundled."""

from pathlib import Path
from tempfile import TemporaryDirectory

from metamix_zoo.errors import ZooError
from metamix_zoo.files import write_bytes
from metamix_zoo.publish.release import changed_settings, collect
from metamix_zoo.recipe.schema import OWN_DATA
from metamix_zoo.zoo.hub import HubId
from metamix_zoo.zoo.index import bundled_folder, read_index, replacing_index
from metamix_zoo.zoo.loading import create_model, locate
from metamix_zoo.zoo.model import ZooModel
from metamix_zoo.zoo.verifying import check_probe

# Four ResNet-18s in float16 are as many as fit in a wheel of 100 MB.
MOST_BUNDLED = 4


def add_model(source: str, *, replace: bool = False) -> str:
    """The name under which a Hub id or a run folder is now in the zoo."""
    home = locate(source)
    if isinstance(home, HubId):
        model, files = create_model(home), {}
        check_probe(model)
        assert model.folder is not None
        place = {"repo": home.repo, "revision": model.folder.name}
    else:
        release = collect(home)
        model, files, place = release.model, release.files, {}
    _check_earns_its_name(model, source)

    models, name, sha256 = read_index(), model.name, model.header["sha256"]
    if name in models and not replace:
        raise ZooError(f"the zoo already has {name}; add --replace to put this one in its place")
    models[name] = {**place, "sha256": sha256, "pretrained_cfg": model.config["pretrained_cfg"]}
    if sum("repo" not in entry for entry in models.values()) > MOST_BUNDLED:
        raise ZooError(
            f"the zoo bundles at most {MOST_BUNDLED} models; publish this run and add its Hub id"
        )

    target = bundled_folder(name)
    target.parent.mkdir(exist_ok=True)
    # Everything is written before anything is moved, so a full disk changes nothing.
    with TemporaryDirectory(dir=target.parent, prefix=".") as scratch:
        staged = Path(scratch, name)
        for file, content in files.items():
            write_bytes(staged / file, content)
        with replacing_index(models):
            if target.exists():
                target.rename(Path(scratch, "replaced"))
            if files:
                staged.rename(target)
    return name


def _check_earns_its_name(model: ZooModel, source: str) -> None:
    steps, total = model.header["steps"], model.header["total_steps"]
    if steps < total:
        raise ZooError(f"{source} is unfinished (step {steps:,} of {total:,}); finish it first")
    if model.recipe.data.name == OWN_DATA:
        raise ZooError(f"{source} learned your own images, which no zoo name describes; publish it")
    if changes := changed_settings(model.recipe):
        raise ZooError(
            f"{source} changes {', '.join(changes)}, so it cannot take the name {model.name}; "
            "publish it and load it by its Hub id"
        )
