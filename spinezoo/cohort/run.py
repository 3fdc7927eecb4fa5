"""`segment_cohort`: from a directory of scans to masks, tables and a report."""

from collections.abc import Iterator, Sequence
from contextlib import closing
from dataclasses import replace
from pathlib import Path
from typing import Literal

from tqdm import tqdm

from spinezoo.cohort.backups import list_backups
from spinezoo.cohort.discovery import find_inputs
from spinezoo.cohort.executors import Scheduler, run_jobs_locally, run_jobs_on_cluster
from spinezoo.cohort.job import EXCLUDED_REASON, Job
from spinezoo.cohort.kinds import KINDS
from spinezoo.cohort.models import resolve_models
from spinezoo.cohort.naming import NameResolver, assign_names
from spinezoo.cohort.output_directory import (
    check_input_directory,
    check_output_directory,
    initialize_output_directory,
    read_input_index,
)
from spinezoo.cohort.overrides import read_overrides
from spinezoo.cohort.records import Cohort, ScanRecord
from spinezoo.cohort.report import write_report
from spinezoo.cohort.schema import NameAssignment, Override
from spinezoo.cohort.store import ScanStore
from spinezoo.cohort.tables import write_tables
from spinezoo.core.errors import InputError
from spinezoo.core.files import PathLike, format_path


def segment_cohort(
    kind: Literal["anatomy", "ivd", "spine"],
    folder: PathLike,
    output: PathLike,
    *,
    weights: PathLike | None = None,
    check: bool = True,
    scheduler: Scheduler | None = None,
    progress: bool = False,
) -> Cohort:
    """Segment and measure every scan in a directory.

    A scan that fails is recorded and the run continues, so check `Cohort.failed`. A repeated call
    processes only the scans that are new, failed or changed, and measures edited masks again. It reads
    `overrides.csv` in the output directory, and never replaces an edited mask.

    Args:
        kind: "anatomy" for all structures in CT and MRI, "ivd" for discs in MRI, or "spine" for
            vertebrae in CT.
        folder: The input directory: any mix of volume files, BIDS trees, DICOM studies and archives.
        output: The output directory, which receives `masks/`, the tables and `report.html`.
        weights: A released name, a model directory or "hf://owner/repo@revision". By default, the
            released model of each scan's modality.
        check: As for `segment`; False also runs scans that appear to be of the wrong kind.
        scheduler: A Dask scheduler's address, a cluster or a client. Its workers must see both
            directories at the same paths.
        progress: Show a progress bar on standard error.

    Returns:
        A record for each input.

    Raises:
        InputError: The input directory has no scan, the output directory belongs to another cohort,
            or `overrides.csv` is invalid. Nothing has been written.
        WeightsError: The model cannot be loaded, or does not segment the structures of `kind`.
        WriteError: An output cannot be written.

    Example:
        >>> cohort = segment_cohort("anatomy", "pacs-export/", "results/")  # doctest: +SKIP
        >>> [scan.name for scan in cohort.ranked[:20]]  # doctest: +SKIP
    """
    if kind not in KINDS:
        raise InputError(
            f"kind is {kind!r}, where 'anatomy', 'ivd' or 'spine' was expected. "
            "Call segment_cohort('ivd', input_directory, output_directory)."
        )
    cohort_kind = KINDS[kind]
    input_directory, output_directory = (Path(path).expanduser().resolve() for path in (folder, output))
    models = resolve_models(cohort_kind, weights, check, progress)
    check_output_directory(output_directory, cohort_kind)
    inventory = find_inputs(input_directory, cohort_kind.modality)
    if not inventory.scans and not any(record.error for record in inventory.rejected):
        raise InputError(
            f"No {' or '.join(models)} scan was found in {format_path(input_directory)}. "
            "Give a directory of volume files or DICOM."
        )

    index = read_input_index(output_directory)
    assignments = assign_names(inventory.scans, index.assignments, output_directory)
    named_scans = list(zip(inventory.scans, assignments, strict=True))
    check_input_directory(input_directory, output_directory, index, named_scans)
    names = {entry.name for entry in assignments}
    absent = [entry for entry in index.assignments if entry.name not in names]
    rejected = list(_rename_duplicates(inventory.rejected, names))
    spellings = [(entry.name, entry.source) for entry in (*assignments, *absent)]
    overrides = read_overrides(
        output_directory, NameResolver([*spellings, *((r.name, None) for r in rejected)])
    )

    initialize_output_directory(output_directory, cohort_kind, input_directory, [*assignments, *absent])
    previous_backups = list_backups(output_directory)
    jobs = [
        Job(
            entry.name,
            scan,
            ScanStore(output_directory, entry.file_stem),
            cohort_kind,
            models,
            overrides.get(entry.name, Override()),
        )
        for scan, entry in named_scans
    ]
    with closing(
        run_jobs_locally(jobs) if scheduler is None else run_jobs_on_cluster(jobs, scheduler)
    ) as done:
        records = list(tqdm(done, total=len(jobs), unit="scan", disable=not progress))
    records += _merge_records_without_scan(rejected, absent, overrides, output_directory)
    records.sort(key=lambda record: record.name)

    cohort = Cohort(
        output_directory,
        scans=tuple(record for record in records if not record.skip_reason),
        skipped=tuple(record for record in records if record.skip_reason),
    )
    write_tables(cohort, cohort_kind, models)
    write_report(cohort, cohort_kind, list(models.values()))
    return replace(cohort, backups=tuple(sorted(list_backups(output_directory) - previous_backups)))


def _rename_duplicates(records: Sequence[ScanRecord], scan_names: set[str]) -> Iterator[ScanRecord]:
    """Keep names unique where a rejected input, such as the file `p1`, has the name of a scan."""
    for record in records:
        yield replace(record, name=f"{record.name} (other files)") if record.name in scan_names else record


def _merge_records_without_scan(
    rejected: Sequence[ScanRecord],
    absent: Sequence[NameAssignment],
    overrides: dict[str, Override],
    output_directory: Path,
) -> list[ScanRecord]:
    """Return `rejected` with its exclusions applied, and a record for each edited mask of an absent scan."""
    records = {
        record.name: ScanRecord(record.name, skip_reason=EXCLUDED_REASON)
        if overrides.get(record.name, Override()).exclude
        else record
        for record in rejected
    }
    for entry in absent:
        if mask := ScanStore(output_directory, entry.file_stem).find_edited_mask():
            reason = "The scan is no longer in the input directory. Its edited mask is kept."
            record = records.get(entry.name) or ScanRecord(entry.name, skip_reason=reason)
            records[entry.name] = replace(record, mask=mask, edited=True)
    return list(records.values())
