"""Results into groups that may be compared, and within a group into rows that pool seeds."""

import json
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from statistics import fmean, stdev

from metamix_zoo.documents import History
from metamix_zoo.recipe.comparability import changed_settings
from metamix_zoo.recipe.flat import FlatSettings, differences
from metamix_zoo.report.result import CLEAN, PARENT, ROBUST, Conditions, Result
from metamix_zoo.text import short_digest

MOST_IN_A_LABEL = 3  # settings
_LONGEST_LIST = 30  # characters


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
    settings: FlatSettings = field(default_factory=dict)  # those that tell it from the other rows

    def has(self, scenario: str, column: str) -> bool:
        return all(column in result.scores[scenario] for result in self.results)

    def score(self, scenario: str, column: str) -> Estimate:
        return Estimate.of([result.scores[scenario][column] for result in self.results])

    @property
    def histories(self) -> list[History]:
        return [result.history for result in self.results if result.history]


@dataclass(frozen=True)
class Group:
    conditions: Conditions
    shared_changes: FlatSettings  # settings in which every row departs from its recipe
    rows: list[Row]  # the best Class-IL first, and those of unknown training last

    @property
    def headline(self) -> str:
        return ROBUST if self.conditions.corruptions else CLEAN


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
    tables = {
        found: [[*seeds.values()] for seeds in rows.values()] for found, rows in pools.items()
    }
    # A model without a buffer, or of unknown training, joins each table that agrees in the rest.
    for relaxed in (Conditions.with_any_buffer, Conditions.with_any_training):
        hosts = [found for found in tables if relaxed(found) != found and relaxed(found) in tables]
        for host in hosts:
            tables[host] += tables[relaxed(host)]
        for guest in {relaxed(host) for host in hosts}:
            del tables[guest]
    return sorted(map(_group, tables, tables.values()), key=_prominence), repeats


def show_value(value: object) -> str:
    text = value if isinstance(value, str) and value else json.dumps(value, ensure_ascii=False)
    is_long = isinstance(value, list) and len(text) > _LONGEST_LIST
    return f"[{short_digest(value)}]" if is_long else text


def show_settings(settings: FlatSettings) -> str:
    return ", ".join(f"{key}={show_value(value)}" for key, value in settings.items())


def label(result: Result, settings: FlatSettings) -> str:
    """The model's name with these settings, each by its last word if no other has the same."""
    endings = Counter(key.rpartition(".")[2] for key in result.settings)
    short = {
        ending if endings[ending := key.rpartition(".")[2]] == 1 else key: value
        for key, value in list(settings.items())[:MOST_IN_A_LABEL]
    }
    more = f", ... {short_digest(settings)[:4]}" if len(settings) > len(short) else ""
    return f"{result.name} ({show_settings(short)}{more})" if short else result.name


def _group(conditions: Conditions, pools: list[list[Result]]) -> Group:
    firsts = [pool[0] for pool in pools]
    trained = [result for result in firsts if result.recipe]
    changed = {key for r in trained if r.recipe for key in changed_settings(r.recipe) or ()}
    varied = {key for r in trained for key in differences(r.settings, trained[0].settings)}
    shared = {key: trained[0].settings.get(key) for key in sorted(changed - varied)}
    group = Group(conditions, shared, [_row(pool, firsts, varied) for pool in pools])
    group.rows.sort(
        key=lambda row: (
            row.results[0].recipe is None,
            -row.score("class_il", group.headline).mean,
            row.label,
        )
    )
    return group


def _row(seeds: list[Result], firsts: Sequence[Result], varied: set[str]) -> Row:
    result = seeds[0]
    namesakes = [other for other in firsts if other.name == result.name and other is not result]
    if not result.recipe:
        marks = [str(result.document["model"].get("id", result.path))] if namesakes else []
        marks += ["training unknown"] if any(other.recipe for other in firsts) else []
        return Row(f"{result.name} ({', '.join(marks)})" if marks else result.name, seeds)
    swept = {k for r in namesakes if r.recipe for k in differences(result.settings, r.settings)}
    if (changes := changed_settings(result.recipe)) is None:
        # A plug-in's defaults are unknown, so it is told from the other rows.
        general = {key for key in varied if not key.startswith(("learner.", "augmentation."))}
        keys = swept | general - {PARENT}
    else:
        # In a large grid, a row does not repeat the values that its recipe has anyway.
        keys = varied & changes.keys() | (swept if len(swept) <= 2 else swept & {PARENT})
    settings = {key: result.settings.get(key) for key in sorted(keys)}
    return Row(label(result, settings), seeds, settings)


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
