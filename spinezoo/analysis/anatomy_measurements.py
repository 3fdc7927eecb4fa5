"""All measurements of an anatomy label map."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from spinezoo.analysis.alignment import Alignment, measure_alignment
from spinezoo.analysis.annotations import Annotation, annotate_length
from spinezoo.analysis.canal import measure_canal
from spinezoo.analysis.context import MeasurementContext, remove_padding
from spinezoo.analysis.disc_shape import DiscGeometry, measure_disc_geometry
from spinezoo.analysis.discs import annotate_disc_heights, create_disc_record
from spinezoo.analysis.end_plates import EndPlate
from spinezoo.analysis.frame import SUPERIOR
from spinezoo.analysis.grading import Grader, add_pfirrmann_grade
from spinezoo.analysis.records import DiscMeasurements, VertebraMeasurements
from spinezoo.analysis.sacrum import fit_plate_to_disc, fit_plate_to_sacrum
from spinezoo.analysis.signal import MriSequence, SignalLevels, measure_signal_levels
from spinezoo.analysis.slip import find_adjacent_plate, measure_slip
from spinezoo.analysis.vertebrae import VertebralColumn, measure_vertebrae
from spinezoo.core.flags import Flag
from spinezoo.core.levels import CANAL, SACRUM
from spinezoo.core.segments import ANATOMY_STRUCTURES, get_level_name
from spinezoo.core.structures import STRUCTURES
from spinezoo.imaging.alignment import align_to_grid
from spinezoo.imaging.checks import detect_modality
from spinezoo.imaging.components import Component, extract_components
from spinezoo.imaging.volume import Volume


@dataclass(frozen=True)
class AnatomyMeasurements:
    """The measurements of a whole spine.

    Attributes:
        vertebrae: A record for each vertebra, from the bottom. `label` is its anatomy label value.
        discs: The same for each disc.
        alignment: The lordosis, kyphosis and Cobb angle.
        annotations: The lines behind the heights, slips, canal diameters and angles.
        sequence: The MRI sequence, from the header or else from the image; None for CT.
        fluid_signal: The signal of the spinal fluid in the scan's units, if it is bright.
    """

    vertebrae: tuple[VertebraMeasurements, ...]
    discs: tuple[DiscMeasurements, ...]
    alignment: Alignment
    annotations: tuple[Annotation, ...]
    sequence: MriSequence | None
    fluid_signal: float | None


def measure_anatomy(
    labels: Volume, scan: Volume, flags: Sequence[Flag] = (), *, grader: Grader | None = None
) -> AnatomyMeasurements:
    """Measure the vertebrae, discs and alignment of an anatomy label map.

    Args:
        labels: The label map, on the grid of `scan` in any axis order. Any structure may be absent.
        scan: The CT or MRI.
        flags: The flags of the label map. Each record gets the codes of those that concern it.
        grader: The Pfirrmann grader. Without one, discs have no grade.
    """
    labels, image = remove_padding(align_to_grid(labels, scan, "labels"), scan)
    components = extract_components(labels)
    by_structure: dict[str, list[Component]] = {name: [] for name in STRUCTURES}
    for component in components:
        by_structure[ANATOMY_STRUCTURES.get(component.label, "other")].append(component)
    present = {component.label for component in components}
    levels = {label: get_level_name(label, present) for label in present}
    is_ct = detect_modality(scan) == "CT"
    context = MeasurementContext(scan, image, levels, tuple(flags))
    column = measure_vertebrae(by_structure["vertebra"], context, is_ct)
    signal_levels = SignalLevels(None) if is_ct else _measure_signal_levels(by_structure, context)

    discs = sorted(by_structure["disc"], key=lambda disc: disc.centroid_mm @ context.axes[SUPERIOR])
    geometries = {disc.label: measure_disc_geometry(disc, context.axes) for disc in discs}
    sacral_plate = _find_sacral_plate(labels, column)
    records, annotations = [], list(column.annotations)
    for disc in discs:
        geometry = geometries[disc.label]
        record = create_disc_record(disc, geometry, context, signal_levels)
        if geometry and not context.has_wrong_orientation:
            record, lines = _add_segment_fields(record, geometry, labels, column, sacral_plate, context)
            annotations += annotate_disc_heights(record, geometry) + lines
            if grader:
                record = add_pfirrmann_grade(record, geometry, image, signal_levels, grader)
        records.append(record)

    # The lowest disc outlines S1 better than an MRI's sacrum does; in CT the bone is the better mask.
    s1_plate = sacral_plate
    lowest = geometries[discs[0].label] if discs and _is_lumbosacral(levels[discs[0].label]) else None
    if lowest and not (is_ct and sacral_plate):
        s1_plate = fit_plate_to_disc(lowest) or sacral_plate
    alignment, angles = measure_alignment(column.bodies, s1_plate)
    end_labels = [label for angle in angles for label in angle.labels]
    return AnatomyMeasurements(
        tuple(column.records),
        tuple(records),
        replace(alignment, flags=context.select_flag_codes(end_labels)),
        (*annotations, *angles),
        signal_levels.sequence,
        signal_levels.fluid,
    )


def _is_lumbosacral(level: str | None) -> bool:
    return level is not None and level.endswith("-S1")


def _measure_signal_levels(
    by_structure: dict[str, list[Component]], context: MeasurementContext
) -> SignalLevels:
    canal, marrow, discs = (
        np.concatenate([np.empty(0), *map(context.get_values, by_structure[name])])
        for name in ("canal", "vertebra", "disc")
    )
    return measure_signal_levels(canal, marrow, discs, context.image)


def _find_sacral_plate(labels: Volume, column: VertebralColumn) -> EndPlate | None:
    lowest_body = column.bodies.get(column.records[0].label) if column.records else None
    return fit_plate_to_sacrum(labels, lowest_body) if lowest_body else None


def _add_segment_fields(
    record: DiscMeasurements,
    geometry: DiscGeometry,
    labels: Volume,
    column: VertebralColumn,
    sacral_plate: EndPlate | None,
    context: MeasurementContext,
) -> tuple[DiscMeasurements, list[Annotation]]:
    """Add the canal's size and the slip to `record`, with the flags of the structures that they use."""
    related, annotations = [record.label], []
    if canal := measure_canal(labels, geometry):
        record = replace(record, canal_diameter_mm=canal.diameter_mm, canal_area_mm2=canal.area_mm2)
        annotations.append(
            annotate_length(
                "canal_diameter_mm", canal.diameter_mm, record.label, canal.posterior, canal.anterior
            )
        )
        related.append(CANAL)
    lower_plates = {label: body.lower for label, body in column.bodies.items()}
    upper_plates = {label: body.upper for label, body in column.bodies.items()}
    if sacral_plate:
        upper_plates[SACRUM] = sacral_plate
    below, above = find_adjacent_plate(geometry, upper_plates), find_adjacent_plate(geometry, lower_plates)
    if below and above and below != above:
        annotations.append(measure_slip(record.label, upper_plates[below], lower_plates[above]))
        record = replace(record, slip_mm=annotations[-1].value)
        related += [below, above]
    return replace(record, flags=context.select_flag_codes(related)), annotations
