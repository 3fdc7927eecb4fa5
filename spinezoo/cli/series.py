"""`spinezoo series`: list the series of a DICOM study."""

import click

from spinezoo.core.errors import InputError
from spinezoo.core.tasks import TASKS


@click.command("series")
@click.argument("study", type=click.Path())
def command(study: str) -> None:
    """List a DICOM study's series, and the one that each task selects.

    STUDY is a directory or an archive. The number before each colon is what --series takes.
    """
    from spinezoo.io.dicom.selection import select_series
    from spinezoo.io.dicom.series import list_series
    from spinezoo.io.dicom.storage import Storage
    from spinezoo.io.reading import resolve_input_path

    all_series = list_series(Storage.from_path(resolve_input_path(study)))
    for series in all_series:
        click.echo(series)
    click.echo()
    modalities = {name: task.modality for name, task in TASKS.items()} | {"anatomy": None}
    for name, modality in modalities.items():
        if modality and all(series.key.modality != modality for series in all_series):
            click.echo(f"{name}: no {modality} series")
            continue
        try:
            click.echo(f"{name}: series {select_series(all_series, None, modality).label}")
        except InputError as error:
            click.echo(f"{name}: {error}")
