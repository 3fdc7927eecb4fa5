"""Geometric predicates on parallel frames. Depth is the coordinate along the slice normal."""

from collections.abc import Sequence

import numpy as np

from spinezoo.imaging.volume import Array
from spinezoo.io.dicom.frames import Frame

SAME_DEPTH_MM = 0.02
MIN_SHEAR_MM = 0.05
# Scanners round positions, some to 0.1 mm. This fraction of a step is not a change of spacing.
STEP_TOLERANCE = 0.1


def compute_normal(frame: Frame) -> Array | None:
    """Return the unit normal, or None if the frame has no valid position and orientation."""
    if not (frame.position and frame.directions):
        return None
    normal = np.cross(frame.directions[:3], frame.directions[3:])
    length = np.linalg.norm(normal)
    return normal / length if length > 0.5 else None


def get_positions(frames: Sequence[Frame]) -> Array:
    return np.array([frame.position for frame in frames])


def compute_depths(frames: Sequence[Frame], reference: Frame | None = None) -> Array:
    """Return the depths (mm) along the normal of `reference`, or instance numbers if it has none."""
    normal = compute_normal(reference or frames[0])
    if normal is None:
        return np.array([frame.instance_number for frame in frames])
    return np.asarray(get_positions(frames) @ normal)


def group_by_depth(frames: Sequence[Frame]) -> list[list[Frame]]:
    """Return the frames at each distinct depth, in increasing order."""
    depths = compute_depths(frames)
    groups: list[list[Frame]] = []
    previous = -np.inf
    for index in np.argsort(depths, kind="stable"):
        if depths[index] - previous > SAME_DEPTH_MM:
            groups.append([])
        groups[-1].append(frames[index])
        previous = depths[index]
    return groups


def get_offset_tolerance_mm(frame: Frame) -> float:
    return max(frame.pixel_spacing, default=1) / 2 + MIN_SHEAR_MM


def compute_lateral_offsets(frames: Sequence[Frame]) -> Array:
    """Return each frame's distance (mm) from the line through the first and the last position.

    The line is not the normal if the gantry is tilted.
    """
    if compute_normal(frames[0]) is None:
        return np.zeros(len(frames))
    depths, positions = compute_depths(frames), get_positions(frames)
    first, last = depths.argmin(), depths.argmax()
    fractions = (depths - depths[first]) / max(depths[last] - depths[first], SAME_DEPTH_MM)
    expected = positions[first] + fractions[:, None] * (positions[last] - positions[first])
    return np.asarray(np.linalg.norm(positions - expected, axis=1))


def is_collinear(frames: Sequence[Frame]) -> bool:
    return bool(compute_lateral_offsets(frames).max() <= get_offset_tolerance_mm(frames[0]))


def is_evenly_spaced(depths: Array) -> bool:
    """Return whether the sorted `depths` are distinct and lie on a regular grid."""
    if len(depths) < 2:
        return True
    step = (depths[-1] - depths[0]) / (len(depths) - 1)
    errors = depths - depths[0] - step * np.arange(len(depths))
    return bool(step > SAME_DEPTH_MM and np.abs(errors).max() <= STEP_TOLERANCE * step)


def compute_corners(frames: Sequence[Frame]) -> Array:
    """Return the LPS positions of the corner pixels of `frames`, with shape (frames * 4, 3)."""
    first = frames[0]
    sizes_mm = np.subtract(first.key.shape, 1) * (first.pixel_spacing or 1)
    offsets = np.array([[0, 0], [0, 1], [1, 0], [1, 1]]) * sizes_mm @ np.reshape(first.directions, (2, 3))
    return np.asarray((get_positions(frames)[:, None] + offsets).reshape(-1, 3))
