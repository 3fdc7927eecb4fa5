"""Measurements of a label map of one structure. docs/measurements.md defines them."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from spinezoo.analysis.context import MeasurementContext, remove_padding
from spinezoo.analysis.disc_shape import measure_disc_geometry
from spinezoo.analysis.discs import create_disc_record
from spinezoo.analysis.flips import check_axis_directions
from spinezoo.analysis.records import RECORD_TYPES, DiscMeasurements, Measurements, VertebraMeasurements
from spinezoo.analysis.signal import SignalLevels, estimate_signal_range
from spinezoo.analysis.vertebrae import measure_vertebrae
from spinezoo.core.errors import InputError
from spinezoo.core.flags import Flag
from spinezoo.imaging.alignment import align_to_grid
from spinezoo.imaging.checks import detect_modality
from spinezoo.imaging.components import Component, extract_components
from spinezoo.imaging.label_map import validate_label_map
from spinezoo.imaging.volume import Volume

__all__ = ["RECORD_TYPES", "DiscMeasurements", "Measurements", "VertebraMeasurements", "measure"]


def measure(
    labels: Volume | ArrayLike,
    scan: Volume,
    structure: str = "disc",
    *,
    levels: Sequence[str | None] = (),
    fluid_signal: float | None = None,
    flags: Sequence[Flag] = (),
) -> list[Any]:
    """Measure a label map of one structure, such as a reference mask.

        measure(read("discs.nii.gz"), read("t2.nii.gz"))[0].height_mm

    The canal, the slip and the Pfirrmann grade need the other structures too: use `load_anatomy`.

    Args:
        labels: A different integer for each instance. A `Volume` is aligned with `scan` by its
            affine. An array must be on the grid of `scan`, in its axis order and directions.
        scan: The image.
        structure: "disc", "vertebra" or "other", which selects the type of record.
        levels: The names of labels 1, 2 and so on.
        fluid_signal: The signal of the spinal fluid in the units of `scan`, for `relative_signal`.
        flags: The flags of the label map. Each record gets the codes of those that concern it.

    Returns:
        A `DiscMeasurements`, `VertebraMeasurements` or `Measurements` for each label, in ascending
        order of label.

    Raises:
        InputError: `labels` is not a label map, is on another grid, or is an array that matches
            `scan` only when it is flipped.
    """
    if structure not in RECORD_TYPES:
        raise InputError(f"structure is {structure!r}, but one of {', '.join(RECORD_TYPES)} was expected.")
    label_map, image = remove_padding(_align_labels(labels, scan), scan)
    context = MeasurementContext(scan, image, dict(enumerate(levels, 1)), tuple(flags))
    records = _MEASURE_FUNCTIONS[RECORD_TYPES[structure]](
        extract_components(label_map), context, fluid_signal
    )
    return sorted(records, key=lambda record: record.label)


def _align_labels(labels: Volume | ArrayLike, scan: Volume) -> Volume:
    if isinstance(labels, Volume):
        validated = replace(labels, voxels=validate_label_map(labels.voxels, "labels"))
        return align_to_grid(validated, scan, "labels")
    if np.shape(labels) != scan.shape:
        raise InputError(
            f"labels has shape {np.shape(labels)}, but scan has shape {scan.shape}. Pass the Volume that "
            "spinezoo.read returns, or an array on the grid of scan and in its axis order."
        )
    label_map = scan.with_voxels(validate_label_map(labels, "labels"))
    check_axis_directions(label_map, scan)
    return label_map


def _measure_discs(
    discs: Sequence[Component], context: MeasurementContext, fluid_signal: float | None
) -> list[DiscMeasurements]:
    provenance = context.scan.provenance
    signal_levels = SignalLevels(provenance.sequence)
    if fluid_signal is not None and provenance.sequence != "T1" and provenance.modality != "CT":
        signal_levels = signal_levels._replace(
            zero=estimate_signal_range(context.image)[0], fluid=fluid_signal
        )
    return [
        create_disc_record(disc, measure_disc_geometry(disc, context.axes), context, signal_levels)
        for disc in discs
    ]


def _measure_vertebrae(
    vertebrae: Sequence[Component], context: MeasurementContext, _: float | None
) -> list[VertebraMeasurements]:
    return measure_vertebrae(vertebrae, context, detect_modality(context.scan) == "CT").records


def _measure_components(
    components: Sequence[Component], context: MeasurementContext, _: float | None
) -> list[Measurements]:
    return [Measurements(**context.measure_common_fields(component)) for component in components]


_MEASURE_FUNCTIONS: dict[
    type, Callable[[Sequence[Component], MeasurementContext, float | None], Sequence[Measurements]]
] = {
    DiscMeasurements: _measure_discs,
    VertebraMeasurements: _measure_vertebrae,
    Measurements: _measure_components,
}
