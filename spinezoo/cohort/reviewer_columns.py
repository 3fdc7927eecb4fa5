"""Carrying the columns that a reviewer added to a table over to its next version."""

import math
from collections import defaultdict
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path

from spinezoo.cohort.naming import NameResolver
from spinezoo.cohort.records import Row
from spinezoo.cohort.rows import CENTROID_COLUMNS
from spinezoo.core.errors import InputError
from spinezoo.io.tables import CsvRow, read_csv

# Less than half the distance between adjacent cervical discs.
_MAX_CENTROID_SHIFT_MM = 7.0


def merge_reviewer_columns(path: Path, columns: Sequence[str], rows: Sequence[Row]) -> tuple[list[str], bool]:
    """Copy the cells of the added columns of the table at `path` into `rows`, in place.

    A disc's or vertebra's row is identified by its centroid, because a correction can change its label.

    Returns:
        The headings of the added columns, and whether every cell that has a value was copied.
    """
    if not path.is_file():
        return [], True
    try:
        old_rows = read_csv(path, {"scan": ()}, dict.fromkeys(set(columns) - {"scan"}, ()))
    except InputError:
        return [], False
    rows_by_scan = defaultdict(list)
    for row in rows:
        rows_by_scan[str(row["scan"])].append(row)
    resolver = NameResolver((name, None) for name in rows_by_scan)

    is_complete, merged_ids = True, set()
    for old_row in old_rows:
        if not any(old_row.other_cells.values()):
            continue
        names = resolver.find_names(old_row.cells["scan"])
        target = _find_row(old_row, rows_by_scan[names[0]]) if len(names) == 1 else None
        if target is None or id(target) in merged_ids:
            is_complete = False
        else:
            target.update({heading: _parse_number(text) for heading, text in old_row.other_cells.items()})
            merged_ids.add(id(target))
    return list(old_rows[0].other_cells if old_rows else ()), is_complete


def _find_row(old_row: CsvRow, candidates: Sequence[Row]) -> Row | None:
    """Return the row among a scan's `candidates` that describes the same structure as `old_row`."""
    if "label" not in candidates[0]:
        return candidates[0]
    if (centroid := _parse_centroid(old_row.cells)) is None:
        return next((row for row in candidates if str(row["label"]) == old_row.cells.get("label")), None)
    distances = [math.dist(centroid, _parse_centroid(row) or (math.inf,) * 3) for row in candidates]
    nearest = min(distances)
    return candidates[distances.index(nearest)] if nearest <= _MAX_CENTROID_SHIFT_MM else None


def _parse_centroid(cells: Mapping[str, object]) -> list[float] | None:
    try:
        return [float(str(cells[column]).replace(",", ".")) for column in CENTROID_COLUMNS]
    except KeyError, ValueError:
        return None


class _Number(float):
    """A number that is written as it was read. As text, a negative one would get the formula guard."""

    text: str

    def __str__(self) -> str:
        return self.text

    __repr__ = __str__


def _parse_number(text: str) -> str | float:
    with suppress(ValueError):
        if math.isfinite(number := _Number(text.replace(",", "."))):
            number.text = text
            return number
    return text
