"""Reading the headers of all files in a storage."""

import posixpath
import re
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path, PurePosixPath
from typing import BinaryIO

from pydicom import Dataset, FileDataset, uid

from spinezoo.core.errors import InputError
from spinezoo.io.dicom.elements import (
    ElementReader,
    ValueCache,
    get_functional_groups,
    read_dataset,
    suppress_pydicom_warnings,
)
from spinezoo.io.dicom.frames import (
    Frame,
    SourceFile,
    build_frame,
    build_pixel_encoding,
    format_file_label,
    get_patient_identifiers,
)
from spinezoo.io.dicom.privacy import Redactor
from spinezoo.io.dicom.storage import FileOpener, Storage

_NON_IMAGE_MODALITIES = {"SEG", "RTDOSE", "RTSTRUCT", "RTPLAN", "SR", "PR", "KO", "DOC", "REG"}
_SIGNATURE_END = 132
# Old archives omit the preamble, and start with an element of group 2 or 8.
_FIRST_TAGS = (
    b"\x02\x00\x00\x00",
    b"\x02\x00\x01\x00",
    b"\x08\x00\x00\x00",
    b"\x08\x00\x05\x00",
    b"\x08\x00\x08\x00",
)


@dataclass(frozen=True)
class DamagedFile:
    """A file that may be a slice but whose header cannot be read. `series_uid` is "" if unknown."""

    name: str
    label: str
    series_uid: str


@dataclass(frozen=True)
class Headers:
    """The content of a storage.

    Attributes:
        source_label: What messages call the storage. It has no path and no patient identifier.
    """

    source_label: str
    frames: list[Frame] = field(repr=False)
    damaged_files: list[DamagedFile] = field(repr=False)


def read_headers(storage: Storage) -> Headers:
    """Return the frames and damaged files of `storage`. Files that are not DICOM images are ignored."""
    return _HeaderReader(storage).read_all()


def is_dicom_image(path: Path) -> bool:
    return bool(read_headers(Storage(path.parent, (path.name,))).frames)


def make_damaged_file_error(source_label: str, file_label: str, other_count: int = 0) -> InputError:
    others = f" (as are {other_count} more files)" if other_count else ""
    source = "" if source_label == file_label else f"In {source_label}, "
    return InputError(
        f"{source}{'the' if source else 'The'} DICOM slice {file_label} is truncated or damaged{others}. "
        "Export the series again, or remove the file if it does not belong to the series."
    )


class _HeaderReader:
    def __init__(self, storage: Storage) -> None:
        self._storage = storage
        self._value_cache: ValueCache = {}
        self._get_redactor = cache(Redactor)
        self._patients: set[tuple[tuple[str, ...], tuple[str, ...]]] = set()
        self._frames: list[Frame] = []
        self._damaged_series_uids: dict[str, str] = {}
        self._unsigned_names: list[str] = []
        # Paths inside an archive often hold the patient's name, so members are identified by number.
        self._member_labels = {
            name: f"archive member {number}"
            for number, name in enumerate(storage.names if storage.is_archive else (), 1)
        }

    def read_all(self) -> Headers:
        for name, open_file in self._storage.iter_files(self._storage.names):
            with suppress_pydicom_warnings():
                self._read_file(name, open_file)
        self._frames.sort(key=lambda frame: frame.file)

        # A file that ends before the DICOM or gzip signature is a slice only if it is named like one.
        if self._unsigned_names:
            patterns = {_get_name_pattern(frame.file) for frame in self._frames}
            for name in self._unsigned_names:
                if _get_name_pattern(name) in patterns or name.lower().endswith((".dcm", ".dcm.gz")):
                    self._damaged_series_uids[name] = ""

        redactor = Redactor(
            (name for names, _ in self._patients for name in names),
            (identifier for _, identifiers in self._patients for identifier in identifiers),
        )
        damaged_files = [
            DamagedFile(name, format_file_label(name, self._member_labels.get(name), redactor), series_uid)
            for name, series_uid in sorted(self._damaged_series_uids.items())
        ]
        source = self._storage.root
        if self._storage.names and not self._storage.is_archive:
            source /= posixpath.commonpath(self._storage.names)
        return Headers(redactor.redact_text(source.name), self._frames, damaged_files)

    def _read_file(self, name: str, open_file: FileOpener) -> None:
        start, dataset = b"", Dataset()
        try:
            with open_file() as file:
                start = file.read(_SIGNATURE_END)
                if start.endswith(b"DICM") or start.startswith(_FIRST_TAGS):
                    dataset = read_dataset(file, with_pixels=False)
                    self._frames += self._build_frames(name, dataset, file)
                elif len(start) < _SIGNATURE_END and not start.strip(b"\0DICM\x1f\x8b"):
                    self._unsigned_names.append(name)
        except MemoryError:
            raise
        except Exception as error:  # pydicom raises many exception types for a damaged file.
            if isinstance(error, EOFError) and not start:  # A truncated gzip file of unknown content.
                self._unsigned_names.append(name)
                return
            series_uid = dataset.get("SeriesInstanceUID") if "Rows" in dataset else None
            self._damaged_series_uids[name] = str(series_uid or "")

    def _build_frames(self, name: str, dataset: FileDataset, file: BinaryIO) -> list[Frame]:
        """Return the frames of `dataset`. Parsing left `file` at the pixel data, if there is any."""
        reader = ElementReader([dataset], self._value_cache)
        self._patients.add(patient := get_patient_identifiers(reader))
        if reader.get_text("Modality") in _NON_IMAGE_MODALITIES:
            return []
        encoding = build_pixel_encoding(dataset, reader, file.tell())
        if not (file.read(1) or encoding.offset is None) or "Rows" not in dataset:
            sop_class = dataset.file_meta.get("MediaStorageSOPClassUID") or dataset.get("SOPClassUID", "")
            if "Image Storage" in uid.UID(sop_class).name or not dataset:
                raise EOFError("The file ends before its pixel data.")
            return []
        redactor = self._get_redactor(*patient)
        label = format_file_label(name, self._member_labels.get(name), redactor)
        if self._member_labels and (instance_number := reader.get_number("InstanceNumber")):
            label += f" (InstanceNumber {instance_number:g})"
        source = SourceFile(name, label, encoding)
        shared_items = dataset.get("SharedFunctionalGroupsSequence")
        shared = [*(get_functional_groups(shared_items[0]) if shared_items else ()), dataset]
        # Without per-frame groups only the first frame has a position, and it represents the file.
        per_frame = list(map(get_functional_groups, dataset.get("PerFrameFunctionalGroupsSequence") or ()))
        return [
            build_frame(
                source, index, dataset, ElementReader([*groups, *shared], self._value_cache), redactor
            )
            for index, groups in enumerate(per_frame or [[]])
        ]


def _get_name_pattern(name: str) -> str:
    path = PurePosixPath(name)
    return str(path.parent / re.sub(r"\d", "", path.name))
