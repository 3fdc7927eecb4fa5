"""The records of the vertebrae of one label map."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import pairwise
from typing import NamedTuple

import numpy as np
from nibabel.orientations import io_orientation

from spinezoo.analysis.annotations import Annotation, annotate_length, convert_to_point
from spinezoo.analysis.attenuation import measure_core_attenuation
from spinezoo.analysis.body_location import locate_body
from spinezoo.analysis.context import MeasurementContext
from spinezoo.analysis.frame import SUPERIOR
from spinezoo.analysis.height_loss import compute_height_loss
from spinezoo.analysis.records import VertebraMeasurements
from spinezoo.analysis.vertebral_body import VertebralBody, fit_bodies
from spinezoo.imaging.components import Component
from spinezoo.imaging.resampling import HEAD_FOOT_AXIS
from spinezoo.imaging.volume import Volume

METAL_OR_CEMENT = "metal_or_cement"

# Coarser voxels, from head to foot or from front to back, do not locate an end plate or a wall.
_MAX_SPACING_MM = 2.6
_LEVELS_WITHOUT_BODY = ("C1", "C2")
# Adjacent end plates are no further apart than this, and than this multiple of the taller body.
_MAX_GAP_MM, _MAX_GAP_TO_HEIGHT = 24.0, 1.0


class VertebralColumn(NamedTuple):
    """The measured vertebrae, ordered from the bottom.

    Attributes:
        bodies: The bodies whose end plates the scan resolves, by label value.
    """

    records: list[VertebraMeasurements]
    bodies: dict[int, VertebralBody]
    annotations: list[Annotation]


def measure_vertebrae(
    components: Sequence[Component], context: MeasurementContext, is_ct: bool
) -> VertebralColumn:
    """Measure `components`, each a vertebra with or without its arch."""
    seeds = {component.label: locate_body(component) for component in components}
    components = sorted(
        components, key=lambda component: seeds[component.label].centre @ context.axes[SUPERIOR]
    )
    candidates = [
        component
        for component in components
        if not context.has_wrong_orientation
        and context.levels.get(component.label) not in _LEVELS_WITHOUT_BODY
    ]
    fitted = fit_bodies(candidates, [seeds[component.label] for component in candidates], context.axes)
    located = {component.label: body for component, body in zip(candidates, fitted, strict=True) if body}
    bodies = located if context.image.spacing[HEAD_FOOT_AXIS:].max() <= _MAX_SPACING_MM else {}
    neighbors = _find_neighbors(bodies)

    records, annotations = [], []
    for component in components:
        label = component.label
        record = VertebraMeasurements(**context.measure_common_fields(component, neighbors.get(label, ())))
        if is_ct:
            record = _add_attenuation(record, component, context.image)
        if label in located:
            record = _add_position(record, located[label], context.scan)
        if label in bodies:
            record = _add_heights(record, bodies[label], [bodies[other] for other in neighbors[label]])
            annotations += _annotate_heights(label, bodies[label])
        records.append(record)
    return VertebralColumn(records, bodies, annotations)


def _find_neighbors(bodies: dict[int, VertebralBody]) -> dict[int, list[int]]:
    """Return the labels of the bodies directly below and above each body."""
    neighbors: dict[int, list[int]] = {label: [] for label in bodies}
    for (lower_label, lower), (upper_label, upper) in pairwise(bodies.items()):
        gap = (upper.lower.middle - lower.upper.middle) @ lower.upper.normal
        if gap < min(_MAX_GAP_MM, _MAX_GAP_TO_HEIGHT * max(*lower.heights_mm, *upper.heights_mm)):
            neighbors[lower_label].append(upper_label)
            neighbors[upper_label].append(lower_label)
    return neighbors


def _add_attenuation(
    record: VertebraMeasurements, vertebra: Component, image: Volume
) -> VertebraMeasurements:
    core = measure_core_attenuation(vertebra, image)
    if core is None:
        return record
    if core.has_implant:
        return replace(record, flags=(*record.flags, METAL_OR_CEMENT))
    return replace(record, core_hu=core.mean, core_median_hu=core.median, core_sd_hu=core.standard_deviation)


def _add_position(record: VertebraMeasurements, body: VertebralBody, scan: Volume) -> VertebraMeasurements:
    axial_axis = list(io_orientation(scan.affine)[:, 0]).index(SUPERIOR)
    index = np.linalg.solve(scan.affine, [*body.frame.origin, 1])[axial_axis]
    return replace(
        record, body_centroid_mm=convert_to_point(body.frame.origin), axial_slice_index=round(index)
    )


def _add_heights(
    record: VertebraMeasurements, body: VertebralBody, neighbors: Sequence[VertebralBody]
) -> VertebraMeasurements:
    anterior, middle, posterior = body.heights_mm.tolist()
    loss = compute_height_loss(body.heights_mm, [neighbor.heights_mm for neighbor in neighbors])
    is_cervical = (record.level or "").startswith("C")
    return replace(
        record,
        anterior_height_mm=anterior,
        middle_height_mm=middle,
        posterior_height_mm=posterior,
        height_loss_fraction=loss.height_loss_fraction,
        neighbor_height_loss_fraction=loss.neighbor_height_loss_fraction,
        genant_grade=None if is_cervical else loss.genant_grade,
    )


def _annotate_heights(label: int, body: VertebralBody) -> list[Annotation]:
    return [
        annotate_length(
            f"{name}_height_mm", height, label, getattr(body.lower, name), getattr(body.upper, name)
        )
        for name, height in zip(("anterior", "middle", "posterior"), body.heights_mm.tolist(), strict=True)
    ]
