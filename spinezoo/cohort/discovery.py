"""Finding the inputs of a cohort."""

import posixpath
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import cache
from pathlib import Path, PurePosixPath
from typing import TYPE_CHECKING

from spinezoo.cohort.backups import BACKUP_DIRECTORY
from spinezoo.cohort.records import ScanRecord
from spinezoo.cohort.store import MASK_DIRECTORY, RECORD_DIRECTORY
from spinezoo.core.errors import InputError
from spinezoo.core.files import PathLike, iter_visible_files
from spinezoo.imaging.volume import Volume
from spinezoo.io.formats import (
    PAIR_DATA_SUFFIXES,
    READABLE_SUFFIXES,
    UNSUPPORTED_FORMATS,
    find_data_files,
    get_stem,
    get_suffix,
)
from spinezoo.io.naming import get_bids_modality
from spinezoo.io.reading import load_volume, read, resolve_input_path

if TYPE_CHECKING:
    from spinezoo.io.dicom.storage import Storage

OUTPUT_MARKER = ".spinezoo-cohort"

_BIDS_MARKER = "dataset_description.json"
_BIDS_DIRECTORIES = {
    "derivatives": "A BIDS derivatives directory, which holds processed data.",
    "sourcedata": "A BIDS sourcedata directory, which holds the originals of the converted scans.",
}
# Sidecar files and documents, which are not inputs.
_DOCUMENT_SUFFIXES = {".json", ".tsv", ".csv", ".xlsx", ".txt", ".md", ".html", ".pdf", ".bval", ".bvec"}
# Voxel data that is unusable without its header file.
_DATA_SUFFIXES = {".raw", ".zraw", ".raw.gz", *PAIR_DATA_SUFFIXES}
# More unusable files than this, with one suffix in one directory, share a row.
_MAX_LISTED_FILES = 5
_STUDY_KEY_LENGTH = 8


@dataclass(frozen=True)
class FoundScan:
    """A volume file or a DICOM study that has not been read.

    Attributes:
        name: Its default name: `source` without a suffix where that is unique, else `qualified_name`.
        source: Its file, archive or DICOM directory, relative to the input directory.
        files: The files that hold it.
        study_key: A digest that identifies a DICOM study, but not its patient.
        archive_index: The index of the study in its archive.
    """

    name: str
    source: str
    files: tuple[Path, ...] = field(repr=False)
    study: Storage | None = field(default=None, repr=False)
    study_key: str | None = None
    archive_index: int | None = None

    @property
    def qualified_name(self) -> str:
        """A name that does not depend on the other inputs."""
        if self.study_key is None:
            return self.source
        return f"{self.source or 'study'}-{self.study_key[:_STUDY_KEY_LENGTH] or 'unreadable'}"

    def read_volume(self, modality: str | None = None, series: str | None = None) -> Volume:
        """Read the scan, or a study's `series` or most suitable one. Raises `InputError`, as `read` does."""
        if self.study is None:
            return read(self.files[0], series=series, modality=modality)
        from spinezoo.io.dicom.stacking import open_dicom

        return load_volume(open_dicom(self.study, series, modality))


@dataclass
class Inventory:
    """The inputs below `root`: `scans` to read, and `rejected` inputs with their failure or skip reason."""

    root: Path
    scans: list[FoundScan] = field(default_factory=list)
    rejected: list[ScanRecord] = field(default_factory=list)

    def get_name(self, path: Path) -> str:
        return path.relative_to(self.root).as_posix()


def find_inputs(directory: PathLike, modality: str | None) -> Inventory:
    """List every input below `directory`, except hidden files, documents and the outputs of cohorts.

    A name never marks a file as a mask: the scan's job decides that from the voxels.
    """
    path = resolve_input_path(directory)
    inventory = Inventory(path if path.is_dir() else path.parent)
    files = list(_iter_input_files(inventory)) if path.is_dir() else [path]

    volumes = [
        FoundScan(name := inventory.get_name(file), name, (file, *find_data_files(file)))
        for file in files
        if get_suffix(file) in READABLE_SUFFIXES
    ]
    for scan in volumes:
        named_modality = get_bids_modality(scan.files[0])
        if named_modality == "other" or (modality and named_modality not in (None, modality)):
            found = "a non-anatomical image" if named_modality == "other" else named_modality
            reason = f"Its BIDS suffix denotes {found}, where {modality or 'MR or CT'} was expected."
            inventory.rejected.append(ScanRecord(scan.source, skip_reason=reason))
        else:
            inventory.scans.append(scan)

    volume_files = {file for scan in volumes for file in scan.files}
    others = [f for f in files if f not in volume_files and get_suffix(f) not in _DOCUMENT_SUFFIXES]
    if others:
        _add_unusable_files(inventory, _add_dicom_studies(inventory, others))
    inventory.scans = sorted(_set_default_names(inventory.scans), key=lambda scan: scan.name)
    return inventory


def _iter_input_files(inventory: Inventory) -> Iterator[Path]:
    """Yield the files below the root, and add a record for each directory that is unreadable or skipped."""

    def add_unreadable_directory(directory: Path, error: OSError) -> None:
        if not is_excluded(directory):
            cause = f"The directory cannot be listed: {error.strerror}. Grant access to it, and run again."
            inventory.rejected.append(ScanRecord(inventory.get_name(directory), error=cause))

    @cache
    def is_excluded(directory: Path) -> bool:
        if directory == inventory.root:
            return False
        if is_excluded(directory.parent):
            return True
        if directory.name in _BIDS_DIRECTORIES and (directory.parent / _BIDS_MARKER).exists():
            reason = _BIDS_DIRECTORIES[directory.name]
            inventory.rejected.append(ScanRecord(inventory.get_name(directory), skip_reason=reason))
            return True
        is_output_name = directory.name in (MASK_DIRECTORY, RECORD_DIRECTORY, BACKUP_DIRECTORY)
        return is_output_name and (directory.parent / OUTPUT_MARKER).exists()

    for file in iter_visible_files(inventory.root, add_unreadable_directory):
        if not is_excluded(file.parent):
            yield file


def _add_dicom_studies(inventory: Inventory, files: Sequence[Path]) -> list[Path]:
    """Add the studies in loose `files` and in archives, and return the files that belong to none."""
    from spinezoo.io.dicom.storage import Storage, is_archive
    from spinezoo.io.dicom.studies import find_studies

    readable = [file for file in files if file.is_file()]
    archives = [file for file in readable if is_archive(file)]
    used = set(archives)
    names = tuple(inventory.get_name(file) for file in readable if file not in used)
    for study in find_studies(Storage(inventory.root, names)):
        paths = study.storage.get_paths(study.storage.names)
        inventory.scans.append(FoundScan(study.directory, study.directory, paths, study.storage, study.key))
        used.update(paths)
    for archive in archives:
        name = inventory.get_name(archive)
        try:
            storage = Storage.from_path(archive)
            studies = find_studies(storage)
        except InputError:
            # The scan's job opens the archive again, and records the error.
            inventory.scans.append(FoundScan(name, name, (archive,)))
            continue
        # Member paths can hold patient names, so they are never part of a scan's name.
        inventory.scans += [
            FoundScan(name, name, (archive,), study.storage, study.key, index)
            for index, study in enumerate(studies)
        ]
        nested_suffixes = {*READABLE_SUFFIXES, *UNSUPPORTED_FORMATS, ".zip", ".tar", ".tgz", ".tar.gz"}
        if count := sum(get_suffix(PurePosixPath(member)) in nested_suffixes for member in storage.names):
            cause = f"Only DICOM is read from an archive, but {count} of its files have another format."
            inventory.rejected.append(ScanRecord(name, error=f"{cause} Unpack it."))
        elif not studies:
            inventory.rejected.append(ScanRecord(name, skip_reason="The archive holds no DICOM images."))
    return [file for file in files if file not in used and file.name.upper() != "DICOMDIR"]


def _add_unusable_files(inventory: Inventory, files: Sequence[Path]) -> None:
    """Add a failure for each file that is probably a scan, and a skip reason for each other file."""
    groups = defaultdict(list)
    for file in files:
        name, suffix = inventory.get_name(file), get_suffix(file)
        if not file.exists():
            error = "The target of this link does not exist or cannot be reached. Restore it, and run again."
        elif suffix in UNSUPPORTED_FORMATS:
            error = f"This is {UNSUPPORTED_FORMATS[suffix]}, which is not supported. Convert it to NIfTI."
        elif suffix in _DATA_SUFFIXES:
            error = "This is voxel data without a header file. Restore its .hdr, .mhd or .nhdr file."
        else:
            groups[posixpath.dirname(name), suffix].append(name)
            continue
        inventory.rejected.append(ScanRecord(name, error=error))
    reason = "Neither a DICOM image nor a volume file."
    for (directory, suffix), names in groups.items():
        if len(names) > _MAX_LISTED_FILES:
            pattern = posixpath.join(directory, f"*{suffix}")
            inventory.rejected.append(ScanRecord(pattern, skip_reason=f"{len(names)} files. {reason}"))
        else:
            inventory.rejected += [ScanRecord(name, skip_reason=reason) for name in names]


def _set_default_names(scans: Sequence[FoundScan]) -> list[FoundScan]:
    """Name each scan by its source without a suffix, unless that is ambiguous or the root itself."""
    stems = [
        scan.source
        if scan.study and scan.archive_index is None
        else str(PurePosixPath(scan.source).with_name(get_stem(PurePosixPath(scan.source))))
        for scan in scans
    ]
    stem_counts, source_counts = Counter(stems), Counter(scan.source for scan in scans)
    named = []
    for scan, stem in zip(scans, stems, strict=True):
        if not stem or source_counts[scan.source] > 1:
            named.append(replace(scan, name=scan.qualified_name))
        else:
            named.append(replace(scan, name=stem if stem_counts[stem] == 1 else scan.source))
    return named
