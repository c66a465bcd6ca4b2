"""From patterns, a grid and seeds to the runs of a sweep, with all input checked first."""

from collections.abc import Sequence
from fnmatch import fnmatchcase
from itertools import product
from pathlib import Path

from metamix_zoo.corruptions.names import select
from metamix_zoo.errors import ZooError, unknown
from metamix_zoo.files import check_writable
from metamix_zoo.recipe.compose import load_recipe, parse_overrides
from metamix_zoo.recipe.parts import list_recipes
from metamix_zoo.sweep.grid import grid_points, run_name
from metamix_zoo.sweep.job import Job, SweepOptions


def matching(pattern: str) -> list[str]:
    """Recipes as `train` takes them. Unlisted ones match only where no listed one does."""
    if Path(pattern).suffix.lower() == ".toml":
        return [str(Path(pattern).expanduser().absolute())]
    for unlisted in (False, True):
        names = list_recipes(unlisted=unlisted)
        if "." not in pattern:
            names = list(dict.fromkeys(name.partition(".")[0] for name in names))
        if found := [name for name in names if fnmatchcase(name, pattern)]:
            return found
    raise unknown("recipe", pattern, names)


def plan(
    patterns: Sequence[str], seeds: int, options: SweepOptions, grid: Sequence[str] = ()
) -> list[Job]:
    """Every recipe's first seed comes before any second one, so a cut-off sweep fills a table."""
    points = grid_points(grid)
    _check(options, set(points[0]))
    sources = [source for pattern in patterns for source in matching(pattern)]
    jobs: dict[str, Job] = {}
    for seed, source, point in product(range(seeds), sources, points):
        assignments = (*options.assignments, *map("=".join, point.items()))
        try:
            recipe = load_recipe(source, parse_overrides(assignments, seed))
        except ZooError as error:
            raise ZooError(f"{source}: {error}") from error
        new = Job(run_name(recipe, point), source, assignments, recipe, options)
        job = jobs.setdefault(new.name.casefold(), new)  # as some file systems compare names
        if job.recipe != recipe:
            both = f"{job.source} and {source}" if job.source != source else "two points of --grid"
            raise ZooError(f"{both} would share {job.folder}; give each its own --out")
    return list(jobs.values())


def _check(options: SweepOptions, swept: set[str]) -> None:
    select(options.corruptions)
    fixed = set(parse_overrides(options.assignments))
    if "train.seed" in fixed | swept:
        raise ZooError("a sweep sets train.seed itself; use --seeds")
    if fixed & swept:
        raise ZooError(f"{min(fixed & swept)} is in both --set and --grid")
    if options.data_dir and not options.data_dir.is_dir():
        raise ZooError(f"the data folder {options.data_dir} does not exist")
    check_writable(options.logs / "RUN.log")
