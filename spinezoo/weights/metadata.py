"""The metadata of one model, as the manifest and every model directory store it."""

from functools import lru_cache
from typing import Annotated, Any, Literal

import numpy as np
from pydantic import BaseModel, ConfigDict, Field
from pydantic_core import to_json

from spinezoo.weights.validation import FORMAT_VERSION, BoundedSpec, parse_document

REPO_PATTERN = r"[\w.-]+/[\w.-]+"


class _Record(BaseModel):
    model_config = ConfigDict(frozen=True, strict=True, extra="forbid", allow_inf_nan=False)


class TrainingData(_Record):
    """One data set on which a model was trained."""

    name: str
    credit: str = ""
    licence: str = ""
    labelled_by: str = ""


class Training(_Record):
    """The command and resources that reproduce the model."""

    command: str
    seed: int | None = None
    minutes: Annotated[float, Field(ge=0)] | None = None
    hardware: str = ""


class Score(_Record):
    """One measured figure."""

    test_set: str
    metric: str
    value: float
    patients: Annotated[int, Field(ge=0)]


class HubLocation(_Record):
    """The commit of a Hugging Face repository that holds a model directory."""

    repo: Annotated[str, Field(pattern=f"^{REPO_PATTERN}$")]
    commit: Annotated[str, Field(pattern="^[0-9a-f]{40}$")]

    @property
    def url(self) -> str:
        """The value to pass as `weights=`."""
        return f"hf://{self.repo}@{self.commit}"


class ModelMetadata(_Record):
    """A model's description. `sha256` and `size` (in bytes) are those of its weights file.

    The card fields are `summary`, `licence`, `training_data`, `training`, `scores` and
    `known_failures`. Wherever they are set, a dictionary can stand for a nested record.
    """

    format_version: Literal[1]
    name: Annotated[str, Field(min_length=1, max_length=255)]
    summary: str = ""
    licence: str = "unknown"
    spec: BoundedSpec
    sha256: Annotated[str, Field(pattern="^[0-9a-f]{64}$")]
    size: Annotated[int, Field(gt=0)]
    training_data: tuple[TrainingData, ...] = ()
    training: Training | None = None
    scores: tuple[Score, ...] = ()
    known_failures: tuple[str, ...] = ()
    hub: HubLocation | None = None

    def replace_fields(self, **fields: Any) -> ModelMetadata:
        """Return a validated copy with `fields` replaced."""
        return make_metadata(**{**dict(self), **fields})


def make_metadata(**fields: Any) -> ModelMetadata:
    """Build metadata from Python values, validated exactly as it will be when it is read back."""
    content = to_json({"format_version": FORMAT_VERSION, **fields}, fallback=lambda x: np.asarray(x).tolist())
    return parse_metadata(content, "The model's description")


@lru_cache(maxsize=64)
def parse_metadata(content: bytes, origin: str) -> ModelMetadata:
    """Validate JSON metadata. `origin` is the subject of the error message."""
    return parse_document(ModelMetadata, content, origin)
