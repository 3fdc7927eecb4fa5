"""`spinezoo finetune`."""

from collections.abc import Sequence
from typing import Any

import click

from spinezoo.cli.options import parse_classes, parse_labels
from spinezoo.cli.tables import echo_table


@click.command("finetune")
@click.argument("weights")
@click.argument("images")
@click.argument("masks", required=False)
@click.option("-o", "--output", required=True, metavar="DIR", help="The model directory to write.")
@click.option("--overwrite", is_flag=True, help="Replace a model that is already in the output directory.")
@click.option(
    "--label", callback=parse_labels, metavar="VALUES", help="Foreground mask values, such as 3 or 201-225."
)
@click.option(
    "--class",
    "--classes",
    "classes",
    multiple=True,
    callback=parse_classes,
    metavar="NAME=VALUES",
    help="A class and its mask values, such as disc=201-225. Repeat it for each class.",
)
@click.option(
    "--numbering",
    type=click.Choice(["spider", "verse", "totalsegmentator", "spinezoo"]),
    help="How mask values name vertebrae and discs, for an anatomy model.",
)
@click.option(
    "--channel",
    "channels",
    multiple=True,
    metavar="DIR",
    help="A directory of scans that are aligned with IMAGES, as a further input channel.",
)
@click.option("--steps", type=click.IntRange(0), default=300, show_default=True, help="Batches to train on.")
@click.option(
    "--batch-size", type=click.IntRange(1), help="Patches in a batch; by default set by the device."
)
@click.option("--validation-share", default=0.2, show_default=True, help="The fraction of patients held out.")
@click.option(
    "--task",
    type=click.Choice(["auto", "same", "new"]),
    default="auto",
    show_default=True,
    help="Keep the trained classifiers (same) or replace them (new).",
)
@click.option("--freeze-encoder", is_flag=True, help="Train only the decoder and classifiers.")
@click.option("--learning-rate", type=click.FloatRange(0, min_open=True), help="By default set by the task.")
@click.option("--check/--no-check", default=True, help="Refuse scans of another modality than the weights'.")
@click.option("--seed", type=click.IntRange(0), default=0, show_default=True)
def command(weights: str, images: str, masks: str | None, channels: Sequence[str], **options: Any) -> None:
    """Train a model on your own scans.

    WEIGHTS is the model to start from, or "scratch". IMAGES and MASKS are directories paired by file
    name; or IMAGES alone is a CSV file with the columns image, mask and, optionally, patient.
    The same command resumes a run that was stopped.
    """
    from spinezoo.training.finetuning import finetune

    if channels and masks is None:
        raise click.UsageError("--channel needs MASKS. In a CSV file, add the column image_2 instead.")
    start = None if weights == "scratch" else weights
    report = finetune(start, [images, *channels] if channels else images, masks, progress=True, **options)
    numbering = f" Numbering: {report.numbering}." if report.numbering else ""
    click.echo(
        f"Task: {report.task}.{numbering} Trained on {len(report.training)} scans, "
        f"held out {len(report.validation)}."
    )
    if len(report.class_dice_after) > 1:
        rows = [
            [name, f"{report.class_dice_before.get(name, 0):.3f}", f"{dice:.3f}"]
            for name, dice in report.class_dice_after.items()
        ]
        echo_table(["class", "Dice before", "Dice after"], rows)
    click.echo(f"Dice before {report.dice_before:.3f}, after {report.dice_after:.3f}.")
    saved = "the model" if report.improved else "the starting weights, as training did not improve on them,"
    click.echo(f"Saved {saved} to {report.output}")
