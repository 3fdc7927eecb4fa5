"""`spinezoo measure`."""

from typing import Any

import click

from spinezoo.cli.outputs import OutputPaths, build_output_options
from spinezoo.cli.segment import build_scan_options
from spinezoo.cli.tables import echo_anatomy

_HELP = """Measure a saved, corrected or third-party label map.

LABELS is a label map on the grid of SCAN: spinezoo's, VerSe's, SPIDER's or TotalSegmentator's, or a
3D Slicer .seg.nrrd with named segments. No segmentation network is run.
"""


def _run_measure(labels: str, scan: str, **options: Any) -> None:
    paths = OutputPaths.pop_from(options)
    paths.validate([scan], is_anatomy=True, labels=labels)
    from spinezoo.anatomy_loading import load_anatomy

    result = load_anatomy(labels, scan, **options)
    echo_anatomy(result, paths.write_anatomy(result))


command = click.Command(
    "measure",
    callback=_run_measure,
    params=[
        click.Argument(["labels"], type=click.Path()),
        click.Argument(["scan"], type=click.Path()),
        *build_output_options(is_anatomy=True),
        click.Option(
            ["--numbering"],
            metavar="NAME",
            help="spinezoo, verse, spider, totalsegmentator, discs or vertebrae; by default recognised.",
        ),
        *build_scan_options(is_anatomy=True),
    ],
    help=_HELP,
)
