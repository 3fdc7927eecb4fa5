"""The JSON files of an output directory. Their keys are a stored format."""

import hashlib
import json
from collections.abc import Sequence
from pathlib import Path
from typing import Self

from pydantic import BaseModel

from spinezoo.cohort.records import Row
from spinezoo.core.files import write_atomically
from spinezoo.core.flags import Flag
from spinezoo.core.hashing import compute_file_sha256
from spinezoo.core.tasks import Modality
from spinezoo.version import __version__
from spinezoo.weights.source import ModelSource

# Increment this when a stored value changes its meaning: scans with another format are run again.
RECORD_FORMAT = 2


class JsonFile(BaseModel, frozen=True):
    """A model that is stored as one file.

    The `json` module does the encoding, because pydantic rejects the surrogates in undecodable file names.
    """

    @classmethod
    def read_file(cls, path: Path) -> Self | None:
        """Return None if the file is absent or invalid."""
        try:
            return cls.model_validate(json.loads(path.read_bytes()))
        except OSError, ValueError:
            return None

    def write_file(self, path: Path) -> None:
        with write_atomically(path) as temporary:
            temporary.write_text(json.dumps(self.model_dump(), indent=1), "ascii")


class Settings(BaseModel, frozen=True):
    """Everything that decides a result, except the scan and its override."""

    weights_sha256: str
    spec_sha256: str
    version: str
    check: bool
    record_format: int = RECORD_FORMAT

    @classmethod
    def from_model(cls, model: ModelSource, check: bool) -> Self:
        spec_sha256 = compute_json_sha256(model.spec.to_dict())
        return cls(weights_sha256=model.digest, spec_sha256=spec_sha256, version=__version__, check=check)


class Fingerprint(BaseModel, frozen=True):
    """Digests of an input's files: `stamp` of their sizes and timestamps, `content` of their bytes."""

    stamp: str
    content: str

    @classmethod
    def from_files(cls, files: Sequence[Path], previous: Self | None = None) -> Self:
        """Return `previous` without reading the files if their sizes and timestamps are unchanged."""
        stats = [path.stat() for path in files]
        stamp = compute_json_sha256(sorted((s.st_size, s.st_mtime_ns, s.st_ctime_ns) for s in stats))
        if previous and previous.stamp == stamp:
            return previous
        return cls(stamp=stamp, content=compute_json_sha256(sorted(map(compute_file_sha256, files))))


class Override(BaseModel, frozen=True):
    """One scan's row of `overrides.csv`."""

    series: str | None = None
    lowest_level: str | None = None
    exclude: bool = False


class StoredRecord(JsonFile, frozen=True):
    """`records/NAME.json`. Format 1 has only the fields without a default.

    Attributes:
        voxel_sha256: A digest of the volume that was read, which other series of its study do not change.
        mask_sha256: The digest of the mask that was measured.
        generated_sha256: The digests of the masks that the cohort wrote and may therefore replace.
    """

    name: str
    settings: Settings
    input: Fingerprint
    series: str | None
    flags: tuple[Flag, ...]
    doubt: float
    measurements: tuple[Row, ...]
    override: Override = Override()
    modality: Modality | None = None
    sequence: str | None = None
    alignment: Row | None = None
    voxel_sha256: str | None = None
    mask_sha256: str | None = None
    generated_sha256: tuple[str, ...] = ()

    @property
    def is_version_1(self) -> bool:
        return self.settings.record_format == 1


class NameAssignment(BaseModel, frozen=True):
    """The permanent name of one input.

    Attributes:
        file_stem: The path of its files below `masks/` and `records/`, without a suffix.
        source: The file, archive or directory that holds it, relative to the input directory. None
            if the assignment comes from a version-1 record.
        study_key: Identifies a DICOM study within `source`.
    """

    name: str
    file_stem: str
    source: str | None = None
    study_key: str | None = None


class InputIndex(JsonFile, frozen=True):
    """The input directory of the last run, as a digest of its path, and every name ever assigned."""

    directory_sha256: str | None = None
    assignments: tuple[NameAssignment, ...] = ()


class SummaryDigests(JsonFile, frozen=True):
    """The digests of the tables and the report as the cohort wrote them, by file name."""

    sha256: dict[str, tuple[str, ...]] = {}


def compute_json_sha256(value: object) -> str:
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()
