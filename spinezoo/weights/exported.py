"""An ONNX export and its JSON description, as a value of `weights=`."""

from dataclasses import dataclass
from importlib.util import find_spec
from pathlib import Path

from pydantic import BaseModel, ConfigDict

from spinezoo.core.errors import SpinezooError, WeightsError
from spinezoo.core.hashing import compute_file_sha256
from spinezoo.models.spec import ModelSpec
from spinezoo.weights.validation import MAX_DOCUMENT_BYTES, BoundedSpec, parse_document

# The key under which the ONNX file's metadata repeats the description.
ONNX_METADATA_KEY = "spinezoo"
# The ONNX tensor that holds each output of the network.
ONNX_TENSOR_NAMES = {"full": "probabilities", "offset_mm": "offset_mm", "level": "level"}


class ExportDescription(BaseModel):
    """The fields of a description that inference needs. The others are documentation."""

    model_config = ConfigDict(frozen=True, strict=True, allow_inf_nan=False)

    spec: BoundedSpec


@dataclass(frozen=True)
class ExportedModel:
    """An ONNX file, its hash, and the spec from its description."""

    path: Path
    spec: ModelSpec
    sha256: str


def require_onnx_package() -> None:
    if not find_spec("onnx"):
        raise SpinezooError('ONNX files require the onnx package. Run: pip install "spinezoo[onnx]"')


def get_description_path(onnx_path: Path) -> Path:
    return onnx_path.with_name(f"{onnx_path.name}.json")


def parse_description(content: bytes, origin: str) -> ExportDescription:
    return parse_document(ExportDescription, content, origin)


def read_exported_model(path: Path) -> ExportedModel:
    description_path = get_description_path(path)
    try:
        sha256 = compute_file_sha256(path)
        with description_path.open("rb") as file:
            description = parse_description(file.read(MAX_DOCUMENT_BYTES), str(description_path))
    except OSError as error:
        raise WeightsError(
            f"{error.filename} cannot be read ({error.strerror}). An exported model is the .onnx file and "
            "the .onnx.json description beside it; spinezoo export writes both."
        ) from error
    return ExportedModel(path, description.spec, sha256)
