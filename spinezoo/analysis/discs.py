"""The record of a disc, from its own mask."""

from dataclasses import asdict, replace

from spinezoo.analysis.annotations import Annotation, annotate_length
from spinezoo.analysis.context import MeasurementContext
from spinezoo.analysis.disc_shape import DiscGeometry, DiscShape
from spinezoo.analysis.frame import SUPERIOR
from spinezoo.analysis.records import DiscMeasurements
from spinezoo.analysis.signal import SignalLevels, compute_relative_signal
from spinezoo.imaging.components import Component


def create_disc_record(
    disc: Component,
    geometry: DiscGeometry | None,
    context: MeasurementContext,
    signal_levels: SignalLevels,
) -> DiscMeasurements:
    """Return the shape and signal of `disc`."""
    shape = geometry.shape if geometry else DiscShape()
    if context.has_wrong_orientation:
        shape = replace(shape, anterior_height_mm=None, posterior_height_mm=None, wedge_degrees=None)
    return DiscMeasurements(
        **context.measure_common_fields(disc),
        **asdict(shape),
        relative_signal=compute_relative_signal(context.get_values(disc), signal_levels),
    )


def annotate_disc_heights(record: DiscMeasurements, geometry: DiscGeometry) -> list[Annotation]:
    """Return a line for each third of the disc whose height `record` has."""
    if geometry.lower_points is None:
        return []
    names = ("posterior_height_mm", "middle_height_mm", "anterior_height_mm")
    return [
        annotate_length(name, height, record.label, start, start + height * geometry.frame.axes[SUPERIOR])
        for name, start in zip(names, geometry.lower_points, strict=True)
        if (height := getattr(record, name)) is not None
    ]
