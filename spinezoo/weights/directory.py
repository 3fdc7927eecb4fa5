"""The model directory: one metadata file and one weights file.

The weights file is named after its hash, so a new model is written beside the old one, and the
atomic rename of the metadata file switches from one to the other.
"""

import shutil
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

from spinezoo.core.errors import InputError, WeightsError
from spinezoo.core.files import PathLike, write_atomically
from spinezoo.core.hashing import compute_file_sha256
from spinezoo.models.spec import ModelSpec
from spinezoo.weights.integrity import StoredModel, verify_checksum
from spinezoo.weights.metadata import ModelMetadata, make_metadata, parse_metadata
from spinezoo.weights.validation import MAX_DOCUMENT_BYTES

METADATA_FILENAME = "spinezoo-model.json"
WEIGHTS_PATTERN = f"model-{'[0-9a-f]' * 12}.weights.h5"


def get_weights_filename(metadata: ModelMetadata) -> str:
    return f"model-{metadata.sha256[:12]}.weights.h5"


def serialize_metadata(metadata: ModelMetadata) -> bytes:
    return f"{metadata.model_dump_json(indent=2)}\n".encode()


def read_metadata(path: Path, origin: str) -> ModelMetadata:
    try:
        with path.open("rb") as file:
            return parse_metadata(file.read(MAX_DOCUMENT_BYTES), origin)
    except OSError as error:
        raise WeightsError(
            f"{origin} cannot be read ({error.strerror}). A model directory holds {METADATA_FILENAME} and a "
            "weights file; spinezoo.save_model and spinezoo finetune write one."
        ) from error


def read_model_directory(directory: PathLike) -> StoredModel:
    """Return the model in `directory`, verified against its hash."""
    directory = Path(directory).expanduser().absolute()
    metadata = read_metadata(directory / METADATA_FILENAME, str(directory / METADATA_FILENAME))
    hint = "Copy the whole directory again, or save the model again."
    return verify_checksum(metadata, directory / get_weights_filename(metadata), hint)


def holds_other_model(directory: Path, sha256: str | None) -> bool:
    """Return whether `directory` holds a model, even a damaged one, whose hash is not `sha256`."""
    if not (directory / METADATA_FILENAME).exists():
        return False
    metadata = _find_metadata(directory)
    return metadata is None or metadata.sha256 != sha256


def check_model_output(directory: PathLike, overwrite: bool, expected_sha256: str | None = None) -> None:
    """Raise `InputError` if writing to `directory` would replace a model other than `expected_sha256`."""
    directory = Path(directory).expanduser()
    if not overwrite and holds_other_model(directory, expected_sha256):
        raise InputError(
            f"The output directory {directory} already holds a different model. Choose another directory, "
            "or replace that model with --overwrite (overwrite=True in Python)."
        )


def write_model_directory(
    directory: PathLike, spec: ModelSpec, save_weights: Callable[[Path], None], **card_fields: Any
) -> StoredModel:
    """Write a model directory, or replace the model in one. Other files in it are unchanged.

    Args:
        save_weights: Writes the weights to the `.weights.h5` path that it is given.
        card_fields: The card fields of `ModelMetadata`, and `name`, which defaults to the directory's.
    """
    directory = Path(directory).expanduser().resolve()
    with tempfile.TemporaryDirectory() as temporary_directory:
        path = Path(temporary_directory, "model.weights.h5")
        save_weights(path)
        fields = {"name": directory.name, **card_fields}
        metadata = make_metadata(
            **fields, spec=spec, sha256=compute_file_sha256(path), size=path.stat().st_size
        )
        return copy_model_directory(StoredModel(metadata, path), directory)


def copy_model_directory(model: StoredModel, directory: PathLike) -> StoredModel:
    """Store an existing model in `directory`, replacing any model there."""
    directory = Path(directory).expanduser().absolute()
    if directory.is_file():
        raise InputError(
            f"The output {directory} is a file, where a directory was expected. Choose another path."
        )
    path = directory / get_weights_filename(model.metadata)
    previous_path = directory / get_weights_filename(_find_metadata(directory) or model.metadata)
    with write_atomically(path) as temporary:
        shutil.copyfile(model.path, temporary)
    with write_atomically(directory / METADATA_FILENAME) as temporary:
        temporary.write_bytes(serialize_metadata(model.metadata))
    if previous_path != path:
        previous_path.unlink(missing_ok=True)
    return StoredModel(model.metadata, path)


def _find_metadata(directory: Path) -> ModelMetadata | None:
    try:
        return read_metadata(directory / METADATA_FILENAME, METADATA_FILENAME)
    except WeightsError:
        return None
