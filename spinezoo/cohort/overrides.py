"""`overrides.csv`: the user's series, lowest level and exclusion for single scans."""

import difflib
import re
from collections.abc import Mapping
from pathlib import Path

from spinezoo.cohort.naming import NameResolver
from spinezoo.cohort.schema import Override
from spinezoo.core.errors import InputError
from spinezoo.io.tables import CsvRow, read_csv

OVERRIDES_FILENAME = "overrides.csv"

# The other accepted headings of each column.
_SCAN_COLUMN = {"scan": ("scan name", "scan id")}
_OVERRIDE_COLUMNS = {
    "series": ("series number",),
    "lowest_level": ("level", "lowest"),
    "exclude": ("excluded", "skip"),
}
# A spreadsheet saves TRUE and FALSE in the language of its locale.
_TRUE_WORDS = (
    "yes y true t 1 x ✓ ✔ exclude excluded skip ja wahr waar oui vrai sí si verdadero vero sim verdadeiro"
)
_FALSE_WORDS = "no n false f 0 include keep nein falsch nee onwaar non faux falso não"
_BOOLEANS = dict.fromkeys(_TRUE_WORDS.split(), True) | dict.fromkeys(_FALSE_WORDS.split(), False)
_EMPTY_CELLS = {"", "-", "na", "n/a", "#n/a", "nan", "none", "null"}


def read_overrides(output_directory: Path, resolver: NameResolver) -> dict[str, Override]:
    """Return the override of each scan that `overrides.csv` lists, by name. The file is optional.

    Raises:
        InputError: A row names no scan or several, has an invalid value, or contradicts another row.
    """
    path = output_directory / OVERRIDES_FILENAME
    if not path.exists() or not path.stat().st_size:
        return {}
    values_by_name: dict[str, dict[str, str | bool]] = {}
    for row in read_csv(path, _SCAN_COLUMN, _OVERRIDE_COLUMNS):
        _check_headings(row)
        try:
            if values := _parse_values(row.cells):
                merged = values_by_name.setdefault(_resolve_name(row.cells["scan"], resolver), {})
                for column, value in values.items():
                    if merged.setdefault(column, value) != value:
                        raise InputError(
                            f"{column} is {value!r}, but an earlier row for this scan has "
                            f"{merged[column]!r}. Remove one."
                        )
        except InputError as error:
            raise InputError(f"Line {row.line_number} of {OVERRIDES_FILENAME}: {error}") from None
    return {name: Override.model_validate(values) for name, values in values_by_name.items()}


def _check_headings(row: CsvRow) -> None:
    """Refuse a misspelt heading, whose column would otherwise be ignored like a column of notes."""
    absent = [column for column in _OVERRIDE_COLUMNS if column not in row.cells]
    for heading in row.other_cells:
        if close := difflib.get_close_matches(heading.casefold(), absent, n=1, cutoff=0.7):
            raise InputError(f"{OVERRIDES_FILENAME} has a column {heading!r}. Rename it to {close[0]!r}.")
    if len(absent) == len(_OVERRIDE_COLUMNS):
        raise InputError(f"{OVERRIDES_FILENAME} has none of the columns {', '.join(absent)}. Add one.")


def _parse_values(cells: Mapping[str, str]) -> dict[str, str | bool]:
    """Return the value of each cell that is not empty."""
    texts = {column: text for column, text in cells.items() if text.casefold() not in _EMPTY_CELLS}
    values: dict[str, str | bool] = {}
    if series := texts.get("series"):
        # "4.100" can be stack 1 of series 4 with three decimals, or series 4100.
        if re.fullmatch(r"\d{1,3}[.,'\s]\d{3}", series):
            raise InputError(f"series is {series!r}, which is ambiguous. Format the column as text.")
        values["series"] = _normalize_number(series)
    if level := texts.get("lowest_level"):
        values["lowest_level"] = _normalize_level(level)
    if text := texts.get("exclude"):
        if (exclude := _BOOLEANS.get(_normalize_number(text).casefold())) is None:
            raise InputError(f"exclude is {text!r}, where yes, no or an empty cell was expected.")
        values["exclude"] = exclude
    return values


def _normalize_number(text: str) -> str:
    """Undo a spreadsheet's formatting of a number: "3.00" becomes "3", and "4,1" becomes "4.1"."""
    if match := re.fullmatch(r"0*(\d+)(?:[.,](?:0+|(\d+)))?", text):
        return ".".join(filter(None, match.groups()))
    return text


def _normalize_level(text: str) -> str:
    """Return "L4-L5" for "l4/5", "L4 L5" and other spellings. Other text is returned unchanged."""
    match = re.fullmatch(r"([CTL])H?\s?(\d+)(?:[\W_]*([CTLS])H?\s?(\d+)|[\W_]+(\d+))?", text.upper())
    if not match:
        return text
    region, number, lower_region, lower_number, bare_number = match.groups()
    lower = f"-{lower_region or region}{lower_number or bare_number}" if lower_number or bare_number else ""
    return f"{region}{number}{lower}"


def _resolve_name(cell: str, resolver: NameResolver) -> str:
    names = resolver.find_names(cell)
    if len(names) > 1:
        raise InputError(f"scan is {cell!r}, which matches {', '.join(names)}. Copy its name from scans.csv.")
    if not names:
        close = difflib.get_close_matches(cell, resolver.names, n=1)
        hint = f" The closest is {close[0]!r}." if close else ""
        raise InputError(
            f"scan is {cell!r}, which is not in this cohort.{hint} Copy its name from scans.csv."
        )
    return names[0]
