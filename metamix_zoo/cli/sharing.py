"""`publish`, `add` and `verify`."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

import metamix_zoo
from metamix_zoo.cli.options import ModelName
from metamix_zoo.text import printable
from metamix_zoo.zoo.hub import upload
from metamix_zoo.zoo.index import DEFAULT_MODEL, home_of


def publish(
    run: Annotated[Path, Argument(metavar="RUN", help="A run folder.")],
    repo: Annotated[str, Option(metavar="ORG/NAME", help="The Hub repo; created if need be.")],
    public: Annotated[bool, Option("--public", help="Default: a private repo.")] = False,
    dry_run: Annotated[
        bool, Option("--dry-run", help="Print the card and the files; make no request.")
    ] = False,
) -> None:
    """Upload a run's model, results and card to the Hugging Face Hub."""
    from metamix_zoo.publish.hub_card import CARD, repo_files
    from metamix_zoo.publish.release import belongs_to_weights, collect

    release = collect(run.expanduser())
    files = repo_files(release, repo)
    if dry_run:
        print("\n".join(map(printable, files[CARD].decode().split("\n"))))
    print(f"Files for the {'public' if public else 'private'} repo {repo}:")
    for name, content in files.items():
        print(f"{len(content):>12,} bytes  {printable(name)}")
    for name in release.left_out:
        print(f"Left out, as it holds no results of these weights: {printable(name)}")
    if dry_run:
        print("Dry run: nothing was uploaded.")
    else:
        message = f"Publish {release.model.name}"
        commit = upload(
            repo, files, private=not public, message=message, supersedes=belongs_to_weights
        )
        print(f"Published {commit}")


def add(
    source: Annotated[
        str, Argument(metavar="SOURCE", help="A Hub id to pin, or a finished run to bundle.")
    ],
    replace: Annotated[
        bool, Option("--replace", help="Take the place of the model of the same name.")
    ] = False,
) -> None:
    """Add a trained recipe to the zoo's index."""
    from metamix_zoo.publish.adding import add_model

    name = add_model(source, replace=replace)
    print(f"{name} is now {home_of(name)}")
    if isinstance(home_of(name), Path):
        print(f"It is stored in 8 bits, so score it again: metamix-zoo eval {home_of(name)}")
    print("To update README.md and MODEL_CARD.md: python -m tools.cards")


def verify(model: ModelName = DEFAULT_MODEL) -> None:
    """Check a model's checksums, and that it gives its stored logits."""
    from metamix_zoo.zoo.checkpoint import check_probe

    loaded = metamix_zoo.create_model(model)
    difference = check_probe(loaded)
    print(f"{printable(loaded.name)} is whole: sha256 {loaded.header['sha256']}")
    print(f"Its probe logits match the stored ones; the largest difference is {difference:.1e}")
