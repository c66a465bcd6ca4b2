"""Talking to the Hugging Face Hub. Its client is imported only when a request is due."""

import re
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

from metamix_zoo.errors import ZooError, explained, first_line

_HUB_ID = re.compile(r"(\w[\w.-]*/\w[\w.-]*)(?:@(\w[\w./-]*))?", re.ASCII)


class HubId(NamedTuple):
    repo: str
    revision: str | None = None

    def __str__(self) -> str:
        return f"{self.repo}@{self.revision}" if self.revision else self.repo


def parse_hub_id(text: str) -> HubId | None:
    """ORG/NAME or ORG/NAME@REVISION."""
    match = _HUB_ID.fullmatch(text)
    return HubId(match[1], match[2]) if match else None


def download(source: HubId, file: str) -> Path:
    """The file in the Hugging Face cache, in a folder named after its commit."""
    from huggingface_hub import hf_hub_download

    subject = source if source.revision else f"{source} is not a folder here"
    with explained(f"{subject}: cannot fetch its {file} from the Hub", _reason):
        return Path(hf_hub_download(source.repo, file, revision=source.revision))


def upload(
    repo: str,
    files: dict[str, bytes],
    *,
    private: bool,
    message: str,
    supersedes: Callable[[str], bool],
) -> HubId:
    """One commit that adds `files`, and removes the other files that it `supersedes`."""
    from huggingface_hub import CommitOperationAdd, CommitOperationDelete, HfApi

    api = HfApi()
    with explained(f"cannot publish to {repo}", _reason):
        api.create_repo(repo, private=private, exist_ok=True)
        # create_repo leaves a repo that exists as it is, whatever `private` says.
        found = api.model_info(repo)
        if bool(found.private) != private:
            state, remedy = ("public", "add") if private else ("private", "leave out")
            raise ZooError(
                f"{repo} exists and is {state}, so nothing was uploaded; {remedy} --public, "
                "or change the repo's visibility on the Hub"
            )
        present = [sibling.rfilename for sibling in found.siblings or []]
        operations: list[CommitOperationAdd | CommitOperationDelete] = [
            *(CommitOperationAdd(name, content) for name, content in files.items()),
            *(CommitOperationDelete(n) for n in present if n not in files and supersedes(n)),
        ]
        commit = api.create_commit(
            repo, operations, commit_message=message, parent_commit=found.sha
        )
    return HubId(repo, commit.oid)


def _reason(error: Exception) -> str:
    from huggingface_hub import errors

    match error:
        case errors.RepositoryNotFoundError():
            return "there is no such repo, or your token cannot see it (`hf auth login`)"
        case errors.RevisionNotFoundError():
            return "there is no such revision"
        case errors.LocalEntryNotFoundError():
            return "it is not in the cache, and the Hub is offline or refused the request"
        case errors.EntryNotFoundError():
            return "the repo has no such file"
        case errors.HfHubHTTPError() if error.response.status_code in (401, 403):
            return "the Hub refused your token; run `hf auth login` with one that may write there"
    return first_line(error) or type(error).__name__
