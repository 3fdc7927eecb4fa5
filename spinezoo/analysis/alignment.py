"""Lordosis, kyphosis and the Cobb angle."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Literal

import numpy as np

from spinezoo.analysis.annotations import Annotation, convert_to_point
from spinezoo.analysis.end_plates import EndPlate
from spinezoo.analysis.frame import RIGHT, normalize_vector
from spinezoo.analysis.vertebral_body import VertebralBody
from spinezoo.core.levels import L1, SACRUM, T1, T12, VERTEBRA_NAMES
from spinezoo.imaging.volume import Array

_T4 = T1 + 3
_MIN_COBB_VERTEBRA_COUNT = 3


@dataclass(frozen=True)
class Alignment:
    """The curves of the spine as it lay in the scanner. An angle that the scan cannot support is None.

    These are supine values, which differ from those of a standing radiograph.

    Attributes:
        lumbar_lordosis_degrees: The sagittal angle between the upper end plates of L1 and S1.
        thoracic_kyphosis_degrees: The sagittal angle between the upper end plate of T4 and the lower
            end plate of T12.
        cobb_degrees: The largest coronal angle between the upper end plate of one vertebra and the
            lower end plate of a vertebra below it.
        cobb_upper_vertebra: The level of the upper end vertebra, where that is certain.
        cobb_lower_vertebra: The level of the lower end vertebra, where that is certain.
        cobb_convexity: The patient's side towards which that curve is convex.
        flags: The codes of the flags that concern these angles.
    """

    lumbar_lordosis_degrees: float | None = None
    thoracic_kyphosis_degrees: float | None = None
    cobb_degrees: float | None = None
    cobb_upper_vertebra: str | None = None
    cobb_lower_vertebra: str | None = None
    cobb_convexity: Literal["left", "right"] | None = None
    flags: tuple[str, ...] = ()


def measure_alignment(
    bodies: dict[int, VertebralBody], sacral_plate: EndPlate | None
) -> tuple[Alignment, list[Annotation]]:
    """Measure the curves. `bodies` maps anatomy label values to bodies, ordered from the bottom."""
    if not bodies:
        return Alignment(), []
    # The spine's own sagittal plane makes the angles independent of the patient's position.
    right = normalize_vector(np.sum([body.frame.axes[RIGHT] for body in bodies.values()], axis=0))
    annotations = []
    if L1 in bodies and sacral_plate:
        plates = sacral_plate, bodies[L1].upper
        annotations.append(_measure_sagittal_angle("lumbar_lordosis_degrees", (SACRUM, L1), plates, right))
    if _T4 in bodies and T12 in bodies:
        plates = bodies[T12].lower, bodies[_T4].upper
        annotations.append(_measure_sagittal_angle("thoracic_kyphosis_degrees", (T12, _T4), plates, -right))
    angles = {annotation.name: annotation.value for annotation in annotations}
    alignment = Alignment(angles.get("lumbar_lordosis_degrees"), angles.get("thoracic_kyphosis_degrees"))
    whole_bodies = {label: body for label, body in bodies.items() if body.width_mm is not None}
    if len(whole_bodies) < _MIN_COBB_VERTEBRA_COUNT:
        return alignment, annotations
    cobb, convexity = _measure_cobb_angle(whole_bodies, right)
    lower, upper = (VERTEBRA_NAMES.get(label) for label in cobb.labels)
    alignment = replace(
        alignment,
        cobb_degrees=cobb.value,
        cobb_upper_vertebra=upper,
        cobb_lower_vertebra=lower,
        cobb_convexity=convexity,
    )
    return alignment, [*annotations, cobb]


def _measure_sagittal_angle(
    name: str, labels: tuple[int, int], plates: Sequence[EndPlate], axis: Array
) -> Annotation:
    """Return the signed rotation about `axis` from the lower of `plates` to the upper one."""
    lower, upper = (plate.normal - (plate.normal @ axis) * axis for plate in plates)
    degrees = float(np.degrees(np.arctan2(np.cross(lower, upper) @ axis, lower @ upper)))
    segments = tuple(
        (convert_to_point(plate.posterior), convert_to_point(plate.anterior)) for plate in plates
    )
    return Annotation(name, "angle", "sagittal", degrees, labels, segments)


def _measure_cobb_angle(
    bodies: dict[int, VertebralBody], right: Array
) -> tuple[Annotation, Literal["left", "right"]]:
    """Return the largest difference in coronal tilt between a lower end plate and a higher upper one."""
    labels = list(bodies)
    normals = np.array([(body.lower.normal, body.upper.normal) for body in bodies.values()])
    lower_tilts, upper_tilts = np.degrees(np.arcsin(normals @ right)).T
    angles = np.triu(upper_tilts - lower_tilts[:, None], 1)
    candidates = np.triu_indices(len(labels), 1)
    best = np.abs(angles[candidates]).argmax()
    lower, upper = candidates[0][best], candidates[1][best]
    lower_body, upper_body = bodies[labels[lower]], bodies[labels[upper]]
    segments = []
    for body, plate in ((lower_body, lower_body.lower), (upper_body, upper_body.upper)):
        half_line = normalize_vector(right - (right @ plate.normal) * plate.normal) * (body.width_mm or 0) / 2
        centre = (plate.anterior + plate.posterior) / 2
        segments.append((convert_to_point(centre - half_line), convert_to_point(centre + half_line)))
    angle = float(angles[lower, upper])
    end_labels = labels[lower], labels[upper]
    annotation = Annotation("cobb_degrees", "angle", "coronal", abs(angle), end_labels, tuple(segments))
    # The upper end of a curve that is convex to the left leans to the right.
    return annotation, "left" if angle > 0 else "right"
