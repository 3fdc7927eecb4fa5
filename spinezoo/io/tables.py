"""CSV files: reading what spreadsheets save, and writing what is safe to open in one."""

import csv
import io
import re
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from spinezoo.core.errors import InputError
from spinezoo.core.files import PathLike, format_path, write_atomically

# The accepted headings of each column, besides the column's own name.
type ColumnHeadings = Mapping[str, Collection[str]]

_DELIMITERS = ",;\t|"
_ENCODINGS = ["utf_8", "utf_16", "cp1252"]
# A spreadsheet whose list separator is a semicolon or a tab starts a new cell there, even within quotes.
_CELL_START, _FORMULA_START = r"(^|[;\t\r\n])", r"""(?=[\s"']*[=+\-@])"""


@dataclass(frozen=True)
class CsvRow:
    """A row of a CSV file.

    Attributes:
        line_number: The line of the file on which the row ends, from 1.
        cells: The text of each requested column that the file has, without surrounding whitespace.
        other_cells: The text of the other columns, by heading. A blank heading becomes "column 3", and a
            repeated one "note (2)".
    """

    line_number: int
    cells: Mapping[str, str]
    other_cells: Mapping[str, str]


def write_csv(path: PathLike, columns: Sequence[str], rows: Iterable[Mapping[str, object]]) -> None:
    """Write UTF-8 with a header row, atomically. None and missing values are left empty."""
    with (
        write_atomically(path) as temporary_path,
        temporary_path.open("w", newline="", encoding="utf-8", errors="backslashreplace") as file,
    ):
        writer = csv.DictWriter(file, columns)
        writer.writerow({column: _escape_formula(column) for column in columns})
        writer.writerows({column: _escape_formula(value) for column, value in row.items()} for row in rows)


def read_csv(
    path: PathLike, required: ColumnHeadings, optional: ColumnHeadings | None = None
) -> list[CsvRow]:
    """Return the non-empty rows below the first row that has a heading for every `required` column.

    Headings match whatever their case, spaces and punctuation. The delimiter is a comma, a semicolon,
    a tab or a vertical bar, and the encoding UTF-8, UTF-16 or Windows-1252.

    Raises:
        InputError: The file cannot be read, has no such header row, or has a column twice.
    """
    name, text = format_path(path), read_table_text(path)
    columns_by_heading = {
        _normalize_heading(heading): column
        for column, headings in {**required, **(optional or {})}.items()
        for heading in (column, *headings)
    }
    for delimiter in _DELIMITERS:
        reader = csv.reader(io.StringIO(text, newline=""), delimiter=delimiter, skipinitialspace=True)
        try:
            for headings in reader:
                columns = [columns_by_heading.get(_normalize_heading(heading)) for heading in headings]
                if set(required) <= set(columns):
                    columns = _resolve_duplicate_columns(name, headings, columns)
                    keys = _make_unique_headings(headings)
                    if text.count('"') % 2:
                        raise InputError(f"{name} has an unclosed double quote. Close or remove it.")
                    rows = [(reader.line_num, cells) for cells in reader if "".join(cells).strip()]
                    return [_make_row(name, *row, columns, keys) for row in rows if row[1] != headings]
        except csv.Error as error:
            raise InputError(
                f"Line {reader.line_num} of {name} is not CSV ({error}). Save it as CSV."
            ) from error
    optional_columns = f" (optional: {', '.join(optional)})" if optional else ""
    raise InputError(
        f"{name} has no header row with the columns {' and '.join(required)}{optional_columns}. Add one."
    )


def read_table_text(path: PathLike) -> str:
    """Return the text of a file in one of the encodings that spreadsheets write, without its byte order mark.

    Raises:
        InputError: The file cannot be read, or is not text.
    """
    import charset_normalizer

    try:
        content = Path(path).expanduser().read_bytes()
    except OSError as error:
        raise InputError(f"Cannot read {format_path(path)}: {error.strerror}. Check the path.") from error
    match = charset_normalizer.from_bytes(content, threshold=1, cp_isolation=_ENCODINGS).best()
    if match is None or "\0" in str(match):
        raise InputError(f"{format_path(path)} is not a text file. Save a workbook as CSV UTF-8.")
    return str(match).removeprefix("\ufeff")


def unescape_formula(text: str) -> str:
    """Return `text` without the apostrophes that `write_csv` inserts."""
    return re.sub(f"{_CELL_START}'{_FORMULA_START}", r"\1", text)


def _escape_formula(value: object) -> object:
    """Insert an apostrophe wherever a spreadsheet could start a cell with a formula."""
    return re.sub(_CELL_START + _FORMULA_START, r"\1'", value) if isinstance(value, str) else value


def _normalize_heading(heading: str) -> str:
    return re.sub(r"[\W_]", "", heading.casefold())


def _resolve_duplicate_columns(name: str, headings: list[str], columns: list[str | None]) -> list[str | None]:
    """Return `columns` with each one once. A heading that is a column's own name has priority."""
    resolved = list(columns)
    for column in filter(None, dict.fromkeys(columns)):
        indices = [index for index, other in enumerate(columns) if other == column]
        exact = [i for i in indices if _normalize_heading(headings[i]) == _normalize_heading(column)]
        selected, *duplicates = exact or indices
        if duplicates:
            raise InputError(
                f"{name} has two {column} columns, {headings[selected]!r} and {headings[duplicates[0]]!r}. "
                "Remove or rename one."
            )
        for index in set(indices) - {selected}:
            resolved[index] = None
    return resolved


def _make_unique_headings(headings: list[str]) -> list[str]:
    names = [unescape_formula(heading.strip()) or f"column {n}" for n, heading in enumerate(headings, 1)]
    counts = [names[: index + 1].count(name) for index, name in enumerate(names)]
    return [name if count == 1 else f"{name} ({count})" for name, count in zip(names, counts, strict=True)]


def _make_row(
    name: str, line_number: int, cells: list[str], columns: list[str | None], headings: list[str]
) -> CsvRow:
    if "".join(cells[len(columns) :]).strip():
        raise InputError(
            f"Line {line_number} of {name} has {len(cells)} cells, but the header row has {len(columns)}. "
            "Add the missing heading, or put double quotes round a value that contains the delimiter."
        )
    texts = [unescape_formula(cell.strip()) for cell in cells] + [""] * len(columns)
    return CsvRow(
        line_number,
        {column: texts[index] for index, column in enumerate(columns) if column},
        {headings[index]: texts[index] for index, column in enumerate(columns) if not column},
    )
