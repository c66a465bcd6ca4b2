"""A run as a repo on the Hugging Face Hub."""

from huggingface_hub.errors import HFValidationError
from huggingface_hub.utils import validate_repo_id

from metamix_zoo.errors import ZooError
from metamix_zoo.publish.hub_card import hub_card
from metamix_zoo.publish.release import Release, belongs_to_weights
from metamix_zoo.zoo.hub import HubId, parse_hub_id, upload

CARD = "README.md"


def repo_files(release: Release, repo: str) -> dict[str, bytes]:
    """All that is uploaded."""
    if parse_hub_id(repo) != HubId(repo):
        raise ZooError(f"--repo takes ORG/NAME, in letters, digits, '-', '_' and '.', not {repo!r}")
    try:
        validate_repo_id(repo)
    except HFValidationError as error:
        raise ZooError(str(error)) from error
    return {CARD: hub_card(release, repo).encode(), **release.files}


def publish_files(files: dict[str, bytes], repo: str, name: str, *, public: bool) -> HubId:
    return upload(
        repo, files, private=not public, message=f"Publish {name}", supersedes=belongs_to_weights
    )
