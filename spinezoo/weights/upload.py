"""Uploading a model to the Hugging Face hub."""

import re
from fnmatch import fnmatchcase

from huggingface_hub import CommitOperationAdd, CommitOperationDelete, HfApi

from spinezoo.core.errors import WeightsError
from spinezoo.weights.cards import render_hub_card
from spinezoo.weights.directory import (
    METADATA_FILENAME,
    WEIGHTS_PATTERN,
    get_weights_filename,
    serialize_metadata,
)
from spinezoo.weights.integrity import StoredModel
from spinezoo.weights.metadata import REPO_PATTERN, HubLocation


def push_model(model: StoredModel, repo: str, *, public: bool = False) -> HubLocation:
    """Upload the weights, the metadata and a generated README.md in one commit, and nothing else.

    Args:
        repo: `owner/name`, with or without `hf://`. It is created if it does not exist.
        public: Whether a new repository is public. An existing one stays as it is.
    """
    repo = repo.removeprefix("hf://")
    if not re.fullmatch(REPO_PATTERN, repo):
        raise WeightsError(f"{repo!r} is not a hub repository. Write owner/name, with no revision.")
    metadata = model.metadata.replace_fields(hub=None)
    files = {
        get_weights_filename(metadata): model.path.read_bytes(),
        METADATA_FILENAME: serialize_metadata(metadata),
        "README.md": render_hub_card(metadata, repo).encode(),
    }
    api = HfApi()
    try:
        api.create_repo(repo, private=not public, exist_ok=True)
        obsolete_files = [
            name
            for name in api.list_repo_files(repo)
            if fnmatchcase(name, WEIGHTS_PATTERN) and name not in files
        ]
        operations: list[CommitOperationAdd | CommitOperationDelete] = [
            *(CommitOperationAdd(name, content) for name, content in files.items()),
            *(CommitOperationDelete(name) for name in obsolete_files),
        ]
        commit = api.create_commit(
            repo, operations, commit_message=f"Upload {get_weights_filename(metadata)}"
        )
    except Exception as error:  # The client's errors have no common base class.
        raise WeightsError(
            f"Cannot push to {repo} ({' '.join(str(error).split())}). Check the connection, and that "
            "`hf auth login` or HF_TOKEN gives a token that may write there."
        ) from error
    return HubLocation(repo=repo, commit=commit.oid)
