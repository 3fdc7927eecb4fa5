"""The result types of `segment_cohort`."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal

from spinezoo.core.flags import Flag
from spinezoo.core.tasks import Modality

# One row of a table, by column name.
type Row = dict[str, bool | int | float | str | None]


@dataclass(frozen=True)
class ScanRecord:
    """The outcome for one input of a cohort.

    Attributes:
        name: Its path relative to the input directory, which also names its mask.
        error: Why it failed, or None.
        mask: The saved label map. None if it failed or was skipped, unless the mask was edited.
        thumbnail: A picture of the labels on the scan, or None.
        series: The DICOM series that was selected, if any.
        flags: Reasons to review the result.
        doubt: The ranking score: higher when the result is more likely to be wrong.
        measurements: A table row for each disc or vertebra.
        reused: Whether the result of an earlier run was kept.
        edited: Whether `mask` was edited or supplied by the user. Such a mask is never replaced.
        skip_reason: Why the input was not segmented, if that is not a failure.
        modality: "MR" or "CT".
        sequence: "T1", "T2" or "other" for an MRI, where it is known.
        alignment: The row of `alignment.csv`, in an anatomy cohort.
    """

    name: str
    error: str | None = None
    mask: Path | None = None
    thumbnail: Path | None = field(default=None, repr=False)
    series: str | None = None
    flags: tuple[Flag, ...] = ()
    doubt: float | None = None
    measurements: tuple[Row, ...] = field(default=(), repr=False)
    reused: bool = False
    edited: bool = False
    skip_reason: str | None = None
    modality: Modality | None = None
    sequence: str | None = None
    alignment: Row | None = field(default=None, repr=False)

    @property
    def status(self) -> Literal["ok", "flagged", "failed", "skipped"]:
        """One of "ok", "flagged", "failed" and "skipped"."""
        if self.skip_reason:
            return "skipped"
        return "failed" if self.error else "flagged" if self.flags else "ok"


@dataclass(frozen=True)
class Cohort:
    """A finished run.

    Attributes:
        output: The output directory.
        scans: A record for each scan that was segmented or that failed, in order of name.
        skipped: A record for each other input, such as a mask or an excluded scan.
        backups: The copies that this run made of edited or version-1 files before replacing them.
    """

    output: Path
    scans: tuple[ScanRecord, ...] = field(repr=False)
    skipped: tuple[ScanRecord, ...] = field(default=(), repr=False)
    backups: tuple[Path, ...] = field(default=(), repr=False)

    @property
    def failed(self) -> tuple[ScanRecord, ...]:
        """The scans that have an `error`."""
        return tuple(scan for scan in self.scans if scan.error)

    @property
    def ranked(self) -> tuple[ScanRecord, ...]:
        """The scans in review order: failures first, then by descending doubt."""
        return tuple(sorted(self.scans, key=lambda scan: (not scan.error, -(scan.doubt or 0))))

    @property
    def report(self) -> Path:
        """The path of `report.html`."""
        return self.output / "report.html"

    def __str__(self) -> str:
        reused_count = sum(scan.reused for scan in self.scans)
        return format_counts(self) + (f" ({reused_count} kept from an earlier run)" if reused_count else "")


def format_counts(cohort: Cohort) -> str:
    """Return the number of scans of each status, such as "3 scans: 1 ok, 1 flagged, 1 failed"."""
    statuses = [scan.status for scan in cohort.scans]
    counts = ", ".join(f"{statuses.count(status)} {status}" for status in ("ok", "flagged", "failed"))
    text = f"{len(statuses)} scan{'s' * (len(statuses) != 1)}: {counts}"
    if edited_count := sum(scan.edited for scan in cohort.scans):
        text += f"; {edited_count} with an edited mask"
    if cohort.skipped:
        text += f"; {len(cohort.skipped)} other input{'s' * (len(cohort.skipped) != 1)} skipped"
    return text
