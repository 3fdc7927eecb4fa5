"""Scan names: assigning permanent ones, and resolving those that a user typed or a spreadsheet saved."""

import re
import unicodedata
from collections import defaultdict
from collections.abc import Iterable, Sequence
from contextlib import suppress
from pathlib import Path, PurePosixPath

from spinezoo.cohort.discovery import FoundScan
from spinezoo.cohort.schema import Fingerprint, NameAssignment
from spinezoo.cohort.store import ScanStore


def assign_names(
    scans: Sequence[FoundScan], previous: Sequence[NameAssignment], output_directory: Path
) -> list[NameAssignment]:
    """Return an assignment for each scan. One that is in `previous` keeps its name and its files.

    A new scan takes its default name, unless that belongs to a scan that is still present or to
    another DICOM study.
    """
    by_name = {entry.name: entry for entry in previous}
    names = _match_previous_names(scans, previous, output_directory)
    claimed = set(names.values())
    # Stems that differ only in case are one file on some file systems.
    used_stems = {entry.file_stem.casefold() for entry in previous}
    assignments = []
    for index, scan in enumerate(scans):
        if (name := names.get(index)) is None:
            holder = by_name.get(name := scan.name)
            if name in claimed or (holder and holder.study_key not in (None, scan.study_key)):
                name = scan.qualified_name
                while name in claimed or name in by_name:
                    name += "_"
            claimed.add(name)
        if name in by_name:
            file_stem = by_name[name].file_stem
        else:
            file_stem = name
            while file_stem.casefold() in used_stems:
                file_stem += "_"
            used_stems.add(file_stem.casefold())
        assignments.append(
            NameAssignment(name=name, file_stem=file_stem, source=scan.source, study_key=scan.study_key)
        )
    return assignments


def _match_previous_names(
    scans: Sequence[FoundScan], previous: Sequence[NameAssignment], output_directory: Path
) -> dict[int, str]:
    """Return the previous name of each scan that has one, by its index in `scans`."""
    unclaimed = {
        (entry.source, entry.study_key): entry.name for entry in previous if entry.source is not None
    }
    names = {
        index: unclaimed.pop((scan.source, scan.study_key))
        for index, scan in enumerate(scans)
        if (scan.source, scan.study_key) in unclaimed
    }
    sources_by_study = defaultdict(list)
    for source, study_key in unclaimed:
        sources_by_study[study_key].append(source)
    version_1_names = defaultdict(list)
    for entry in previous:
        if entry.source is None and (record := ScanStore(output_directory, entry.file_stem).read_record()):
            version_1_names[record.input.content].append(entry.name)

    for index, scan in enumerate(scans):
        if index in names or scan.study_key is None:
            continue
        # A study's source is the common parent of its series, so it moves up or down as they change.
        for source in sources_by_study[scan.study_key]:
            if _are_nested(source, scan.source) and (source, scan.study_key) in unclaimed:
                names[index] = unclaimed.pop((source, scan.study_key))
                break
        if index not in names and version_1_names:
            with suppress(OSError):  # The scan's job reports the unreadable file.
                candidates = version_1_names[Fingerprint.from_files(scan.files).content]
                if name := next((name for name in candidates if _is_version_1_name(name, scan)), None):
                    candidates.remove(name)
                    names[index] = name
    return names


def _are_nested(first: str, second: str) -> bool:
    return PurePosixPath(first).is_relative_to(second) or PurePosixPath(second).is_relative_to(first)


def _is_version_1_name(name: str, scan: FoundScan) -> bool:
    """Version 1 numbered the studies of one source in file order. Those of an archive have equal content."""
    if scan.archive_index is None:
        return bool(re.fullmatch(rf"{re.escape(scan.source or 'study')}(-\d+)?", name))
    bases = (scan.source, scan.source.rpartition(".")[0])
    return any(name in (base, f"{base}-{scan.archive_index + 1}") for base in bases)


class NameResolver:
    """Finds the scan that a cell of a user's table refers to."""

    def __init__(self, names_and_sources: Iterable[tuple[str, str | None]]) -> None:
        self.names: set[str] = set()
        self._names_by_key: dict[str, set[str]] = defaultdict(set)
        for name, source in names_and_sources:
            self.names.add(name)
            for spelling in filter(None, (name, source)):
                self._names_by_key[_normalize_name(spelling)].add(name)

    def find_names(self, cell: str) -> list[str]:
        """Return the exact match, or else every scan whose name or path is another spelling of `cell`."""
        return [cell] if cell in self.names else sorted(self._names_by_key.get(_normalize_name(cell), ()))


def _normalize_name(name: str) -> str:
    """Remove differences of case and path separator, and a spreadsheet's reformatting of a number."""
    # Tables hold the surrogates of an undecodable file name as escapes.
    name = name.encode("utf-8", "backslashreplace").decode()
    # macOS stores accented letters in decomposed form.
    name = unicodedata.normalize("NFKC", name)
    name = name.strip().replace("\\", "/").removeprefix("./").strip("/").casefold()
    number = re.fullmatch(r"0*(\d+)(?:[.,]0+)?", name)
    return number[1] if number else name
