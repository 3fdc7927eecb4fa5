"""The upper end plate of S1, from the sacrum below it or from the disc above it."""

from collections.abc import Callable

import numpy as np

from spinezoo.analysis.disc_shape import DiscGeometry
from spinezoo.analysis.end_plates import EndPlate, fit_surface, locate_landmarks
from spinezoo.analysis.frame import (
    SUPERIOR,
    Frame,
    MaskSampler,
    compute_finite_median,
    create_local_sampler,
    find_last_edge,
    make_positions,
)
from spinezoo.analysis.vertebral_body import VertebralBody
from spinezoo.analysis.walls import find_central_walls, find_walls
from spinezoo.core.levels import SACRUM
from spinezoo.imaging.volume import Array, Volume

_REGION_SIZE_MM = (40, 90, 70)
_X, _Y, _Z = np.linspace(-10, 10, 9), make_positions(-36, 36, 0.6), make_positions(-14, 14, 0.7)
# The first pass fits this front-back interval, which lies over S1 even after a slip.
_INITIAL_INTERVAL_MM = (-12.0, 4.0)
_PASS_COUNT = 3
_TYPICAL_DISC_HEIGHT_MM = 12.0
# The heights, relative to the end plate, at which each mask gives the plate's front-back extent.
_SACRUM_WALL_HEIGHTS_MM = make_positions(-6, -3, 0.75)
_DISC_WALL_HEIGHTS_MM = make_positions(1, 2.5, 0.5)
# The plausible depth, as a fraction of that of the structure above, and angle to that structure.
_DEPTH_RATIO_RANGE = (0.6, 1.4)
_MAX_ANGLE_COSINE = np.cos(np.radians(35))
_FIT_ITERATION_COUNT = 12


def fit_plate_to_sacrum(labels: Volume, last_body: VertebralBody) -> EndPlate | None:
    """Return the surface of the sacrum in `labels` that faces `last_body`; None if there is none."""
    plate = last_body.lower
    frame = last_body.frame.align_superior_axis(plate.normal)
    frame = frame.move_origin(frame.map_to_local(plate.middle - _TYPICAL_DISC_HEIGHT_MM * plate.normal))
    depth = float(np.linalg.norm(plate.anterior - plate.posterior))
    sampler = create_local_sampler(labels, SACRUM, frame, _REGION_SIZE_MM)
    return _fit_plate(sampler, frame, depth, _Z, _find_sacrum_extent) if sampler else None


def fit_plate_to_disc(disc: DiscGeometry) -> EndPlate | None:
    """Return the lower surface of `disc`; None if it is implausible as an end plate."""
    return _fit_plate(disc.sampler, disc.frame, disc.depth_mm, _Z[::-1], _find_disc_extent)


def _find_sacrum_extent(sampler: MaskSampler, frame: Frame) -> tuple[float, float]:
    return find_central_walls(sampler, frame, _SACRUM_WALL_HEIGHTS_MM)


def _find_disc_extent(sampler: MaskSampler, frame: Frame) -> tuple[float, float]:
    posterior, anterior = find_walls(sampler, frame, _Y, _DISC_WALL_HEIGHTS_MM)
    return compute_finite_median(posterior), compute_finite_median(anterior)


def _fit_plate(
    sampler: MaskSampler,
    initial: Frame,
    expected_depth: float,
    ray: Array,
    find_extent: Callable[[MaskSampler, Frame], tuple[float, float]],
) -> EndPlate | None:
    """Alternate between fitting the surface at which `ray` leaves the mask and finding its extent."""
    frame, (posterior, anterior) = initial, _INITIAL_INTERVAL_MM
    for _ in range(_PASS_COUNT):
        y = posterior + np.linspace(0.1, 0.9, 15) * (anterior - posterior)
        edge = find_last_edge(sampler.sample(frame, _X, y, ray), ray)
        used = np.nonzero(np.isfinite(edge))
        if len(used[0]) < 0.7 * edge.size:
            return None
        step_mm = sampler.compute_voxel_step(frame.axes[SUPERIOR])
        surface = fit_surface(frame, _X[used[0]], y[used[1]], edge[used], step_mm, _FIT_ITERATION_COUNT)
        plate = locate_landmarks(surface, posterior, anterior)
        frame = frame.move_origin(frame.map_to_local((plate.anterior + plate.posterior) / 2))
        frame = frame.align_superior_axis(plate.normal)
        posterior, anterior = find_extent(sampler, frame)
        if not np.isfinite(posterior + anterior):
            return None
    is_plausible = (
        _DEPTH_RATIO_RANGE[0] < (anterior - posterior) / expected_depth < _DEPTH_RATIO_RANGE[1]
        and plate.normal @ initial.axes[SUPERIOR] > _MAX_ANGLE_COSINE
    )
    corners = frame.map_to_patient([[0, posterior, 0], [0, anterior, 0]])
    return EndPlate(plate.normal, corners[0], plate.middle, corners[1]) if is_plausible else None
