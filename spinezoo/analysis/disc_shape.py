"""The height, depth, width and wedge angle of a disc, along its own axes."""

from dataclasses import dataclass, replace
from itertools import pairwise
from typing import NamedTuple

import numpy as np
from scipy import ndimage

from spinezoo.analysis.end_plates import fit_surface
from spinezoo.analysis.frame import (
    ANTERIOR,
    RIGHT,
    SUPERIOR,
    Frame,
    MaskSampler,
    make_positions,
)
from spinezoo.imaging.components import Component
from spinezoo.imaging.resampling import HEAD_FOOT_AXIS, LEFT_RIGHT_AXIS
from spinezoo.imaging.volume import Array

# Heights come from a strip along the midline, so that a narrow slab and a whole volume agree.
STRIP_WIDTH_MM = 16.0
# The strip's length as a fraction of the depth. It excludes the rounded anterior and posterior rim.
MEASURED_DEPTH = 0.8

_SAMPLE_STEP_MM = np.array([1.25, 0.7, 0.5])
_MAX_SPACING_FOR_MEAN_MM = 2.6
_MAX_SPACING_FOR_PROFILE_MM = 1.6
_FIT_ITERATION_COUNT = 60
_PROJECTION_FILTER_SIZE = 4
_MIN_DEPTH_MM = 10.0
_MIN_ELONGATION = 1.15


@dataclass(frozen=True, kw_only=True)
class DiscShape:
    """The geometric fields of `DiscMeasurements`. Each is None where the scan cannot support it."""

    height_mm: float | None = None
    anterior_height_mm: float | None = None
    middle_height_mm: float | None = None
    posterior_height_mm: float | None = None
    depth_mm: float | None = None
    width_mm: float | None = None
    wedge_degrees: float | None = None


class DiscGeometry(NamedTuple):
    """A disc's shape, and what other measurements need of it.

    Attributes:
        frame: Its own axes, with the origin at its centre.
        lower_points: The RAS points of its lower surface in the posterior, middle and anterior third.
    """

    shape: DiscShape
    frame: Frame
    depth_mm: float
    sampler: MaskSampler
    lower_points: Array | None = None


class _AxialProjection(NamedTuple):
    """Maps over the positions `x` and `y` of a disc's largest fill and of its two surfaces."""

    x: Array
    y: Array
    fill: Array
    lower: Array
    upper: Array


def measure_disc_geometry(disc: Component, scan_axes: Array) -> DiscGeometry | None:
    """Measure `disc`. Return None for a fragment, and if the scan cuts it anywhere but at its sides."""
    if disc.touches_boundary[HEAD_FOOT_AXIS:].any():
        return None
    frame, sampler = _compute_disc_frame(disc, scan_axes), MaskSampler(disc.padded_mask)
    x, y, fill, lower, upper = _project_axially(disc, sampler, frame)
    back, front = _find_half_crossings(y, np.average(fill, RIGHT, _compute_overlap(x, -2.5, 2.5)))
    depth, centre = front - back, (front + back) / 2
    cut_side_count = disc.touches_boundary[LEFT_RIGHT_AXIS].sum()
    if depth < _MIN_DEPTH_MM or (cut_side_count == 1 and np.ptp(x) < depth / 2):
        return None  # A fragment, or the edge of a disc whose midline is out of view.
    in_centre = _compute_overlap(y, centre - 2.5, centre + 2.5)
    left, right = _find_half_crossings(x, np.average(fill, ANTERIOR, in_centre))
    shape = DiscShape(depth_mm=depth, width_mm=None if cut_side_count else right - left)
    geometry = DiscGeometry(shape, frame.move_origin([0, centre, 0]), depth, sampler)
    if disc.padded_mask.spacing[HEAD_FOOT_AXIS] > _MAX_SPACING_FOR_MEAN_MM:
        return geometry

    # A small disc gets a narrower strip, which stays inside its outline.
    half_strip = min(STRIP_WIDTH_MM, 0.6 * depth) / 2
    in_strip = _compute_overlap(x, -half_strip, half_strip)
    edges = centre + np.linspace(-0.5, 0.5, 4) * MEASURED_DEPTH * depth
    thirds = [_compute_overlap(y, low, high) for low, high in pairwise(edges)]
    in_depth = np.sum(thirds, 0)
    heights = upper - lower
    used = np.nonzero((np.outer(in_strip, in_depth) > 0) & (heights > 0))
    step_mm = sampler.compute_voxel_step(frame.axes[SUPERIOR])
    bottom, top = (
        fit_surface(frame, x[used[0]], y[used[1]], z[used], step_mm, _FIT_ITERATION_COUNT)
        for z in (lower, upper)
    )
    heights[used] = top.compute_sample_heights() - bottom.compute_sample_heights()
    profile = np.average(heights, RIGHT, in_strip)
    posterior, middle, anterior = (float(np.average(profile, weights=third)) for third in thirds)
    shape = replace(shape, height_mm=(posterior + middle + anterior) / 3)
    if disc.padded_mask.spacing[HEAD_FOOT_AXIS:].max() <= _MAX_SPACING_FOR_PROFILE_MM:
        slope = np.polyfit(y, profile, 1, w=np.sqrt(in_depth))[0]
        shape = replace(
            shape,
            anterior_height_mm=anterior,
            middle_height_mm=middle,
            posterior_height_mm=posterior,
            wedge_degrees=float(2 * np.degrees(np.arctan(slope / 2))),
        )
    centres = (edges[:-1] + edges[1:]) / 2
    lower_points = np.column_stack([np.zeros(3), centres, bottom.compute_height(np.zeros(3), centres)])
    return geometry._replace(shape=shape, lower_points=frame.map_to_patient(lower_points))


def _compute_disc_frame(disc: Component, scan_axes: Array) -> Frame:
    """Return the axes of `disc` from its second moments, with the origin at its centroid."""
    steps = scan_axes @ disc.padded_mask.affine[:3, :3]
    # A voxel has a variance of its own, so a single slice needs no special case.
    covariance = steps @ (np.cov(disc.indices.T, bias=True) + np.eye(3) / 12) @ steps.T
    # A slab is narrower than the disc is high, so the axis is not the direction of least variance.
    # Use the line through the centroids of the sagittal sections, and the long axis of a section.
    right = covariance[RIGHT] / covariance[RIGHT, RIGHT]
    section = covariance - np.outer(right, covariance[RIGHT])
    anterior = np.array([0, *np.linalg.eigh(section[ANTERIOR:, ANTERIOR:])[1][:, -1]])
    anterior *= -1 if anterior[ANTERIOR] < 0 else 1
    superior = np.cross(right, anterior)
    axes = np.array([np.cross(anterior, superior), anterior, superior])
    axes /= np.linalg.norm(axes, axis=1, keepdims=True)
    frame = Frame(disc.centroid_mm, axes @ scan_axes)
    if not disc.touches_boundary.any():
        # The long axis of a whole, clearly elliptical disc gives its axial rotation.
        (short, long), directions = np.linalg.eigh(axes[:SUPERIOR] @ covariance @ axes[:SUPERIOR].T)
        cosine, sine = directions[:, 1] * np.sign(directions[0, 1])
        if long > short * _MIN_ELONGATION**2 and cosine > abs(sine):
            return frame.rotate_axially(np.arctan2(sine, cosine))
    return frame


def _project_axially(disc: Component, sampler: MaskSampler, frame: Frame) -> _AxialProjection:
    steps = frame.axes @ disc.padded_mask.affine[:3, :3]
    offsets = steps @ disc.indices.T + frame.map_to_local(disc.padded_mask.affine[:3, 3])[:, None]
    margin = np.abs(steps).sum(1) + _SAMPLE_STEP_MM
    if disc.touches_boundary[LEFT_RIGHT_AXIS].any():
        margin[RIGHT] = 0
    x, y, z = map(
        make_positions, offsets.min(1) - margin, offsets.max(1) + margin, _SAMPLE_STEP_MM, strict=True
    )
    fill = sampler.sample(frame, x, y, z)
    counts = fill.sum(SUPERIOR, dtype=float)
    middle, half_height = fill @ z / np.maximum(counts, 1e-6), counts * _SAMPLE_STEP_MM[SUPERIOR] / 2
    # Without smoothing, the corners of voxels would lengthen the projection of a tilted disc.
    projection = ndimage.uniform_filter1d(fill, _PROJECTION_FILTER_SIZE, mode="constant").max(SUPERIOR)
    return _AxialProjection(x, y, projection, middle - half_height, middle + half_height)


def _compute_overlap(positions: Array, low: float, high: float) -> Array:
    """Return the fraction of each evenly spaced sample that lies between `low` and `high`."""
    step = positions[1] - positions[0] if len(positions) > 1 else 1
    return np.asarray((np.minimum(positions - low, high - positions) / step + 0.5).clip(0, 1))


def _find_half_crossings(positions: Array, projection: Array) -> tuple[float, float]:
    """Return the two outermost `positions` (mm) at which `projection` crosses 0.5."""
    inside = np.flatnonzero(projection > 0.5)
    if not inside.size:
        return 0.0, 0.0
    pairs = ([max(inside[0] - 1, 0), inside[0]], [min(inside[-1] + 1, len(projection) - 1), inside[-1]])
    low, high = (float(np.interp(0.5, projection[pair], positions[pair])) for pair in pairs)
    return low, high
