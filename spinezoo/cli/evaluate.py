"""`spinezoo evaluate`."""

from pathlib import Path
from typing import Any

import click

from spinezoo.cli.options import parse_classes, parse_labels


def _validate_csv_path(context: click.Context, option: click.Parameter, path: Path | None) -> Path | None:
    if path and path.suffix.lower() != ".csv":
        raise click.BadParameter(f"{path} must end in .csv.")
    return path


@click.command("evaluate")
@click.argument("prediction", type=click.Path(path_type=Path))
@click.argument("reference", type=click.Path(path_type=Path))
@click.option(
    "-o",
    "--output",
    type=click.Path(dir_okay=False, path_type=Path),
    callback=_validate_csv_path,
    help="Also write every metric of every row to this CSV file.",
)
@click.option("--per-instance", is_flag=True, help="Score each disc or vertebra, with a detection rate.")
@click.option("--per-class", is_flag=True, help="Score each value against the same value in the other mask.")
@click.option(
    "--class",
    "classes",
    multiple=True,
    callback=parse_classes,
    metavar="NAME=VALUES",
    help="A class to score and its reference values, such as disc=201-225. Repeat it for each class.",
)
@click.option(
    "--prediction-class",
    "prediction_classes",
    multiple=True,
    callback=parse_classes,
    metavar="NAME=VALUES",
    help="The predicted values of a class, if they differ from --class.",
)
@click.option(
    "--prediction-labels", callback=parse_labels, metavar="LABELS", help="The predicted values that count."
)
@click.option(
    "--reference-labels",
    callback=parse_labels,
    metavar="LABELS",
    help="The reference values that count, such as 3 or 1-25. By default, all but 0.",
)
@click.option(
    "--tolerance-mm", default=1.0, show_default=True, help="The distance tolerance of surface Dice."
)
def command(prediction: Path, reference: Path, output: Path | None, **options: Any) -> None:
    """Score masks against references.

    PREDICTION and REFERENCE are two masks on the same grid, or two directories of masks that pair by
    file name. Distances are in millimetres.
    """
    from spinezoo.evaluation.comparison import evaluate

    scores = evaluate(prediction, reference, progress=True, **options)
    click.echo(scores)
    if output:
        scores.to_csv(output)
