"""Downloads models from the Hugging Face hub into the hub client's cache."""

import re
from http import HTTPStatus
from pathlib import Path
from typing import Any

from spinezoo.core.errors import WeightsError
from spinezoo.weights.directory import METADATA_FILENAME, get_weights_filename, read_metadata
from spinezoo.weights.integrity import StoredModel, verify_checksum
from spinezoo.weights.metadata import REPO_PATTERN, HubLocation, ModelMetadata


def fetch_url(url: str, progress: bool = False) -> StoredModel:
    """Return the model at `hf://owner/repo@revision`. The default revision is `main`."""
    match = re.fullmatch(rf"hf://({REPO_PATTERN})(?:@(\w[\w./-]*))?", url)
    if not match or ".." in url:
        raise WeightsError(
            f"{url!r} is not a hub address. Write hf://owner/repo or hf://owner/repo@revision."
        )
    repo, revision = match.groups("main")
    path = _download_file(repo, revision, METADATA_FILENAME, progress=False)
    # The cache directory is named after the commit. Fetching the weights from the same commit keeps
    # them consistent with the metadata if the branch moves.
    location = HubLocation(repo=repo, commit=path.parent.name)
    metadata = read_metadata(path, f"{METADATA_FILENAME} of {url}")
    return fetch_weights(metadata.model_copy(update={"hub": location}), location, progress)


def fetch_weights(metadata: ModelMetadata, location: HubLocation, progress: bool = False) -> StoredModel:
    """Return the weights for `metadata`. A file that fails verification is downloaded once more."""
    address = (location.repo, location.commit, get_weights_filename(metadata))
    path = _download_file(*address, progress=progress)
    try:
        return verify_checksum(metadata, path, "The cached copy is damaged.")
    except WeightsError as checksum_error:
        try:
            path = _download_file(*address, progress=progress, force=True)
        except WeightsError as error:
            raise WeightsError(f"{checksum_error} {error}") from error
    hint = f"Two downloads gave this, so the file at {location.url} is wrong: ask its owner to push it again."
    return verify_checksum(metadata, path, hint)


def _download_file(repo: str, revision: str, filename: str, *, progress: bool, force: bool = False) -> Path:
    # Imported here so that local models do not pay for the import.
    from huggingface_hub import hf_hub_download
    from tqdm import tqdm

    class ProgressBar(tqdm):
        def __init__(self, *args: Any, **options: Any) -> None:
            super().__init__(*args, **{**options, "disable": not progress})

    try:
        # The symbolic link is not resolved: Keras selects its loader by a suffix that the target lacks.
        return Path(
            hf_hub_download(repo, filename, revision=revision, force_download=force, tqdm_class=ProgressBar)
        )
    except Exception as error:  # The client lets through the errors of three different transports.
        raise WeightsError(
            f"Cannot download {filename} from hf://{repo}@{revision}. {_get_error_hint(error)}"
        ) from error


def _get_error_hint(error: Exception) -> str:
    from huggingface_hub import errors

    # The client wraps some HTTP errors in those that it raises for an unreachable hub.
    http_error = next((e for e in (error, error.__cause__) if isinstance(e, errors.HfHubHTTPError)), None)
    status = http_error and http_error.response.status_code
    match http_error or error:
        case errors.GatedRepoError():
            return (
                f"The repository is gated (HTTP {status}). Request access on its hub page, then run "
                "`hf auth login` or set HF_TOKEN."
            )
        case errors.RepositoryNotFoundError() | errors.HFValidationError():
            return (
                "The repository does not exist, or you have no access to it. Check its name, and for a "
                "private one run `hf auth login` or set HF_TOKEN."
            )
        case errors.RevisionNotFoundError():
            return "The repository has no such branch, tag or commit. Check the revision after the @."
        case errors.RemoteEntryNotFoundError():
            return "The repository has no such file. Upload a model directory with `spinezoo weights push`."
        case _ if status in (HTTPStatus.UNAUTHORIZED, HTTPStatus.FORBIDDEN):
            return (
                f"The hub denied access (HTTP {status}): the token is invalid, has expired or lacks read "
                "permission for this repository. Run `hf auth login` or set HF_TOKEN."
            )
    if isinstance(error, errors.LocalEntryNotFoundError | ValueError):
        return (
            "The hub cannot be reached and the cache has no usable copy. Connect (and unset "
            "HF_HUB_OFFLINE), or run `spinezoo weights download MODEL -o DIRECTORY` on another machine "
            "and copy the directory here."
        )
    return (
        f"The download did not finish ({error}). Check the connection and the cache's disk, then try again."
    )
