"""`spinezoo anatomy`, `spinezoo ivd`, `spinezoo spine` and `spinezoo segment`."""

import sys
from typing import Any

import click

from spinezoo.cli.outputs import OutputPaths, build_output_options
from spinezoo.cli.tables import echo_anatomy, echo_segmentation
from spinezoo.core.tasks import TASKS, TASKS_BY_MODALITY

_SCAN_HELP = "SCAN is a NIfTI, MetaImage or NRRD file, or a DICOM directory, archive or file."


def build_scan_options(is_anatomy: bool) -> list[click.Parameter]:
    """Return the options that say how to read the scan and how to name its levels."""
    lowest = "the lowest vertebra or disc" if is_anatomy else "label 1"
    modality = click.Option(
        ["--modality"],
        type=click.Choice(list(TASKS_BY_MODALITY), case_sensitive=False),
        help="The scan's modality; by default it is detected.",
    )
    return [
        *([modality] if is_anatomy else []),
        click.Option(["--series"], help="The series of a DICOM study to use; see `spinezoo series`."),
        click.Option(["--lowest-level"], metavar="LEVEL", help=f"The name of {lowest}, such as L4-L5 or L4."),
        click.Option(
            ["--spacing"], type=float, nargs=3, metavar="I J K", help="Millimetres; overrides the header."
        ),
        click.Option(
            ["--orientation"], help="The direction of each axis, such as LPS; overrides the header."
        ),
    ]


def _build_inference_options(**weights_default: Any) -> list[click.Parameter]:
    return [
        click.Option(
            ["--weights"],
            metavar="MODEL",
            show_default=True,
            help="A released name, a model directory or hf://owner/repo@revision.",
            **weights_default,
        ),
        click.Option(
            ["--check/--no-check"],
            default=True,
            help="Refuse a scan that does not match the model's modality (default).",
        ),
        click.Option(["--tile"], type=int, nargs=3, metavar="LR HF FB", help="The tile shape, in voxels."),
        click.Option(["--overlap"], type=float, help="The fraction by which tiles overlap; 0.5 by default."),
        click.Option(["--progress/--no-progress"], default=None, help="By default, shown on a terminal."),
    ]


def _build_segment_command(name: str, summary: str, task: str | None = None) -> click.Command:
    parameters = [
        click.Argument(["scan"], type=click.Path(), nargs=1 if task else -1, required=True),
        *build_output_options(is_anatomy=False),
        *build_scan_options(is_anatomy=False),
        *_build_inference_options(**{"default": TASKS[task].weights} if task else {"required": True}),
        click.Option(["--stride"], type=int, help="A patch model's first step; 1 classifies every pixel."),
    ]
    return click.Command(name, callback=_run_segment, params=parameters, help=f"{summary}\n\n{_SCAN_HELP}")


def _run_segment(scan: str | tuple[str, ...], progress: bool | None, **options: Any) -> None:
    scans, paths = [scan] if isinstance(scan, str) else scan, OutputPaths.pop_from(options)
    paths.validate(scans, is_anatomy=False)
    from spinezoo.pipeline import segment

    source = scans[0] if len(scans) == 1 else scans
    result = segment(
        source, probability=paths.needs_probability, progress=_resolve_progress(progress), **options
    )
    echo_segmentation(result, paths.write_segmentation(result))


def _run_anatomy(scan: str, progress: bool | None, **options: Any) -> None:
    paths = OutputPaths.pop_from(options)
    paths.validate([scan], is_anatomy=True)
    from spinezoo.pipeline import segment_anatomy

    result = segment_anatomy(scan, progress=_resolve_progress(progress), **options)
    echo_anatomy(result, paths.write_anatomy(result))


def _resolve_progress(progress: bool | None) -> bool:
    return sys.stderr.isatty() if progress is None else progress


anatomy = click.Command(
    "anatomy",
    callback=_run_anatomy,
    params=[
        click.Argument(["scan"], type=click.Path()),
        *build_output_options(is_anatomy=True),
        *build_scan_options(is_anatomy=True),
        *_build_inference_options(),
    ],
    help=f"Segment, name and measure the whole spine in a CT or a sagittal MRI.\n\n{_SCAN_HELP}",
)
ivd = _build_segment_command("ivd", "Segment the intervertebral discs in a sagittal MRI.", "ivd")
spine = _build_segment_command("spine", "Segment the vertebrae in a CT.", "spine")
command = _build_segment_command(
    "segment", "Segment a scan with any model.\n\nPass one SCAN for each input channel of the model."
)
