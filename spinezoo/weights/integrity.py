"""Verifies a weights file against its metadata."""

from dataclasses import dataclass
from pathlib import Path

from spinezoo.core.errors import WeightsError
from spinezoo.core.hashing import compute_file_sha256
from spinezoo.weights.metadata import ModelMetadata


@dataclass(frozen=True)
class StoredModel:
    """Metadata and the `.weights.h5` file that matches its hash."""

    metadata: ModelMetadata
    path: Path


def verify_checksum(metadata: ModelMetadata, path: Path, hint: str) -> StoredModel:
    """Return the stored model, or raise a `WeightsError` whose message ends with `hint`."""
    try:
        mismatch = _describe_mismatch(metadata, path)
    except OSError as error:
        mismatch = f"cannot be read ({error.strerror})"
    if mismatch:
        raise WeightsError(f"The weights file of {metadata.name!r}, {path}, {mismatch}. {hint}")
    return StoredModel(metadata, path)


def _describe_mismatch(metadata: ModelMetadata, path: Path) -> str | None:
    if (size := path.stat().st_size) != metadata.size:
        return f"has {size:,} bytes where {metadata.size:,} were expected"
    if (sha256 := compute_file_sha256(path)) != metadata.sha256:
        return f"has SHA-256 {sha256} where {metadata.sha256} was expected"
    return None
