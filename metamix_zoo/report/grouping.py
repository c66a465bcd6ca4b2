"""Results into groups that may be compared, and within a group into rows that pool seeds."""

import json
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from statistics import fmean, stdev

from metamix_zoo.files import Document
from metamix_zoo.recipe.comparability import changed_settings
from metamix_zoo.report.result import CLEAN, ROBUST, Conditions, Result


@dataclass(frozen=True)
class Estimate:
    mean: float
    spread: float | None  # the sample standard deviation; one seed has none

    @classmethod
    def of(cls, values: Sequence[float]) -> "Estimate":
        return cls(fmean(values), stdev(values) if len(values) > 1 else None)

    def text(self, mean: str = "{:.2f}", spread: str = " ± {:.2f}") -> str:
        return mean.format(self.mean) + ("" if self.spread is None else spread.format(self.spread))


@dataclass(frozen=True)
class Row:
    label: str
    results: list[Result]  # one for each seed

    def score(self, scenario: str, column: str) -> Estimate:
        return Estimate.of([result.scores[scenario][column] for result in self.results])

    @property
    def histories(self) -> list[Document]:
        return [result.history for result in self.results if result.history]


@dataclass(frozen=True)
class Group:
    conditions: Conditions
    shared_changes: Document  # settings in which every row departs from its recipe
    rows: list[Row]  # the best Class-IL first


def group_results(results: Iterable[Result]) -> tuple[list[Group], list[str]]:
    """The groups, and a line for each result that would have counted a seed twice."""
    pools: dict[Conditions, dict[str, dict[int | None, Result]]] = defaultdict(dict)
    repeats = []
    for result in results:
        # Without a recipe, only its id says that two models of one name are the same.
        model = result.document["model"]
        identity = json.dumps(
            result.settings or (model if "id" in model else result.document), sort_keys=True
        )
        first = pools[result.conditions].setdefault(identity, {}).setdefault(result.seed, result)
        if (first.sha256, first.scores) != (result.sha256, result.scores):
            repeats.append(f"{result.path} repeats the settings and seed of {first.path}")
    groups = [
        _group(conditions, [list(by_seed.values()) for by_seed in rows.values()])
        for conditions, rows in pools.items()
    ]
    return sorted(groups, key=_prominence), repeats


def show_settings(settings: Document) -> str:
    return ", ".join(f"{key}={json.dumps(v, ensure_ascii=False)}" for key, v in settings.items())


def _group(conditions: Conditions, pools: list[list[Result]]) -> Group:
    firsts = [pool[0] for pool in pools]
    changed = {key for r in firsts if r.recipe for key in changed_settings(r.recipe) or ()}
    shared = {
        key: firsts[0].settings.get(key)
        for key in sorted(changed)
        if all(result.settings.get(key) == firsts[0].settings.get(key) for result in firsts)
    }
    rows = [Row(_label(pool[0], firsts, changed - set(shared)), pool) for pool in pools]
    column = ROBUST if conditions.corruptions else CLEAN
    rows.sort(key=lambda row: (-row.score("class_il", column).mean, row.label))
    return Group(conditions, shared, rows)


def _label(result: Result, firsts: Sequence[Result], telling: set[str]) -> str:
    namesakes = [other for other in firsts if other.name == result.name and other is not result]
    if not result.recipe:
        return (
            f"{result.name} ({result.document['model'].get('id', result.path)})"
            if namesakes
            else result.name
        )
    shown = {
        key: value
        for key, value in sorted(result.settings.items())
        if key in telling or any(other.settings.get(key) != value for other in namesakes)
    }
    return f"{result.name} ({show_settings(shown)})" if shown else result.name


def _prominence(group: Group) -> tuple[object, ...]:
    """Full benchmarks of finished runs on real data come first."""
    found = group.conditions
    return (
        found.data == "synthetic",
        found.unfinished is not None,
        found.other_test is True,
        found.limit is not None,
        -len(found.corruptions) * len(found.severities),
        found.protocol != "paper",
        repr(found),
    )
