"""Tiny-ImageNet, as tiny-imagenet-200.zip unpacks. Its test/ has no labels, so val/ is scored."""

from pathlib import Path

from metamix_zoo.data.folders import read_files
from metamix_zoo.data.split import Split
from metamix_zoo.data.tree import image_files, subfolders
from metamix_zoo.errors import ZooError

_FOLDER = "tiny-imagenet-200"
_ANNOTATIONS = Path("val", "val_annotations.txt")


def read_tiny_imagenet(root: Path, size: int) -> tuple[tuple[str, ...], Split, Split] | None:
    """The classes, which are WordNet ids in sorted order, and the two splits.

    None if the data set is neither `root` nor unpacked in it.
    """
    places = root, root / _FOLDER, root / _FOLDER / _FOLDER
    folder = next((place for place in places if (place / _ANNOTATIONS).is_file()), None)
    if folder is None:
        return None
    if not (folder / "train").is_dir():
        raise ZooError(f"{folder} has no train/; unpack {_FOLDER}.zip again")
    classes = subfolders(folder / "train")
    ids = {name: label for label, name in enumerate(classes)}
    train = {file: ids[name] for name, path in classes.items() for file in image_files(path)}
    if empty := set(ids.values()) - set(train.values()):
        raise ZooError(f"{list(classes.values())[min(empty)]} has no images")
    return (
        tuple(classes),
        read_files(folder / "train", train, size, as_stored=True),
        read_files(folder / "val", _validation_labels(folder, ids), size, as_stored=True),
    )


def _validation_labels(folder: Path, ids: dict[str, int]) -> dict[Path, int]:
    # By name at any depth: many scripts sort val/images/ into class folders.
    files = {file.name: file for file in image_files(folder / "val")}
    annotations, labels = folder / _ANNOTATIONS, {}
    lines = annotations.read_text("utf-8-sig", errors="replace").splitlines()
    for number, line in enumerate(lines, 1):
        if not (fields := line.split()):
            continue
        if len(fields) < 2 or fields[0] not in files or fields[1] not in ids:
            raise ZooError(
                f"line {number} of {annotations} does not name an image in val/ and a class in "
                f"train/; unpack {_FOLDER}.zip again"
            )
        labels[files[fields[0]]] = ids[fields[1]]
    if not labels or len(labels) != len(files):
        raise ZooError(
            f"{annotations} labels {len(labels):,} of the {len(files):,} images in val/; "
            f"unpack {_FOLDER}.zip again"
        )
    return labels
