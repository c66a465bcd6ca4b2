"""What a user's folder holds: which of its subfolders are classes, and which are splits.

Structure decides, and names only say which split is which. Where two readings are sensible, the
folder is refused with both.
"""

import re
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal

from metamix_zoo.data.tree import Folder, scan
from metamix_zoo.errors import ZooError
from metamix_zoo.text import listed

Purpose = Literal["train", "extend", "score"]
ClassFolders = dict[str, Folder]

_ROLES = {
    "train": "train|training|trainval",
    "test": "test|testing",
    "validation": "val|valid|validation|validate|dev|eval|evaluation|holdout",
    "unlabelled": "pred|predict|prediction|predictions|unlabeled|unlabelled|inference",
}
_FILLER = "(all|set|sets|split|data|dataset|img|imgs|image|images|photos|pictures|raw|seg|single)"
_AS_CLASSES = "to learn them as classes, move them into a folder train/"


@dataclass(frozen=True)
class Layout:
    root: Folder
    train: ClassFolders
    test: ClassFolders = field(default_factory=dict)


def find_layout(path: Path | str, known: Sequence[str] = (), purpose: Purpose = "train") -> Layout:
    """A folder that spells one of the `known` classes in another way gets that class's name.

    To score, only the test split is taken, if there is one.
    """
    path = Path(path).expanduser()
    if not path.is_dir():
        raise ZooError(f"there is no folder {path}")
    root = scan(path)
    train, test = _Reader(known, purpose).read(root)
    if purpose == "score":
        is_split = _meaning(path.resolve().name)[0] in ("test", "validation")
        if test or is_split:
            return Layout(root, {}, test or train)
    elif not train:
        raise ZooError(f"{path} has a test split, and no train/ beside it")
    return Layout(root, train, test)


class _Reader:
    def __init__(self, known: Sequence[str], purpose: Purpose) -> None:
        self.known, self.purpose = list(known), purpose
        self.known_keys = {_class_key(name) for name in known}

    def is_known(self, folder: Folder) -> bool:
        """Whether it is a known class: named like one, and without the others inside."""
        key = _class_key(folder.name)
        inside = _keys(folder.children) - {key}
        return key in self.known_keys and inside.isdisjoint(self.known_keys)

    def read(self, folder: Folder) -> tuple[ClassFolders, ClassFolders]:
        children = folder.children
        splits = _splits(children)
        all_are_classes = len(children) > 1 and all(map(self.is_known, children))
        if any(map(_is_labelled, splits["train"])) and not all_are_classes:
            return self.read_splits(folder, splits)
        tests = [*splits["test"], *splits["validation"]]
        labelled = [child for child in tests if _is_labelled(child) and not self.is_known(child)]
        if labelled and len(tests) + len(splits["unlabelled"]) == len(children):
            test = _only([child for child in splits["test"] if child in labelled] or labelled)
            return {}, self.classes(self.unwrapped(test), self.known)
        if self.is_wrapper(folder):
            return self.read(children[0])
        if len(children) > 1 and all(map(_has_flat_splits, children)):
            return self.read_splits_in_classes(folder)
        # A folder that has the others' names inside it is a test split or a copy, and no class.
        names = _keys(children)
        copies = [c for c in children if len(names & _keys(_innermost(c).children)) > 1]
        self.refuse_other_readings(folder, [child for child in children if child not in copies])
        train = self.classes(folder, self.known, without=copies)
        return train, self.test_classes([[c for c in tests if c in copies]], train)

    def read_splits(
        self, folder: Folder, splits: dict[str, list[Folder]]
    ) -> tuple[ClassFolders, ClassFolders]:
        train = _only([child for child in splits["train"] if _is_labelled(child)])
        others = [child for child in folder.children if child is not train]
        if others and not (splits["test"] or splits["validation"] or splits["unlabelled"]):
            raise ZooError(
                f"{folder.path} has {train.name}/ beside {_names(others)}, and no test/, so it may "
                f"be the training split or a class; rename the test split to test/ or pass "
                f"{train.path} itself, or, {_AS_CLASSES}"
            )
        if not others and self.is_known(train):
            raise ZooError(
                f"{train.path} may be the known class {train.name!r}, or the training split; pass "
                f"{train.path} itself for the split, or move its images directly into it"
            )
        classes = self.classes(self.unwrapped(train), self.known)
        return classes, self.test_classes([splits["test"], splits["validation"]], classes)

    def read_splits_in_classes(self, folder: Folder) -> tuple[ClassFolders, ClassFolders]:
        """CLASS/train/ and CLASS/test/."""
        train, test = {}, {}
        for name, inner in self.classes(folder, self.known).items():
            splits = _splits(inner.children)
            train[name] = _only(splits["train"])
            if tests := splits["test"] or splits["validation"]:
                test[name] = _only(tests)
        return train, test

    def test_classes(self, choices: list[list[Folder]], train: ClassFolders) -> ClassFolders:
        """From the first of the choices that has labels."""
        names = [*self.known, *train]
        keys = set(map(_class_key, names))

        def inside(split: Folder) -> Folder:
            while len(split.children) == 1 and not _keys(split.children) & keys:
                split = split.children[0]
            return split

        for choice in choices:
            if labelled := [split for split in choice if _is_nested(inside(split))]:
                folder = inside(_only(labelled))
                test = self.classes(folder, names, may_be_empty=True)
                if untrained := [repr(name) for name in test if name not in names]:
                    raise ZooError(
                        f"class {listed(untrained)} is in {folder.path} but has no training images"
                    )
                return test
        return {}

    def unwrapped(self, split: Folder) -> Folder:
        while self.is_wrapper(split, in_split=True):
            split = split.children[0]
        return split

    def is_wrapper(self, folder: Folder, *, in_split: bool = False) -> bool:
        """Whether its one subfolder only holds the real ones, as unzipping leaves them."""
        if len(folder.children) != 1 or self.is_known(only := folder.children[0]):
            return False
        if not _is_nested(only):
            return False
        inner = _innermost(only).children
        if (
            self.purpose != "extend"  # a single new class makes sense only there
            or _is_generic(only)
            or only.name in (folder.path.resolve().name, only.children[0].name)
            or any(map(self.is_known, inner))
            or any(map(_is_nested, _splits(inner)["train"]))
        ):
            return True
        if in_split:
            return False
        raise ZooError(
            f"{only.path} may be one class, {only.name!r}, or hold the classes {_names(inner)}; "
            f"pass {only.path} itself for those, or move it into a folder train/ for the one"
        )

    def refuse_other_readings(self, folder: Folder, children: list[Folder]) -> None:
        """`children` look like classes. Might they be something else?"""
        new = [child for child in children if not self.is_known(child)]
        splits = _splits(new)
        held_out = [*splits["test"], *splits["unlabelled"]]
        if held_out or (splits["train"] and splits["validation"]):
            named = [child for role in splits.values() for child in role]
            raise ZooError(
                f"{folder.path} has {_names(named)}, which may be classes, or splits without class "
                f"folders; give each split a folder for each class, or, {_AS_CLASSES}"
            )
        nested = [child for child in new if _is_nested(child)]
        shared = Counter(key for child in nested for key in _keys(_innermost(child).children))
        repeated = [key for key, count in shared.items() if count > max(1, len(children) / 2)]
        holders = [c for c in nested if _is_generic(c) or _has_splits(_innermost(c))]
        if len(children) > 1 and (holders or len(repeated) > 1):
            holder = (holders or nested)[0]
            raise ZooError(
                f"the classes in {folder.path} may be {_names(children)}, or "
                f"{_names(_innermost(holder).children)} inside {holder.name}/; for the second, "
                f"pass {holder.path} itself or name the splits train/ and test/, and for the "
                "first, move them into a folder train/"
            )

    def classes(
        self,
        folder: Folder,
        names: Sequence[str],
        *,
        without: Sequence[Folder] = (),
        may_be_empty: bool = False,
    ) -> ClassFolders:
        if not folder.children:
            raise ZooError(
                f"{folder.path} has no class folders; put each class's images in one of its own"
            )
        if not _is_nested(folder):
            raise ZooError(
                f"{folder.path} has {len(folder.images):,} loose images, and no more than that in "
                f"{_names(folder.children)}, so it may be one class or hold classes; put each "
                "class's images in a folder of its own"
            )
        for inner in () if may_be_empty or self.purpose == "score" else folder.subfolders:
            is_empty = not any(f.images or f.other_files or f.skipped for f in inner.walk())
            if is_empty and inner.name != "runs" and not self.is_known(inner):
                raise ZooError(f"class {inner.name!r} has no images in {inner.path}")
        spellings = {_class_key(name): name for name in names}
        found: ClassFolders = {}
        for child in folder.children:
            if child in without:
                continue
            name = child.name
            if name not in names:
                name = spellings.setdefault(_class_key(name), name.strip() or name)
            if (first := found.setdefault(name, child)) is not child:
                raise ZooError(
                    f"{first.name!r} and {child.name!r} in {folder.path} may be one class or two; "
                    "merge them, or give one another name"
                )
        return dict(sorted(found.items()))


def _class_key(name: str) -> str:
    """The same for two spellings of a name. The case of a single letter is its meaning."""
    name = re.sub(r"(?<=\w)[\s_-]+(?=\w)", " ", name.strip())
    return name if len(name) == 1 else name.casefold()


def _keys(folders: Iterable[Folder]) -> set[str]:
    return {_class_key(folder.name) for folder in folders}


def _meaning(name: str) -> tuple[str | None, tuple[str, ...]]:
    """The split that a name speaks of, and its other words that say anything."""
    words = re.findall(r"[^\W\d_]+", re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name).lower())
    if not words:
        return None, (name,)
    words = [word for word in words if not re.fullmatch(_FILLER, word)]
    for role, pattern in _ROLES.items():
        rest = tuple(word for word in words if not re.fullmatch(f"({pattern}){_FILLER}?", word))
        if len(rest) < len(words):
            return role, rest
    return None, tuple(words)


def _splits(folders: list[Folder]) -> dict[str, list[Folder]]:
    """The folders that are named like splits, by role. `bullet_train` needs a `bullet_test`."""
    meanings = {folder: _meaning(folder.name) for folder in folders}
    named = {folder: (role, rest) for folder, (role, rest) in meanings.items() if role}
    roles_with = Counter(rest for _, rest in set(named.values()))
    all_are = len(named) == len(folders) and len({role for role, _ in named.values()}) > 1
    splits: dict[str, list[Folder]] = {role: [] for role in _ROLES}
    for folder, (role, rest) in named.items():
        if not rest or roles_with[rest] > 1 or all_are:
            splits[role].append(folder)
    return splits


def _only(splits: list[Folder]) -> Folder:
    """Of folders with one role: `train` rather than `train_old`."""
    plain = [folder for folder in splits if folder.name.isalpha() and _is_generic(folder)]
    if len(choice := plain or splits) > 1:
        raise ZooError(
            f"{choice[0].path.parent} has {_names(choice)}, and either may be the split to use; "
            "merge them, or move one away"
        )
    return choice[0]


def _is_nested(folder: Folder) -> bool:
    """Whether most of its images are in subfolders, so that any others are strays."""
    return 2 * len(folder.images) < folder.count


def _is_labelled(split: Folder) -> bool:
    """train/cat/ is; train/, train/train/ and train/images/ are not."""
    inner = _innermost(split).children
    is_wrapped = len(inner) == 1 and (inner[0].name == split.name or _is_generic(inner[0]))
    return _is_nested(split) and not is_wrapped


def _is_generic(folder: Folder) -> bool:
    """Whether its name says nothing of what the images show."""
    return not _meaning(folder.name)[1]


def _innermost(folder: Folder) -> Folder:
    while len(folder.children) == 1 and _is_nested(folder.children[0]):
        folder = folder.children[0]
    return folder


def _has_splits(folder: Folder) -> bool:
    splits = _splits(folder.children)
    return bool(splits["train"] and (splits["test"] or splits["validation"]))


def _has_flat_splits(folder: Folder) -> bool:
    splits = _splits(folder.children)
    only_splits = sum(map(len, splits.values())) == len(folder.children)
    return bool(splits["train"]) and only_splits and not any(map(_is_labelled, splits["train"]))


def _names(folders: Sequence[Folder]) -> str:
    return listed([f"{folder.name}/" for folder in folders])
