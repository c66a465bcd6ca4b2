"""From patterns and seeds to the runs of a sweep. All input is checked before any run starts."""

from collections.abc import Sequence
from fnmatch import fnmatchcase
from pathlib import Path

from metamix_zoo.corruptions.names import select
from metamix_zoo.errors import ZooError, unknown
from metamix_zoo.files import check_writable
from metamix_zoo.recipe.compose import load_recipe, parse_overrides
from metamix_zoo.recipe.parts import list_recipes
from metamix_zoo.sweep.job import Job, Options
from metamix_zoo.training.run_folder import default_folder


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


def plan(patterns: Sequence[str], seeds: int, options: Options) -> list[Job]:
    """Every recipe's first seed comes before any second one, so a cut-off sweep fills a table."""
    _check(options)
    sources = [source for pattern in patterns for source in matching(pattern)]
    jobs: dict[str, Job] = {}
    for seed in range(seeds):
        overrides = parse_overrides(options.assignments, seed)
        for source in sources:
            try:
                recipe = load_recipe(source, overrides)
            except ZooError as error:
                raise ZooError(f"{source}: {error}") from error
            name = default_folder(recipe).name
            job = jobs.setdefault(name, Job(name, source, recipe, options))
            if job.recipe != recipe:
                raise ZooError(
                    f"{job.source} and {source} would share {job.folder}; give each its own --out"
                )
    return list(jobs.values())


def _check(options: Options) -> None:
    select(options.corruptions)
    if "train.seed" in parse_overrides(options.assignments):
        raise ZooError("a sweep sets train.seed itself; use --seeds")
    if options.data_dir and not options.data_dir.is_dir():
        raise ZooError(f"the data folder {options.data_dir} does not exist")
    check_writable(options.logs / "RUN.log")
