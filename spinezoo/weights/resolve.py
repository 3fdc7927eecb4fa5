"""Resolves a released name, a model directory or a hub address to a verified weights file."""

import os
from pathlib import Path

from spinezoo.core.errors import WeightsError
from spinezoo.core.files import PathLike
from spinezoo.weights import hub
from spinezoo.weights.directory import METADATA_FILENAME, holds_other_model, read_model_directory
from spinezoo.weights.integrity import StoredModel, verify_checksum
from spinezoo.weights.manifest import get_bundled_path, get_released_metadata, list_weights

# Selects a released model whatever the working directory contains.
RELEASED_PREFIX = "released:"


def resolve_stored_model(weights: PathLike, *, progress: bool = False) -> StoredModel:
    """Find a released name, a model directory or `hf://owner/repo@revision`, downloading if needed.

    A repeated call costs one small read and a `stat`, and detects a model that has changed. A hub
    branch or tag also costs one request, which a commit hash does not.
    """
    if not isinstance(weights, str | os.PathLike):
        raise WeightsError(
            f"weights is {weights!r}, where a released name, a model directory, "
            "hf://owner/repo@revision or a spinezoo Keras model was expected."
        )
    if isinstance(weights, str):
        if weights.startswith("hf:"):
            return hub.fetch_url(weights, progress)
        if weights.startswith(RELEASED_PREFIX):
            return resolve_released_model(weights.removeprefix(RELEASED_PREFIX), progress)
        if weights in (metadata.name for metadata in list_weights()):
            _check_name_is_unambiguous(weights)
            return resolve_released_model(weights, progress)
    path = Path(os.path.expanduser(weights))  # noqa: PTH111 (pathlib raises on an unknown ~user)
    if path.is_file():
        hint = (
            "Load it with spinezoo.load_model(path) and pass the result."
            if path.suffix == ".keras"
            else f"Pass the directory that holds {METADATA_FILENAME}; spinezoo.save_model writes one."
        )
        raise WeightsError(f"{path} is a file, where a model directory was expected. {hint}")
    if isinstance(weights, str) and not (weights and path.is_dir()):
        return resolve_released_model(weights, progress)
    return read_model_directory(path)


def resolve_released_model(name: str, progress: bool = False) -> StoredModel:
    metadata = get_released_metadata(name)
    if metadata.hub and not get_bundled_path(name).exists():
        return hub.fetch_weights(metadata, metadata.hub, progress)
    hint = "Install spinezoo again: pip install --force-reinstall spinezoo"
    return verify_checksum(metadata, get_bundled_path(name), hint)


def _check_name_is_unambiguous(name: str) -> None:
    if holds_other_model(Path(name), get_released_metadata(name).sha256):
        raise WeightsError(
            f"weights={name!r} is ambiguous: it names a released model, and a different model in the working "
            f"directory. Pass './{name}' for the latter or '{RELEASED_PREFIX}{name}' for the released model."
        )
