"""Ownership of an output directory: by one kind of cohort, and by one input directory."""

import hashlib
import os
from collections.abc import Sequence
from pathlib import Path

from spinezoo.cohort.backups import BACKUP_DIRECTORY, back_up_file
from spinezoo.cohort.discovery import OUTPUT_MARKER, FoundScan
from spinezoo.cohort.kinds import CohortKind
from spinezoo.cohort.schema import Fingerprint, InputIndex, NameAssignment, StoredRecord, SummaryDigests
from spinezoo.cohort.store import MASK_DIRECTORY, RECORD_DIRECTORY, ScanStore
from spinezoo.core.errors import InputError
from spinezoo.core.files import format_path, write_atomically
from spinezoo.core.hashing import compute_file_sha256

_INDEX_FILENAME, _DIGESTS_FILENAME = ".spinezoo-inputs.json", ".spinezoo-digests.json"


def check_output_directory(output_directory: Path, kind: CohortKind) -> None:
    """Refuse a directory with outputs of another kind of cohort, or with other files at the output paths."""
    marker = output_directory / OUTPUT_MARKER
    # Listed before the marker is read, because a concurrent run writes the marker first.
    names = (MASK_DIRECTORY, RECORD_DIRECTORY, BACKUP_DIRECTORY, *kind.summary_filenames)
    existing = [name for name in names if (output_directory / name).exists()]
    if marker.exists():
        if (previous_kind := marker.read_text("utf-8")) != kind.name:
            raise InputError(
                f"{format_path(output_directory)} holds the results of the {previous_kind!r} cohort, which "
                f"kind={kind.name!r} would overwrite. Choose another output directory."
            )
    elif existing:
        raise InputError(
            f"{format_path(output_directory)} already holds {', '.join(existing)}, which a cohort run did "
            "not write and would overwrite. Choose another output directory."
        )


def read_input_index(output_directory: Path) -> InputIndex:
    """Return the stored index, or else the names in the records, as for a version-1 output."""
    if index := InputIndex.read_file(output_directory / _INDEX_FILENAME):
        return index
    directory = output_directory / RECORD_DIRECTORY
    assignments = tuple(
        NameAssignment(name=record.name, file_stem=path.relative_to(directory).with_suffix("").as_posix())
        for path in sorted(directory.rglob("*.json"))
        if (record := StoredRecord.read_file(path))
    )
    return InputIndex(assignments=assignments)


def check_input_directory(
    input_directory: Path,
    output_directory: Path,
    index: InputIndex,
    scans: Sequence[tuple[FoundScan, NameAssignment]],
) -> None:
    """Refuse an input directory that is neither the one in `index` nor a moved or copied form of it.

    A copy has the content of at least half of the finished scans, and no other content under their
    names. A version-1 output does not identify its input directory, which may be this one with changed
    scans; it needs only the first condition, because its files are backed up.
    """
    if index.directory_sha256 == _compute_path_sha256(input_directory):
        return
    stores = {entry.name: ScanStore(output_directory, entry.file_stem) for entry in index.assignments}
    finished = {name: store for name, store in stores.items() if store.list_mask_paths()}
    is_same = {
        entry.name: _has_recorded_content(scan, finished[entry.name])
        for scan, entry in scans
        if entry.name in finished
    }
    conflicts = [name for name, same in is_same.items() if not same]
    same_count = len(is_same) - len(conflicts)
    if 2 * same_count >= len(finished) and not (conflicts and index.directory_sha256):
        return
    example = f", and its scan {conflicts[0]!r} differs from the one segmented there" if conflicts else ""
    raise InputError(
        f"{format_path(output_directory)} holds the results of another input directory: "
        f"{format_path(input_directory)} has {same_count} of their {len(finished)} scans{example}. Choose "
        "another output directory. If this is the same cohort, first move the masks of the changed and "
        f"removed scans out of {MASK_DIRECTORY}/."
    )


def initialize_output_directory(
    output_directory: Path, kind: CohortKind, input_directory: Path, assignments: Sequence[NameAssignment]
) -> None:
    """Mark the directory as the output of this kind of cohort and this input directory."""
    if not (marker := output_directory / OUTPUT_MARKER).exists():
        with write_atomically(marker) as temporary:
            temporary.write_text(kind.name, "utf-8")
    index = InputIndex(directory_sha256=_compute_path_sha256(input_directory), assignments=tuple(assignments))
    index.write_file(output_directory / _INDEX_FILENAME)


def is_summary_edited(path: Path) -> bool:
    """Return whether the table or report at `path` exists and is not what a run wrote."""
    if not path.is_file():
        return False
    sha256 = compute_file_sha256(path)
    return sha256 not in _read_summary_digests(path.parent).get(path.name, ())


def prepare_summary_replacement(path: Path, staged: Path, *, force_backup: bool = False) -> None:
    """Prepare for `staged` to be renamed to `path`: back up an edited `path`, and record the new digest.

    Args:
        path: A table or the report.
        staged: The temporary file with the new content.
        force_backup: Back up `path` even if it is unedited.
    """
    new_sha256 = compute_file_sha256(staged)
    old_sha256 = compute_file_sha256(path) if path.is_file() else new_sha256
    if old_sha256 != new_sha256 and (force_backup or is_summary_edited(path)):
        back_up_file(path, path.parent)
    # The old digest stays listed, in case the run is killed before the rename.
    digests = _read_summary_digests(path.parent) | {path.name: (new_sha256, old_sha256)}
    SummaryDigests(sha256=digests).write_file(path.parent / _DIGESTS_FILENAME)


def _read_summary_digests(output_directory: Path) -> dict[str, tuple[str, ...]]:
    return (SummaryDigests.read_file(output_directory / _DIGESTS_FILENAME) or SummaryDigests()).sha256


def _compute_path_sha256(path: Path) -> str:
    return hashlib.sha256(os.fsencode(path)).hexdigest()


def _has_recorded_content(scan: FoundScan, store: ScanStore) -> bool:
    record = store.read_record()
    try:
        return record is not None and Fingerprint.from_files(scan.files).content == record.input.content
    except OSError:
        return False
