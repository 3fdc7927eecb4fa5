"""Reading a CSV file that lists scans with their masks."""

import re
from pathlib import Path
from typing import NamedTuple
from unicodedata import normalize

from spinezoo.core.errors import InputError
from spinezoo.core.files import format_path
from spinezoo.io.tables import CsvRow, read_csv

_PATH_SUFFIXES = ("", "s", "path", "paths", "file", "files", "filename", "filepath")
_ID_SUFFIXES = ("", "s", "id", "ids", "no", "number", "code")
_IMAGE_HEADINGS = [noun + suffix for noun in ("image", "img", "scan") for suffix in _PATH_SUFFIXES]
_MASK_HEADINGS = [
    noun + suffix
    for noun in ("mask", "label", "labelmap", "seg", "segmentation", "gt", "groundtruth", "annotation")
    for suffix in _PATH_SUFFIXES
]
_PATIENT_HEADINGS = [
    noun + suffix
    for noun in ("patient", "pat", "subject", "subj", "sub", "participant", "person")
    for suffix in _ID_SUFFIXES
]
_CHANNEL_COLUMNS = [f"image_{number}" for number in range(2, 9)]


class PairRow(NamedTuple):
    """One row of the table. `images` has a path for each input channel."""

    images: tuple[Path, ...]
    mask: Path
    patient: str | None


def read_pair_table(path: Path) -> list[PairRow]:
    """Return the rows of a CSV file of pairs. Paths in it are relative to the file.

    Raises:
        InputError: The file has no header row, no pairs, or an empty cell.
    """
    rows = read_csv(
        path,
        required={"image": [*_IMAGE_HEADINGS, "image_1"], "mask": _MASK_HEADINGS},
        optional={"patient": [*_PATIENT_HEADINGS, "pid", "mrn"], **dict.fromkeys(_CHANNEL_COLUMNS, ())},
    )
    if not rows:
        raise InputError(
            f"{format_path(path)} lists no pairs below its header row. Add one row for each scan."
        )
    return [_parse_row(row, path) for row in rows]


def _parse_row(row: CsvRow, path: Path) -> PairRow:
    if empty_columns := [column for column, text in row.cells.items() if not text]:
        raise InputError(
            f"Line {row.line_number} of {format_path(path)} has no {empty_columns[0]}. "
            "Fill in the cell, or remove the line."
        )
    mask, *images = (
        _resolve_path(row.cells[column], path.parent)
        for column in ("mask", "image", *_CHANNEL_COLUMNS)
        if column in row.cells
    )
    patient = normalize("NFC", row.cells.get("patient", "")).casefold()
    # A spreadsheet may save the ID 007 as 7 or 7.0.
    return PairRow(tuple(images), mask, re.sub(r"^0*(\d+)(\.0+)?$", r"\1", patient) or None)


def _resolve_path(text: str, directory: Path) -> Path:
    """Accept backslashes, and either Unicode form of an accent, since macOS decomposes them."""
    forms = (text, normalize("NFC", text), normalize("NFD", text))
    paths = [directory / Path(form.replace("\\", "/")).expanduser() for form in forms]
    return next(filter(Path.exists, paths), paths[0])
