"""The tables that the commands print on standard output."""

from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING

import click

if TYPE_CHECKING:
    from spinezoo.analysis.alignment import Alignment
    from spinezoo.analysis.records import Measurements
    from spinezoo.anatomy import Anatomy
    from spinezoo.result import Segmentation

# The heading and the record field of each column. A field that a record does not have is left out.
_SUMMARY_COLUMNS = {"height (mm)": "height_mm", "core (HU)": "core_hu"}
_VERTEBRA_COLUMNS = {
    "anterior\nheight (mm)": "anterior_height_mm",
    "middle\nheight (mm)": "middle_height_mm",
    "posterior\nheight (mm)": "posterior_height_mm",
    "Genant\ngrade": "genant_grade",
    "core\n(HU)": "core_hu",
}
_DISC_COLUMNS = {
    "height\n(mm)": "height_mm",
    "wedge\n(deg)": "wedge_degrees",
    "slip\n(mm)": "slip_mm",
    "canal\ndiameter (mm)": "canal_diameter_mm",
    "Pfirrmann\ngrade": "pfirrmann_grade",
}


def echo_table(
    header: Sequence[str], rows: Iterable[Sequence[str]], right_aligned: Iterable[int] = ()
) -> None:
    """Print `rows` below `header`. `right_aligned` has the indices of the numeric columns."""
    from tabulate import tabulate

    indices, rows = set(right_aligned), list(rows)
    alignment = ["right" if index in indices else "left" for index in range(len(header))]
    table = tabulate(rows, header, "plain", disable_numparse=True, colalign=alignment if rows else None)
    click.echo("\n".join(line.rstrip() for line in table.splitlines()))


def echo_segmentation(result: Segmentation, written: Sequence[Path]) -> None:
    """Print one row for each instance, from the top as in the overlay; then the flags and the files."""
    from spinezoo.core.structures import STRUCTURES

    _echo_series(result)
    if result.is_multiclass:
        _echo_class_volumes(result)
    elif records := result.measurements():
        columns = {heading: name for heading, name in _SUMMARY_COLUMNS.items() if hasattr(records[0], name)}
        rows = [
            (
                str(record.label),
                record.level or "-",
                _format_value(record.visible_volume_mm3 / 1000),
                *(_format_value(getattr(record, name)) for name in columns.values()),
                _format_coverage(record),
            )
            for record in reversed(records)
        ]
        echo_table(("label", "level", "volume (mL)", *columns, "in view"), rows, range(2, 3 + len(columns)))
    else:
        click.echo(f"No {STRUCTURES[result.structure].plural} were found.")
    _echo_flags_and_files(result, written)


def echo_anatomy(result: Anatomy, written: Sequence[Path]) -> None:
    """Print the vertebrae and the discs from the top, the alignment, the flags and the files."""
    _echo_series(result)
    measured = result.measurements()
    kind = "CT" if result.modality == "CT" else f"MRI, sequence {measured.sequence or 'unknown'}"
    others = [segment.name for segment in result.segments if segment.structure not in ("vertebra", "disc")]
    counts = [f"{len(measured.vertebrae)} vertebrae", f"{len(measured.discs)} discs", *others]
    click.echo(f"{kind}: {', '.join(counts)}")
    _echo_records("vertebra", measured.vertebrae, _VERTEBRA_COLUMNS, result.label_names)
    _echo_records("disc", measured.discs, _DISC_COLUMNS, result.label_names)
    _echo_alignment(measured.alignment)
    click.echo()
    _echo_flags_and_files(result, written)


def _echo_records(
    title: str, records: Sequence[Measurements], columns: Mapping[str, str], names: Mapping[int, str]
) -> None:
    """Print `records` from the top, without the columns that have no value."""
    if not records:
        return
    columns = {
        heading: name
        for heading, name in columns.items()
        if any(getattr(record, name) is not None for record in records)
    }
    rows = [
        (
            names[record.label],
            str(record.label),
            *(_format_value(getattr(record, name)) for name in columns.values()),
            _format_coverage(record),
        )
        for record in reversed(records)
    ]
    click.echo()
    echo_table((title, "label", *columns, "in view"), rows, range(1, 2 + len(columns)))


def _echo_alignment(alignment: Alignment) -> None:
    cobb_ends = (alignment.cobb_upper_vertebra, alignment.cobb_lower_vertebra)
    rows = [
        (name, _format_value(degrees), " to ".join(ends) if all(ends) else "")
        for name, degrees, ends in (
            ("lumbar lordosis", alignment.lumbar_lordosis_degrees, ("L1", "S1")),
            ("thoracic kyphosis", alignment.thoracic_kyphosis_degrees, ("T4", "T12")),
            ("largest Cobb angle", alignment.cobb_degrees, tuple(end or "" for end in cobb_ends)),
        )
        if degrees is not None
    ]
    if rows:
        click.echo()
        echo_table(("alignment (supine)", "degrees", "end vertebrae"), rows, [1])


def _echo_class_volumes(result: Segmentation) -> None:
    rows = [
        (
            str(segment.label),
            segment.name,
            _format_value((result.class_labels == segment.label).sum() * result.scan.voxel_mm3 / 1000),
        )
        for segment in result.segments
    ]
    echo_table(("label", "class", "volume (mL)"), rows, [2])


def _echo_series(result: Segmentation | Anatomy) -> None:
    if result.scan.provenance.series:
        click.echo(f"Series: {result.scan.provenance.series}")


def _echo_flags_and_files(result: Segmentation | Anatomy, written: Sequence[Path]) -> None:
    names = (
        {} if not any(flag.labels for flag in result.flags) else {s.label: s.name for s in result.segments}
    )
    for flag in result.flags:
        concerned = ", ".join(names[label] for label in flag.labels if label in names)
        click.echo(f"Check [{flag.code}]: {flag.message}" + (f" ({concerned})" if concerned else ""))
    if written:
        click.echo(f"Wrote {', '.join(map(click.format_filename, written))}")


def _format_coverage(record: Measurements) -> str:
    return "in part" if record.truncated else "whole"


def _format_value(value: float | None) -> str:
    return "-" if value is None else str(value) if isinstance(value, int) else f"{value:z.1f}"
