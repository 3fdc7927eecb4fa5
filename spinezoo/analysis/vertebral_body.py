"""The axes, end plates and landmarks of a vertebral body, from the mask of the whole vertebra."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from nibabel.affines import apply_affine

from spinezoo.analysis.body_location import (
    MIN_SYMMETRY_REACH_MM,
    BodySeed,
    align_to_symmetry_plane,
    compute_visible_range,
)
from spinezoo.analysis.end_plates import (
    MIDLINE_HALF_WIDTH_MM,
    EndPlate,
    Surface,
    fit_surface,
    locate_landmarks,
)
from spinezoo.analysis.frame import (
    ANTERIOR,
    RIGHT,
    SUPERIOR,
    Frame,
    MaskSampler,
    compute_finite_median,
    find_central_edges,
    find_outer_edges,
    make_positions,
)
from spinezoo.analysis.walls import (
    RAY_POSITIONS_MM,
    WALL_FRACTIONS,
    extend_wall,
    find_central_walls,
    find_walls,
    sharpen_edges,
)
from spinezoo.imaging.components import Component
from spinezoo.imaging.resampling import FRONT_BACK_AXIS, HEAD_FOOT_AXIS
from spinezoo.imaging.volume import Array

_MAX_NEIGHBOR_DISTANCE_MM = 55.0
# The fit is repeated in the axes that it gives, until the superior axis turns by less than 8 degrees.
_MAX_ALIGNMENT_COUNT, _CONVERGED_COSINE = 4, np.cos(np.radians(8))
# The semi-axes of the fitted region, as fractions of the width and depth. It excludes the rounded rim.
_FITTED_WIDTH, _FITTED_DEPTH = 0.36, 0.45
_FIT_ITERATION_COUNT = 12
_MAX_RESIDUAL_MM = 1.5
_TYPICAL_WIDTH_TO_DEPTH, _MAX_WIDTH_TO_DEPTH = 1.3, 1.5

_MIN_DEPTH_MM, _MIN_HEIGHT_MM = 9.0, 3.0
# A taller body is C2 with its dens, or two bodies in one label.
_MAX_HEIGHT_TO_DEPTH = 1.6
# A mask often stops just short of the boundary that cuts its vertebra.
_BOUNDARY_MARGIN_MM = 2.9
# End plates that differ more in depth mean that a wall was found in a pedicle.
_MIN_PLATE_DEPTH_RATIO = 0.7
# A larger coronal angle between its end plates means that the mask misses much of the body.
_MAX_CORONAL_WEDGE_SINE = np.sin(np.radians(25))


@dataclass(frozen=True, eq=False)
class VertebralBody:
    """A body whose upper, lower, anterior and posterior surfaces are in view.

    Attributes:
        frame: Its own axes, with the origin at its centroid.
        width_mm: Its width at mid-height, or None if the scan cuts a side.
    """

    frame: Frame
    upper: EndPlate
    lower: EndPlate
    width_mm: float | None

    @property
    def heights_mm(self) -> Array:
        """The anterior, middle and posterior heights."""
        upper, lower = (np.array([p.anterior, p.middle, p.posterior]) for p in (self.upper, self.lower))
        return np.asarray(np.linalg.norm(upper - lower, axis=1))


class _Extent(NamedTuple):
    """The size of a body that is centred in `frame`. `x_range` is the lateral interval in view."""

    frame: Frame
    size: Array
    x_range: tuple[float, float]


def fit_bodies(
    vertebrae: Sequence[Component], seeds: Sequence[BodySeed], scan_axes: Array
) -> list[VertebralBody | None]:
    """Return the body of each vertebra, or None where the scan cuts it or the mask has no body."""
    centres = np.array([seed.centre for seed in seeds])
    bodies = []
    for vertebra, seed in zip(vertebrae, seeds, strict=True):
        frame = Frame(seed.centre, scan_axes)
        # The line through the adjacent bodies is the first estimate of the superior axis.
        offsets = centres - seed.centre
        distances, rises = np.linalg.norm(offsets, axis=1), offsets @ scan_axes[SUPERIOR]
        is_adjacent = (distances < _MAX_NEIGHBOR_DISTANCE_MM) & (np.abs(rises) > 0.5 * distances)
        if is_adjacent.any():
            frame = frame.align_superior_axis(np.sign(rises[is_adjacent]) @ offsets[is_adjacent])
        bodies.append(_fit_body(vertebra, seed, frame))
    return bodies


def _fit_body(vertebra: Component, seed: BodySeed, frame: Frame) -> VertebralBody | None:
    sampler = MaskSampler(vertebra.padded_mask)
    for attempt in range(1, _MAX_ALIGNMENT_COUNT + 1):
        extent = _measure_extent(vertebra, sampler, align_to_symmetry_plane(vertebra, seed, frame))
        surfaces = _fit_surfaces(sampler, extent) if extent else None
        if not extent or not surfaces:
            return None
        frame = extent.frame.align_superior_axis(surfaces[0].compute_normal() + surfaces[1].compute_normal())
        has_converged = frame.axes[SUPERIOR] @ extent.frame.axes[SUPERIOR] > _CONVERGED_COSINE
        if has_converged or attempt == _MAX_ALIGNMENT_COUNT:
            is_truncated = _is_truncated(vertebra, seed, extent)
            return None if is_truncated else _create_body(sampler, seed, extent, *surfaces)
    return None


def _create_body(
    sampler: MaskSampler, seed: BodySeed, extent: _Extent, bottom: Surface, top: Surface
) -> VertebralBody | None:
    frame, plates = extent.frame, _locate_end_plates(sampler, extent, bottom, top)
    if not plates:
        return None
    lower, upper = plates
    if abs((upper.normal - lower.normal) @ frame.axes[RIGHT]) > _MAX_CORONAL_WEDGE_SINE:
        return None
    frame = frame.align_superior_axis(lower.normal + upper.normal)
    frame = frame.move_origin(_compute_centroid(frame, seed, lower, upper))
    is_whole = min(np.abs(extent.x_range)) > _FITTED_WIDTH * extent.size[RIGHT]
    return VertebralBody(frame, upper, lower, float(extent.size[RIGHT]) if is_whole else None)


def _measure_extent(vertebra: Component, sampler: MaskSampler, frame: Frame) -> _Extent | None:
    """Centre `frame` between the surfaces of the body that rays from its origin hit."""
    ray, offsets = RAY_POSITIONS_MM, np.array([-3.0, 0, 3])
    posterior, anterior = find_central_walls(sampler, frame, offsets)
    depth = anterior - posterior
    if not depth >= _MIN_DEPTH_MM:
        return None
    frame = frame.move_origin([0, (anterior + posterior) / 2, 0])
    bottom, top = map(
        compute_finite_median, find_outer_edges(sampler.sample(frame, offsets, offsets, ray), ray)
    )
    if not _MIN_HEIGHT_MM <= top - bottom <= _MAX_HEIGHT_TO_DEPTH * depth:
        return None
    fill = sharpen_edges(sampler.sample(frame, ray, offsets, offsets).T)
    sides = np.array([compute_finite_median(edge) for edge in find_central_edges(fill, ray)])
    # A lateral ray can continue into a transverse process, or leave the scan.
    half_width = np.nanmin([*np.abs(sides), _MAX_WIDTH_TO_DEPTH * depth / 2])
    low, high = compute_visible_range(vertebra, frame)
    centre = 0.0
    if min(-low, high) < MIN_SYMMETRY_REACH_MM and np.isfinite(sides).sum() == 1:
        half_width = _TYPICAL_WIDTH_TO_DEPTH * depth / 2
        centre = np.nansum(sides + half_width * np.array([1, -1]))
    if not low - MIDLINE_HALF_WIDTH_MM < centre < high + MIDLINE_HALF_WIDTH_MM or half_width < depth / 4:
        return None
    frame = frame.move_origin([centre, 0, (top + bottom) / 2])
    size = np.array([2 * half_width, depth, top - bottom])
    return _Extent(frame, size, (min(low - centre, 0), max(high - centre, 0)))


def _fit_surfaces(sampler: MaskSampler, extent: _Extent) -> list[Surface] | None:
    """Return the lower and the upper surface, or None if either is mostly missing."""
    width, depth, height = extent.size
    half_width, half_depth = _FITTED_WIDTH * width, _FITTED_DEPTH * depth
    voxel_mm = sampler.compute_voxel_step(extent.frame.axes[SUPERIOR])
    x, y = np.linspace(-0.95, 0.95, 13) * half_width, np.linspace(-0.98, 0.98, 19) * half_depth
    step = float(np.clip(0.7 * voxel_mm, 0.5, 1))
    x = x[(x > extent.x_range[0] - 0.1) & (x < extent.x_range[1] + 0.1)]
    z = make_positions(-height / 2 - 0.4 * depth, height / 2 + 0.4 * depth, step)
    grid_x, grid_y = np.meshgrid(x, y, indexing="ij")
    in_region = (grid_x / half_width) ** 2 + (grid_y / half_depth) ** 2 <= 1.1
    surfaces = []
    for edge in find_outer_edges(sampler.sample(extent.frame, x, y, z), z):
        used = in_region & np.isfinite(edge)
        if used.sum() < 0.7 * in_region.sum():
            return None
        surfaces.append(_fit_inliers(extent.frame, grid_x[used], grid_y[used], edge[used], voxel_mm))
    return surfaces


def _fit_inliers(frame: Frame, x: Array, y: Array, z: Array, voxel_mm: float) -> Surface:
    """Fit a surface without the rays that hit a pedicle or the waist. A defect in the midline is kept."""
    residuals = z - fit_surface(frame, x, y, z, 0, 0).compute_height(x, y)
    kept = (np.abs(residuals) < _MAX_RESIDUAL_MM + voxel_mm / 2) | (np.abs(x) <= MIDLINE_HALF_WIDTH_MM)
    return fit_surface(frame, x[kept], y[kept], z[kept], voxel_mm, _FIT_ITERATION_COUNT)


def _is_truncated(vertebra: Component, seed: BodySeed, extent: _Extent) -> bool:
    """Return whether the body reaches the scan's upper, lower, anterior or posterior boundary."""
    scan = vertebra.label_map
    indices = apply_affine(np.linalg.inv(scan.affine), seed.points)
    distances = np.minimum(indices, np.subtract(scan.shape, 1) - indices) * scan.spacing
    is_near = (distances[:, [HEAD_FOOT_AXIS, FRONT_BACK_AXIS]] < _BOUNDARY_MARGIN_MM).any(1)
    x, y, _ = extent.frame.map_to_local(seed.points[is_near]).T
    return bool(((np.abs(x) < _FITTED_WIDTH * extent.size[RIGHT]) & (y > -0.5 * extent.size[ANTERIOR])).any())


def _locate_end_plates(
    sampler: MaskSampler, extent: _Extent, lower: Surface, upper: Surface
) -> tuple[EndPlate, EndPlate] | None:
    """Return the lower and upper end plate, each limited by the posterior and anterior wall."""
    _, depth, height = extent.size
    ends = np.array([-0.5, 0.5]) * depth
    bottoms, tops = (surface.compute_height(np.zeros(2), ends) for surface in (lower, upper))
    y = make_positions(-depth / 2 - 7, depth / 2 + 12, 0.5)
    z = make_positions(min(*bottoms, -height / 2), max(*tops, height / 2), 0.75)
    corners = np.empty((2, 2))
    for side, wall in enumerate(find_walls(sampler, extent.frame, y, z)):
        wall_height = tops[side] - bottoms[side]
        rise = (z - bottoms[side]) / max(wall_height, 1)
        low, high = (compute_finite_median(wall[np.abs(rise - at) < 0.1]) for at in WALL_FRACTIONS)
        corners[:, side] = extend_wall(low, high)
    depths = corners[:, 1] - corners[:, 0]
    if not depths.min() > _MIN_PLATE_DEPTH_RATIO * max(*depths, depth):
        return None
    return locate_landmarks(lower, *corners[0]), locate_landmarks(upper, *corners[1])


def _compute_centroid(frame: Frame, seed: BodySeed, lower: EndPlate, upper: EndPlate) -> Array:
    """Return the local centroid of the points that lie anterior to the posterior wall."""
    points = frame.map_to_local(seed.points)
    (_, low_y, low_z), (_, high_y, high_z) = frame.map_to_local([lower.posterior, upper.posterior])
    wall = low_y + (points[:, SUPERIOR] - low_z) * (high_y - low_y) / max(high_z - low_z, 1)
    return np.asarray(points[points[:, ANTERIOR] > wall].mean(0))
