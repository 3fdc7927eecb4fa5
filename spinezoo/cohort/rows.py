"""Measurement records as table rows."""

from collections.abc import Iterable
from dataclasses import asdict, fields

from spinezoo.analysis.alignment import Alignment
from spinezoo.analysis.records import Measurements
from spinezoo.cohort.records import Row

DECIMALS = 3
CENTROID_COLUMNS = ("centroid_x_mm", "centroid_y_mm", "centroid_z_mm")
# Each point is split into a column for each RAS axis.
_POINT_COLUMNS = {
    "centroid_mm": CENTROID_COLUMNS,
    "body_centroid_mm": tuple(f"body_{column}" for column in CENTROID_COLUMNS),
}
# The columns that format 1 has, in its order. They keep their positions, and all others follow them.
_LEADING_COLUMNS = ("label", "level", "volume_mm3", "visible_volume_mm3", "truncated")
_VERSION_1_COLUMNS = {
    "DiscMeasurements": (
        *_LEADING_COLUMNS,
        *("height_mm", "anterior_height_mm", "middle_height_mm", "posterior_height_mm"),
        *("depth_mm", "width_mm", "wedge_degrees", "relative_signal"),
        *CENTROID_COLUMNS,
    ),
    "VertebraMeasurements": (*_LEADING_COLUMNS, "core_hu", *CENTROID_COLUMNS),
}


def list_columns(record_type: type[Measurements] | type[Alignment]) -> list[str]:
    """Return the columns of a record type, with `flags` last."""
    names = [field.name for field in fields(record_type) if field.name != "flags"]
    columns = [column for name in names for column in _POINT_COLUMNS.get(name, (name,))]
    return list(dict.fromkeys([*_VERSION_1_COLUMNS.get(record_type.__name__, ()), *columns, "flags"]))


def convert_to_row(record: Measurements | Alignment) -> Row:
    """Return one rounded scalar for each column."""
    values = asdict(record) | {"flags": " ".join(record.flags)}
    for name, columns in _POINT_COLUMNS.items():
        if name in values:
            values.update(zip(columns, values.pop(name) or (None,) * 3, strict=True))
    return {
        column: round(float(value), DECIMALS) if isinstance(value := values[column], float) else value
        for column in list_columns(type(record))
    }


def select_rows(rows: Iterable[Row], structure: str) -> list[Row]:
    """Return the rows of `structure`. Only those of an anatomy cohort have a "structure" key."""
    return [row for row in rows if row.get("structure", structure) == structure]
