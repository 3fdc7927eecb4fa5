"""`spinezoo demo`."""

from pathlib import Path

import click

from spinezoo.cli.tables import echo_anatomy


@click.command("demo")
@click.option(
    "-o",
    "--output",
    type=click.Path(file_okay=False, path_type=Path),
    default="spinezoo-demo",
    show_default=True,
    help="The directory for the scan, its label maps and their overlays.",
)
def command(output: Path) -> None:
    """Generate a synthetic spine MRI, then segment and measure it.

    It needs no scan of your own and downloads nothing.
    """
    from spinezoo.anatomy import select_structure
    from spinezoo.evaluation.metrics import compute_dice
    from spinezoo.io.writing import check_output, write_volume
    from spinezoo.phantom.generator import make_phantom
    from spinezoo.pipeline import segment_anatomy

    names = ("mri.nii.gz", "anatomy.nii.gz", "anatomy.png", "measurements.png", "discs.nii.gz", "discs.png")
    paths = {name: output / f"synthetic-{name}" for name in names}
    for path in paths.values():
        check_output(path, None)

    click.echo("Generating a lumbar spine MRI and segmenting it...", err=True)
    phantom = make_phantom("MR")
    write_volume(phantom.scan, paths["mri.nii.gz"])
    spine = segment_anatomy(paths["mri.nii.gz"], modality="MR")
    discs = select_structure(spine, "disc")
    _, *label_table = spine.save(paths["anatomy.nii.gz"])
    spine.plot(paths["anatomy.png"])
    spine.plot(paths["measurements.png"], measurements=True)
    discs.save(paths["discs.nii.gz"])
    discs.plot(paths["discs.png"])

    click.echo("This scan is synthetic: it shows no patient, and says nothing of accuracy on real ones.")
    click.echo(
        f"Drew {phantom.labels.max()} discs and found {discs.labels.max()}, "
        f"with Dice {compute_dice(discs.mask > 0, phantom.labels > 0):.2f}."
    )
    echo_anatomy(spine, [*paths.values(), *label_table])
    click.echo("For a scan of your own: spinezoo anatomy SCAN -o spine.nii.gz --plot spine.png")
