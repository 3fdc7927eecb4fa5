"""Validation of JSON that describes a model. It may be a download, so every field is checked."""

import json
from typing import Annotated

from pydantic import AfterValidator, BaseModel, ValidationError

from spinezoo.core.errors import WeightsError
from spinezoo.models.spec import ModelSpec

FORMAT_VERSION = 1
MAX_DOCUMENT_BYTES = 1_000_000
_MAX_CLASSES = 127
_MAX_SCALES = 8
_MAX_WIDTH = 1024
_MAX_PATCH_SIDE = 1024
_MAX_IN_CHANNELS = 64
# The level head reads the third scale.
_MIN_SCALES_WITH_HEADS = 3
_SPACING_RANGE_MM = (0.05, 20.0)
# A default value in place of one of these would give a wrong mask with no sign of it.
_REQUIRED_SPEC_KEYS = {"architecture", "classes", "foreground", "spacing_mm", "intensity"}


def check_spec_bounds(spec: ModelSpec) -> ModelSpec:
    """Return `spec`, or raise `ValueError` if a field is out of range or contradicts another."""
    classes, preprocessing = spec.classes, spec.preprocessing
    if not 2 <= len(set(classes)) == len(classes) <= _MAX_CLASSES:
        raise ValueError(f"classes must be 2 to {_MAX_CLASSES} different names, not {classes}")
    min_foreground_count = 0 if spec.architecture == "disc_grader" else 1
    if not min_foreground_count <= len(spec.foreground) == len(set(spec.foreground) & set(classes)):
        raise ValueError(f"foreground must be a subset of the classes {classes}, not {spec.foreground}")
    if not (1 <= len(spec.widths) <= _MAX_SCALES and all(1 <= width <= _MAX_WIDTH for width in spec.widths)):
        raise ValueError(
            f"widths must be 1 to {_MAX_SCALES} numbers from 1 to {_MAX_WIDTH}, not {spec.widths}"
        )
    if not all(1 <= side <= _MAX_PATCH_SIDE for side in spec.patch_shape):
        raise ValueError(f"patch_shape must be sizes from 1 to {_MAX_PATCH_SIDE}, not {spec.patch_shape}")
    max_in_channels = 1 if spec.architecture == "patch_cnn" else _MAX_IN_CHANNELS
    if not 1 <= spec.in_channels <= max_in_channels:
        raise ValueError(f"in_channels must be from 1 to {max_in_channels}, not {spec.in_channels}")
    if spec.heads and (spec.architecture != "dsms_fcn" or len(spec.widths) < _MIN_SCALES_WITH_HEADS):
        raise ValueError(f"heads requires a dsms_fcn with at least {_MIN_SCALES_WITH_HEADS} widths")
    finest, coarsest = _SPACING_RANGE_MM
    for spacing in (preprocessing.spacing_mm, preprocessing.coarse_spacing_mm or ()):
        if not all(finest <= mm <= coarsest for mm in spacing):
            raise ValueError(f"spacings must be from {finest} to {coarsest} mm, not {spacing}")
    return spec


BoundedSpec = Annotated[ModelSpec, AfterValidator(check_spec_bounds)]


def parse_document[T: BaseModel](record_type: type[T], content: bytes, origin: str) -> T:
    """Parse JSON that has a `spec` key. `origin` is the subject of the error message."""
    # Windows editors and shells add a byte order mark, or save as UTF-16.
    try:
        text = content.decode(json.detect_encoding(content))
    except UnicodeDecodeError as error:
        raise _make_invalid_error(origin, f"not Unicode text: {error.reason}") from None
    try:
        record = record_type.model_validate_json(text)
    except ValidationError as error:
        faults = {".".join(map(str, fault["loc"])) or "file": fault for fault in error.errors()}
        version = faults.get("format_version", {"input": None})["input"]
        if isinstance(version, int) and version > FORMAT_VERSION:
            raise WeightsError(
                f"{origin} has format version {version}, and this spinezoo reads version "
                f"{FORMAT_VERSION}. Upgrade with: pip install --upgrade spinezoo"
            ) from None
        details = "; ".join(f"{key}: {fault['msg']}" for key, fault in list(faults.items())[:5])
        raise _make_invalid_error(origin, details) from None
    spec = json.loads(text)["spec"]
    if missing_keys := sorted(_REQUIRED_SPEC_KEYS - {*spec, *spec.get("preprocessing", ())}):
        raise _make_invalid_error(origin, f"spec lacks {', '.join(missing_keys)}")
    return record


def _make_invalid_error(origin: str, details: str) -> WeightsError:
    return WeightsError(
        f"{origin} is not valid model metadata ({details}). Correct it, or save the model again."
    )
