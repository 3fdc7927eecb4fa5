"""The diameter and area of the spinal canal in the plane of a disc."""

from typing import NamedTuple

import numpy as np

from spinezoo.analysis.disc_shape import DiscGeometry
from spinezoo.analysis.frame import ANTERIOR, RIGHT, create_local_sampler, make_positions
from spinezoo.core.levels import CANAL
from spinezoo.imaging.volume import Array, Volume

# The section is the mean of three parallel planes, which reduces the error from the voxel grid.
_PLANE_OFFSETS_MM = np.array([-2.5, 0.0, 2.5])

_X_STEP_MM, _Y_STEP_MM = 1.0, 0.5
_X, _Y = make_positions(-28, 28, _X_STEP_MM), make_positions(-25, 25, _Y_STEP_MM)
# The distance from the disc's posterior edge to the centre of the sampled region.
_CENTRE_OFFSET_MM = 15.0
_MIN_AREA_MM2 = 10.0
# A smaller ratio of the planes' areas means that the canal's mask ends at this level.
_MIN_AREA_RATIO = 0.25
_MIN_FIT_HALF_WIDTH_MM = 3.0


class CanalSection(NamedTuple):
    """A cross-section of the canal. The points are the ends of its diameter, in RAS millimetres."""

    diameter_mm: float
    area_mm2: float | None
    posterior: Array
    anterior: Array


def measure_canal(labels: Volume, disc: DiscGeometry) -> CanalSection | None:
    """Measure the canal of the anatomy label map `labels` behind `disc`; None if it is not in view."""
    frame = disc.frame.move_origin([0, -disc.depth_mm / 2 - _CENTRE_OFFSET_MM, 0])
    sampler = create_local_sampler(labels, CANAL, frame, [np.ptp(a) for a in (_X, _Y, _PLANE_OFFSETS_MM)])
    if sampler is None:
        return None
    planes = sampler.sample(frame, _X, _Y, _PLANE_OFFSETS_MM)
    areas = planes.sum((RIGHT, ANTERIOR), dtype=float) * _X_STEP_MM * _Y_STEP_MM
    section = planes.mean(-1, dtype=float)
    # The sampler repeats the scan's edge, so a section that the scan cuts reaches the end of the grid.
    if areas.min() < max(_MIN_AREA_MM2, _MIN_AREA_RATIO * areas.max()) or section[:, [0, -1]].max() > 0.5:
        return None
    chords = section.sum(ANTERIOR) * _Y_STEP_MM
    is_whole = chords[[0, -1]].max() < 1
    midline = float(np.average(_X, weights=chords)) if is_whole else 0.0
    diameter = _estimate_central_chord(chords, midline, sampler.compute_voxel_step(frame.axes[RIGHT]))
    central_line = section[np.abs(_X - midline).argmin()]
    if central_line.max() < 0.5:
        return None
    centre = np.average(_Y, weights=central_line)
    ends = frame.map_to_patient([[midline, centre + side * diameter / 2, 0] for side in (-1, 1)])
    return CanalSection(diameter, float(areas.mean()) if is_whole else None, *ends)


def _estimate_central_chord(chords: Array, midline: float, slice_step_mm: float) -> float:
    """Return the chord at x = `midline`, from a parabola fitted to the squared `chords` near it.

    The parabola is exact for an ellipse. Linear interpolation between slices blurs it with a
    variance of `slice_step_mm`² / 6, which lowers its peak; that bias is removed.
    """
    x = _X - midline
    weights = (max(_MIN_FIT_HALF_WIDTH_MM, slice_step_mm) + 0.5 - np.abs(x)).clip(0, 1)
    curvature, _, peak = np.polyfit(x, chords**2, 2, w=np.sqrt(weights))
    return float(np.sqrt(max(peak - min(curvature, 0) * slice_step_mm**2 / 6, 0)))
