"""Results into groups that may be compared, and within a group into rows that pool seeds."""

import json
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from statistics import fmean, stdev

from metamix_zoo.errors import ZooError
from metamix_zoo.files import Document
from metamix_zoo.recipe.compose import load_recipe
from metamix_zoo.recipe.flat import flatten
from metamix_zoo.report.entry import CLEAN, ROBUST, Conditions, Entry


@dataclass(frozen=True)
class Estimate:
    mean: float
    spread: float | None  # the sample standard deviation; one seed has none

    @classmethod
    def of(cls, values: Sequence[float]) -> "Estimate":
        return cls(fmean(values), stdev(values) if len(values) > 1 else None)


@dataclass(frozen=True)
class Row:
    label: str
    entries: list[Entry]  # one for each seed

    def score(self, scenario: str, column: str) -> Estimate:
        return Estimate.of([entry.scores[scenario][column] for entry in self.entries])

    @property
    def histories(self) -> list[Document]:
        return [entry.history for entry in self.entries if entry.history]


@dataclass(frozen=True)
class Group:
    conditions: Conditions
    shared_changes: Document  # settings in which every row departs from its recipe
    rows: list[Row]  # the best Class-IL first


def group_entries(entries: Iterable[Entry]) -> tuple[list[Group], list[str]]:
    """The groups, and a line for each result that would have counted a seed twice."""
    pools: dict[Conditions, dict[str, dict[int | None, Entry]]] = defaultdict(dict)
    repeats = []
    for entry in entries:
        # Without a recipe nothing says that two models of one name are alike.
        identity = json.dumps(entry.settings or entry.results, sort_keys=True)
        first = pools[entry.conditions].setdefault(identity, {}).setdefault(entry.seed, entry)
        if first.results["model"] != entry.results["model"] or first.scores != entry.scores:
            repeats.append(f"{entry.path} repeats the settings and seed of {first.path}")
    groups = [
        _group(conditions, [list(by_seed.values()) for by_seed in rows.values()])
        for conditions, rows in pools.items()
    ]
    return sorted(groups, key=_prominence), repeats


def show_settings(settings: Document) -> str:
    return ", ".join(f"{key}={json.dumps(v, ensure_ascii=False)}" for key, v in settings.items())


def _group(conditions: Conditions, pools: list[list[Entry]]) -> Group:
    firsts = [pool[0] for pool in pools]
    changed = sorted({key for entry in firsts for key in _changed_keys(entry)})
    shared = {
        key: firsts[0].settings.get(key)
        for key in changed
        if all(entry.settings.get(key) == firsts[0].settings.get(key) for entry in firsts)
    }
    telling = {key for key in changed if key not in shared}
    rows = [Row(_label(pool[0], firsts, telling), pool) for pool in pools]
    column = ROBUST if conditions.corruptions else CLEAN
    rows.sort(key=lambda row: (-row.score("class_il", column).mean, row.label))
    return Group(conditions, shared, rows)


def _changed_keys(entry: Entry) -> list[str]:
    if not entry.settings:
        return []
    try:
        stock = flatten(load_recipe(entry.name).to_document())
    except ZooError:
        return []  # a recipe that this installation does not have
    return [key for key, value in entry.settings.items() if stock.get(key) != value]


def _label(entry: Entry, firsts: Sequence[Entry], telling: set[str]) -> str:
    namesakes = [other for other in firsts if other.name == entry.name and other is not entry]
    if not entry.settings:
        return f"{entry.name} ({entry.path})" if namesakes else entry.name
    differences = {
        key: value
        for key, value in sorted(entry.settings.items())
        if key in telling or any(other.settings.get(key) != value for other in namesakes)
    }
    return f"{entry.name} ({show_settings(differences)})" if differences else entry.name


def _prominence(group: Group) -> tuple[object, ...]:
    """Full benchmarks of finished runs on real data come first."""
    found = group.conditions
    return (
        found.data == "synthetic",
        found.unfinished is not None,
        found.limit is not None,
        -len(found.corruptions) * len(found.severities),
        found.protocol != "paper",
        repr(found),
    )
