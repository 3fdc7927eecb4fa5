"""`spinezoo cohort`."""

from pathlib import Path
from typing import Literal

import click

# Distinct from a refusal (1) and a usage error (2), so that a script knows that the tables were written.
SOME_SCANS_FAILED = 3


@click.command("cohort")
@click.argument("kind", type=click.Choice(["anatomy", "ivd", "spine"]))
@click.argument("directory", type=click.Path(path_type=Path))
@click.option(
    "-o",
    "--output",
    required=True,
    type=click.Path(file_okay=False, path_type=Path),
    help="The output directory for the masks, tables and report.",
)
@click.option("--weights", help="A released name, a model directory or hf://owner/repo@revision.")
@click.option("--check/--no-check", default=True, help="Refuse scans of the wrong kind (default).")
@click.option("--scheduler", metavar="ADDRESS", help="Run on the Dask cluster at this address.")
def command(
    kind: Literal["anatomy", "ivd", "spine"],
    directory: Path,
    output: Path,
    weights: str | None,
    check: bool,
    scheduler: str | None,
) -> None:
    """Segment and measure every scan in a directory.

    DIRECTORY may mix volume files, BIDS trees and DICOM studies. `anatomy` finds all structures in CT
    and MRI, `ivd` discs in MRI, and `spine` vertebrae in CT. If an input fails, the run continues and
    ends with exit status 3. Run the same command again to resume, to measure edited masks, or to apply
    overrides.csv in the output directory (columns scan, series, lowest_level, exclude).
    """
    from spinezoo.cohort.backups import BACKUP_DIRECTORY
    from spinezoo.cohort.run import segment_cohort

    cohort = segment_cohort(
        kind, directory, output, weights=weights, check=check, scheduler=scheduler, progress=True
    )
    for scan in cohort.failed:
        click.echo(click.format_filename(f"Failed: {scan.name}: {scan.error}"), err=True)
    if cohort.backups:
        backup_directory = click.format_filename(output / BACKUP_DIRECTORY)
        click.echo(
            f"Copies of the replaced files ({len(cohort.backups)}) are in {backup_directory}", err=True
        )
    if not cohort.scans:
        raise click.ClickException("Every input was skipped. scans.csv gives the reasons.")
    click.echo(f"{cohort}. Review them in {click.format_filename(output / cohort.report.name)}")
    if cohort.failed:
        raise click.exceptions.Exit(SOME_SCANS_FAILED)
