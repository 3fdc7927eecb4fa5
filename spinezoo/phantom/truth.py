"""The ground truth of a phantom, computed from the formulas of its solids and not from voxels."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
from nibabel.affines import apply_affine

from spinezoo.analysis.disc_shape import MEASURED_DEPTH, STRIP_WIDTH_MM, DiscShape
from spinezoo.analysis.end_plates import LANDMARK_INSET
from spinezoo.analysis.walls import WALL_FRACTIONS, extend_wall
from spinezoo.imaging.volume import Array
from spinezoo.phantom.skeleton import Skeleton
from spinezoo.phantom.solids import Disc, Points, Vertebra, transform_points
from spinezoo.phantom.tubes import Tube, TubeFactory

_LOG2_SAMPLE_COUNT = 18
_LOG2_BODY_SAMPLE_COUNT = 15


@dataclass(frozen=True)
class TrueShape(DiscShape):
    """A whole disc or vertebra, even if the scan cuts it. Fields are defined as in `measurements()`."""

    label: int
    level: str
    centroid_mm: tuple[float, ...]
    volume_mm3: float


class TrueBody(NamedTuple):
    """The true values of the `VertebraMeasurements` fields with these names."""

    anterior_height_mm: float
    middle_height_mm: float
    posterior_height_mm: float
    body_centroid_mm: tuple[float, ...]


class TrueMotionSegment(NamedTuple):
    """The true values of the `DiscMeasurements` fields with these names."""

    canal_diameter_mm: float
    canal_area_mm2: float
    slip_mm: float


class TrueAnatomy(NamedTuple):
    """The bodies and motion segments by level, and the angles of `Alignment`."""

    vertebrae: dict[str, TrueBody]
    discs: dict[str, TrueMotionSegment]
    lumbar_lordosis_degrees: float
    thoracic_kyphosis_degrees: float | None
    cobb_degrees: float


def compute_true_shape(label: int, solid: Disc | Vertebra, to_patient: Array) -> TrueShape:
    """Integrate `solid`. `to_patient` maps the skeleton to RAS millimetres."""
    centroid, volume = _integrate_solid(solid, solid.compute_distance, to_patient, _LOG2_SAMPLE_COUNT)
    shape = TrueShape(label, solid.level, centroid, volume)
    if isinstance(solid, Vertebra) or solid.slip:
        return shape
    fractions = (np.arange(300) + 0.5) / 300 - 0.5
    x, y = fractions[:, None] * STRIP_WIDTH_MM, fractions * MEASURED_DEPTH * solid.depth
    heights = solid.compute_thickness(y, solid.compute_radius(x, y)).mean(0)
    posterior, middle, anterior = heights.reshape(3, -1).mean(1).tolist()
    return replace(
        shape,
        height_mm=float(heights.mean()),
        anterior_height_mm=anterior,
        middle_height_mm=middle,
        posterior_height_mm=posterior,
        depth_mm=solid.depth,
        width_mm=solid.width,
        wedge_degrees=float(2 * np.degrees(np.arctan(np.polyfit(y, heights / 2, 1)[0]))),
    )


def compute_true_anatomy(skeleton: Skeleton, to_patient: Array) -> TrueAnatomy:
    """Return the true measurements of every body and motion segment, and of the curves."""
    bones = (skeleton.sacrum[-1], *skeleton.vertebrae)
    lower, upper = {}, {}
    for bone in bones:
        lower[bone.level], upper[bone.level] = _locate_landmarks(bone)
    sac = TubeFactory(skeleton).make_dural_sac()
    bodies, segments = {}, {}
    for below, vertebra in zip(bones, skeleton.vertebrae, strict=False):
        level, disc = vertebra.level, vertebra.below
        posterior, middle, anterior = np.linalg.norm(upper[level] - lower[level], axis=1).tolist()
        centroid, _ = _integrate_solid(
            vertebra, vertebra.compute_body_distance, to_patient, _LOG2_BODY_SAMPLE_COUNT
        )
        bodies[level] = TrueBody(anterior, middle, posterior, centroid)
        slip = float((lower[level][0] - upper[below.level][0]) @ disc.frame[:3, 1])
        segments[disc.level] = TrueMotionSegment(*_measure_sac(sac, disc, (below, vertebra)), slip)
    kyphosis = _compute_pitch(upper["T4"]) - _compute_pitch(lower["T12"]) if "T4" in upper else None
    lordosis = _compute_pitch(upper["S1"]) - _compute_pitch(upper["L1"])
    return TrueAnatomy(bodies, segments, lordosis, kyphosis, abs(skeleton.options.scoliosis_degrees))


def _integrate_solid(
    solid: Disc | Vertebra, compute_distance: Callable[[Points], Array], to_patient: Array, log2_count: int
) -> tuple[tuple[float, ...], float]:
    """Return the centroid and the volume of the region where `compute_distance` is negative."""
    from scipy.stats import qmc  # It is slow to import, and most callers never need the ground truth.

    low, high = solid.bounds
    points = qmc.scale(qmc.Sobol(3, scramble=False).random_base2(log2_count), low, high)
    inside = compute_distance(list(points.T)) < 0
    centroid = apply_affine(to_patient @ solid.frame, points[inside].mean(0))
    return tuple(centroid.tolist()), float(inside.mean() * np.prod(high - low))


def _locate_landmarks(bone: Vertebra) -> tuple[Array, Array]:
    """Return the posterior, middle and anterior landmark of the lower and of the upper end plate."""
    plates = [_trace_end_plate(bone, disc, side) for disc, side in ((bone.below, 1), (bone.above, -1))]
    walls = []
    for end in (0, -1):
        lower_corner, upper_corner = (plate[end] for plate in plates)
        points = []
        for fraction in WALL_FRACTIONS:
            offsets = np.outer(np.arange(-6, 6, 0.02), [0, 1, 0])
            line = lower_corner + fraction * (upper_corner - lower_corner) + offsets
            points.append(line[bone.compute_body_distance(list(line.T)) < 0][end])
        walls.append(extend_wall(*points))
    lower, upper = (
        apply_affine(bone.frame, _select_landmarks(plate, posterior, anterior))
        for plate, posterior, anterior in zip(plates, *walls, strict=True)
    )
    return lower, upper


def _trace_end_plate(bone: Vertebra, disc: Disc, side: int) -> Array:
    """Return the midline of the end plate on `side` (±1) of `disc`, from the back, in the bone's frame."""
    y = np.linspace(-0.55, 0.55, 2001) * disc.depth
    z = side * (disc.compute_thickness(y, disc.compute_radius(0 * y, y)) / 2 + 0.01)
    points = transform_points(np.linalg.inv(bone.frame) @ disc.frame, (0 * y, y + side * disc.slip / 2, z))
    return np.asarray(np.transpose(points)[bone.compute_body_distance(points) < 0])


def _select_landmarks(plate: Array, posterior: Array, anterior: Array) -> Array:
    """Return the landmarks of the curve `plate` between two wall points, as docs/measurements.md defines."""
    chord = anterior - posterior
    fractions = (plate - posterior) @ chord / (chord @ chord)
    low, middle, high = (
        plate[np.abs(fractions - at).argmin()] for at in (LANDMARK_INSET, 0.5, 1 - LANDMARK_INSET)
    )
    extension = (high - low) * LANDMARK_INSET / (1 - 2 * LANDMARK_INSET)
    return np.array([low - extension, middle, high + extension])


def _compute_pitch(landmarks: Array) -> float:
    """Return the degrees by which an end plate slopes down towards the front."""
    _, forward, up = landmarks[-1] - landmarks[0]
    return float(np.degrees(np.arctan2(-up, forward)))


def _measure_sac(sac: Tube, disc: Disc, bones: tuple[Vertebra, ...]) -> tuple[float, float]:
    """Return the largest front-back chord and the area of `sac` in the mid-plane of `disc`."""
    x_step, y_step = 0.25, 0.05
    x, y = np.meshgrid(np.arange(-16, 16, x_step), np.arange(-30, 6, y_step) - disc.depth / 2, indexing="ij")
    points = x, y, 0 * x
    inside = (sac.compute_distance(transform_points(disc.frame, points)) < 0) & (
        disc.compute_distance(points) > 0
    )
    for bone in bones:
        inside &= (
            bone.compute_arch_distance(transform_points(np.linalg.inv(bone.frame) @ disc.frame, points)) > 0
        )
    return float(inside.sum(1).max() * y_step), float(inside.sum() * x_step * y_step)
