"""`spinezoo export`."""

from pathlib import Path

import click


@click.command("export")
@click.argument("weights")
@click.option(
    "-o", "--output", required=True, type=click.Path(path_type=Path), help="The .onnx file to write."
)
def command(weights: str, output: Path) -> None:
    """Write a model's network as ONNX.

    WEIGHTS is a released name, a model directory or hf://owner/repo@revision. A JSON file beside the
    output says how to prepare a scan for the network.
    """
    from spinezoo.export.exporter import export_onnx

    description = export_onnx(weights, output)
    click.echo(f"Wrote {output} and {description}")
