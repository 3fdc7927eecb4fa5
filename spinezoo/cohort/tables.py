"""The CSV tables of a cohort."""

from collections.abc import Mapping, Sequence
from pathlib import Path

from spinezoo.analysis.alignment import Alignment
from spinezoo.analysis.records import RECORD_TYPES
from spinezoo.cohort.kinds import ALIGNMENT_TABLE, SCANS_TABLE, CohortKind
from spinezoo.cohort.models import CohortModel
from spinezoo.cohort.output_directory import prepare_summary_replacement
from spinezoo.cohort.records import Cohort, Row, ScanRecord
from spinezoo.cohort.reviewer_columns import merge_reviewer_columns
from spinezoo.cohort.rows import DECIMALS, list_columns, select_rows
from spinezoo.core.files import write_atomically
from spinezoo.core.levels import DISC_OFFSET, L6, T13
from spinezoo.core.segments import ANATOMY_STRUCTURES, describe_anatomy_labels
from spinezoo.core.tasks import Modality
from spinezoo.io.segments import is_replaceable_label_table, write_label_table
from spinezoo.io.tables import write_csv
from spinezoo.version import __version__

_LABEL_TABLE = "labels.txt"
# The attributes of a scan that every table repeats, so that a row can be filtered without a join.
_SCAN_COLUMNS = ("modality", "sequence", "edited")


def write_tables(cohort: Cohort, kind: CohortKind, models: Mapping[Modality, CohortModel]) -> None:
    """Write `scans.csv` and the measurement tables of `kind`."""
    for structure, filename in kind.tables.items():
        rows = [(scan, row) for scan in cohort.scans for row in select_rows(scan.measurements, structure)]
        _write_measurements(cohort.output / filename, list_columns(RECORD_TYPES[structure]), rows)
    if kind.is_anatomy:
        rows = [(scan, scan.alignment) for scan in cohort.scans if scan.alignment]
        _write_measurements(cohort.output / ALIGNMENT_TABLE, list_columns(Alignment), rows)
        _write_label_table(cohort.output / _LABEL_TABLE)

    ranks = {scan.name: rank for rank, scan in enumerate(cohort.ranked, 1)}
    scan_rows = []
    for scan in sorted((*cohort.scans, *cohort.skipped), key=lambda scan: scan.name):
        modality = scan.modality or kind.modality
        model = models.get(modality) if modality and not scan.skip_reason else None
        scan_rows.append(_build_scan_row(scan, ranks.get(scan.name), model, cohort.output))
    _write_table(cohort.output / SCANS_TABLE, list(scan_rows[0]), scan_rows)


def _write_label_table(path: Path) -> None:
    """Write one ITK-SNAP table for all masks, with the levels that an editor may add. Keep an edited one."""
    variants = {offset + label for label in (L6, T13) for offset in (0, DISC_OFFSET)}
    # Without the variants, the discs below L5 and T12 have their usual names.
    segments = [
        *describe_anatomy_labels(ANATOMY_STRUCTURES.keys() - variants),
        *describe_anatomy_labels(variants),
    ]
    if is_replaceable_label_table(path):
        write_label_table(sorted(segments, key=lambda segment: segment.label), path)


def _build_scan_row(
    scan: ScanRecord, rank: int | None, model: CohortModel | None, output_directory: Path
) -> Row:
    return {
        "scan": scan.name,
        "status": scan.status,
        "rank": rank,
        "doubt": None if scan.doubt is None else round(scan.doubt, DECIMALS),
        "count": None if scan.error or scan.skip_reason else len(scan.measurements),
        "series": scan.series,
        "flags": " ".join(dict.fromkeys(flag.code for flag in scan.flags)),
        "flag_messages": " ".join(flag.message for flag in scan.flags),
        "error": scan.error,
        "mask": scan.mask.relative_to(output_directory).as_posix() if scan.mask else None,
        "weights": model.name if model else None,
        "weights_sha256": model.settings.weights_sha256 if model else None,
        "version": __version__,
        "modality": scan.modality,
        "sequence": scan.sequence,
        "edited": scan.edited,
        "skip_reason": scan.skip_reason,
    }


def _write_measurements(path: Path, columns: Sequence[str], rows: Sequence[tuple[ScanRecord, Row]]) -> None:
    table: list[Row] = [
        {"scan": scan.name}
        | {column: row[column] for column in columns}
        | {column: getattr(scan, column) for column in _SCAN_COLUMNS}
        for scan, row in rows
    ]
    _write_table(path, ["scan", *columns, *_SCAN_COLUMNS], table)


def _write_table(path: Path, columns: Sequence[str], rows: Sequence[Row]) -> None:
    added_columns, is_complete = merge_reviewer_columns(path, columns, rows)
    with write_atomically(path) as staged:
        write_csv(staged, [*columns, *added_columns], rows)
        prepare_summary_replacement(path, staged, force_backup=not is_complete)
