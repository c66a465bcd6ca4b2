"""`sweep`."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Exit, Option

from metamix_zoo.cli.options import Assignments, DataDir, Overwrite, Plugins, TimeLimit
from metamix_zoo.errors import ZooError
from metamix_zoo.training.stopping import StopRequests


def sweep(
    patterns: Annotated[
        list[str],
        Argument(metavar="PATTERN...", help="Recipes, TOML files or patterns: '*_der_cifar100'."),
    ],
    seeds: Annotated[int, Option(min=1, max=1000, metavar="N", help="Seeds 0 to N - 1.")] = 1,
    assignments: Assignments = None,
    grid: Annotated[
        list[str] | None,
        Option(metavar="KEY=A,B,C", help="A run for each value; repeat it for all combinations."),
    ] = None,
    out: Annotated[Path, Option(help="The folder for the runs and their logs.")] = Path("runs"),
    data_dir: DataDir = None,
    time_limit: TimeLimit = None,
    corruptions: Annotated[str, Option(help="As for `eval`.")] = "all",
    limit: Annotated[int | None, Option(min=1, help="As for `eval`.")] = None,
    keep_tasks: Annotated[
        bool,
        Option("--keep-tasks", help="Keep each task's model, and score backward transfer."),
    ] = False,
    plugins: Plugins = None,
    overwrite: Overwrite = False,
    per_gpu: Annotated[int | None, Option(min=1, help="Runs on each card. Default: 2.")] = None,
    jobs: Annotated[int | None, Option(min=1, help="The most runs at a time.")] = None,
    dry_run: Annotated[bool, Option("--dry-run", help="Only show each run's state.")] = False,
    slurm: Annotated[bool, Option("--slurm", help="Submit a Slurm job for each run.")] = False,
    sbatch: Annotated[
        list[str] | None,
        Option(metavar="KEY=VALUE", help="An option of sbatch, such as partition=gpu."),
    ] = None,
) -> None:
    """Train and score many recipes. The same command resumes."""
    stop = StopRequests(time_limit)
    if sbatch and not slurm:
        raise ZooError("--sbatch needs --slurm")
    if per_gpu and slurm:
        raise ZooError("--per-gpu is for this machine; on Slurm each run is a job of its own")

    from metamix_zoo.sweep.job import Status, SweepOptions
    from metamix_zoo.sweep.local import run_locally
    from metamix_zoo.sweep.plan import plan
    from metamix_zoo.sweep.slurm import run_on_slurm, sbatch_options

    data_dir = data_dir and data_dir.expanduser().absolute()
    options = SweepOptions(
        out.expanduser(),
        tuple(assignments or ()),
        data_dir,
        corruptions,
        limit,
        keep_tasks,
        overwrite,
        tuple(plugins or ()),
    )
    planned = plan(patterns, seeds, options, grid or ())
    if slurm:
        status = run_on_slurm(planned, sbatch_options(sbatch or ()), jobs, time_limit, dry_run)
    else:
        status = Status(planned) if dry_run else run_locally(planned, stop, per_gpu, jobs)
    print(status.summary())
    if stop.signal:
        raise Exit(128 + stop.signal)
    if status.failures:
        raise ZooError(
            f"{len(status.failures)} of {len(planned)} runs failed; logs are in {options.logs}"
        )
