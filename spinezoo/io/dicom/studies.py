"""Splitting a storage into studies, for a cohort."""

import posixpath
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from pathlib import PurePosixPath

from spinezoo.io.dicom.frames import Frame
from spinezoo.io.dicom.headers import read_headers
from spinezoo.io.dicom.privacy import compute_digest
from spinezoo.io.dicom.storage import Storage

_KEY_LENGTH = 12
# Subdirectories are separate scans if at least this fraction of their frames are repeats.
_MIN_REPEATED_FRACTION = 0.25


@dataclass(frozen=True)
class Study:
    """The files of one DICOM study.

    Attributes:
        key: A digest of StudyInstanceUID and the patient key. It is stable and identifies no one.
            Copies of a study share it, and it is "" if no file is readable.
        storage: Its images, and the damaged files in their directories.
    """

    key: str
    storage: Storage = field(repr=False)
    modalities: frozenset[str] = frozenset()

    @property
    def directory(self) -> str:
        """The deepest directory that contains all files, relative to `storage.root`."""
        return _get_common_directory(self.storage.names)


def find_studies(storage: Storage) -> list[Study]:
    """Return the studies in `storage`, ordered by file name. Other files are not DICOM images."""
    headers = read_headers(storage)
    frames_by_study = defaultdict(list)
    for frame in headers.frames:
        study_id = frame.key.study_uid or posixpath.dirname(frame.file)
        frames_by_study[frame.key.patient_key, study_id].append(frame)
    damaged_by_directory = defaultdict(list)
    for file in headers.damaged_files:
        damaged_by_directory[posixpath.dirname(file.name)].append(file.name)

    studies, study_directories = [], set()
    for frames in (copy for study in frames_by_study.values() for copy in _split_copies(study)):
        names = sorted({frame.file for frame in frames})
        directories = sorted(set(map(posixpath.dirname, names)))
        study_directories.update(directories)
        names += (name for directory in directories for name in damaged_by_directory.get(directory, ()))
        study_uid = frames[0].key.study_uid or min(frame.key.series_uid for frame in frames)
        key = compute_digest(study_uid, frames[0].key.patient_key)[:_KEY_LENGTH]
        modalities = frozenset(frame.key.modality for frame in frames)
        studies.append(Study(key, replace(storage, names=tuple(names)), modalities))
    for directory, names in damaged_by_directory.items():
        if directory not in study_directories:
            studies.append(Study("", replace(storage, names=tuple(names))))
    return sorted(studies, key=lambda study: study.storage.names)


def _split_copies(frames: list[Frame]) -> list[list[Frame]]:
    """Separate subdirectories that repeat a study's slices: copies, or identically anonymized patients."""
    common_directory = _get_common_directory(frame.file for frame in frames)
    frames_by_directory = defaultdict(list)
    for frame in frames:
        segments = PurePosixPath(frame.file.lstrip("/")).relative_to(common_directory).parts
        frames_by_directory[segments[0] if len(segments) > 1 else ""].append(frame)
    identities = [
        {(frame.key, frame.contrast, frame.position, frame.pass_ids) for frame in group}
        for group in frames_by_directory.values()
    ]
    repeat_count = sum(map(len, identities)) - len(set().union(*identities))
    if "" in frames_by_directory or repeat_count < _MIN_REPEATED_FRACTION * len(frames):
        return [frames]
    return [copy for group in frames_by_directory.values() for copy in _split_copies(group)]


def _get_common_directory(names: Iterable[str]) -> str:
    return posixpath.commonpath([posixpath.dirname(name).lstrip("/") for name in names])
