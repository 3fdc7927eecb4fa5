"""The position and the plane of symmetry of the body in the mask of a vertebra."""

from typing import NamedTuple

import numpy as np
from nibabel.affines import apply_affine

from spinezoo.analysis.frame import SUPERIOR, Frame, make_positions
from spinezoo.imaging.components import Component
from spinezoo.imaging.resampling import LEFT_RIGHT_AXIS
from spinezoo.imaging.volume import Array

# The distances to the nearer side of the scan that are needed to find the midline and its direction.
MIN_SYMMETRY_REACH_MM, _MIN_ROTATION_REACH_MM = 16.0, 24.0

_COARSE_STEP_MM = 2.0
# A kernel this wide and flat responds more to a collapsed body than to any arch.
_BODY_KERNEL_SIGMA_MM = np.array([8.0, 3.0, 8.0])
_MAX_SYMMETRY_STEP_COUNT = 5
# The grid of the axial projection, and the matrix of a Gaussian filter along either of its axes.
_PROJECTION_X = make_positions(-50, 50, _COARSE_STEP_MM)
_PROJECTION_Y = _PROJECTION_X - 20
_SMOOTHING = np.exp(-0.5 * ((_PROJECTION_X - _PROJECTION_X[:, None]) / 3.5) ** 2)


class BodySeed(NamedTuple):
    """A point inside the body, and a regular sample of the whole vertebra, in RAS millimetres."""

    centre: Array
    points: Array
    point_mm3: float


def locate_body(vertebra: Component) -> BodySeed:
    """Return the seed of `vertebra`, centred where its smoothed mask is densest."""
    mask = vertebra.padded_mask
    strides = np.maximum((_COARSE_STEP_MM / mask.spacing + 0.51).astype(int), 1)
    # The left-right axis is not subsampled: a bias there would rotate the body's axes.
    strides[LEFT_RIGHT_AXIS] = max(strides[LEFT_RIGHT_AXIS] // 2, 1)
    coarse = mask.voxels[tuple(slice(None, None, stride) for stride in strides)]
    if not coarse.any():
        return BodySeed(vertebra.centroid_mm, np.empty((0, 3)), 0.0)
    density = coarse.astype("f4")
    for size, sigma in zip(coarse.shape, _BODY_KERNEL_SIGMA_MM / (mask.spacing * strides), strict=True):
        offsets = np.arange(size) - np.arange(size)[:, None]
        density = np.tensordot(
            density, np.exp(-0.5 * np.minimum((offsets / sigma) ** 2, 50)).astype("f4"), (0, 0)
        )
    indices, density = np.argwhere(coarse) * strides, density[coarse]
    points = apply_affine(mask.affine, indices)
    weights = np.maximum(density - 0.9 * density.max(), 0)
    return BodySeed(weights @ points / weights.sum(), points, float(mask.voxel_mm3 * strides.prod()))


def compute_visible_range(vertebra: Component, frame: Frame) -> tuple[float, float]:
    """Return the lateral positions of the first and the last sagittal slice, from the frame's origin."""
    scan = vertebra.label_map
    slice_index = np.linalg.solve(scan.affine, [*frame.origin, 1])[LEFT_RIGHT_AXIS]
    last_index, step = scan.shape[LEFT_RIGHT_AXIS] - 1, scan.spacing[LEFT_RIGHT_AXIS]
    return -slice_index * step, (last_index - slice_index) * step


def align_to_symmetry_plane(vertebra: Component, seed: BodySeed, frame: Frame) -> Frame:
    """Move and axially rotate `frame` onto the plane of mirror symmetry of the vertebra.

    Each Gauss-Newton step cancels the antisymmetric term of the vertebra's smoothed axial projection.
    """
    low, high = compute_visible_range(vertebra, frame)
    reach = min(-low, high)
    if reach < MIN_SYMMETRY_REACH_MM:
        return frame
    window = ((reach - np.abs(_PROJECTION_X)) / 8 - 0.5).clip(0, 1)[:, None]
    shape, first = (len(_PROJECTION_X), len(_PROJECTION_Y)), np.array([_PROJECTION_X[0], _PROJECTION_Y[0]])
    for _ in range(_MAX_SYMMETRY_STEP_COUNT):
        x, y = (frame.map_to_local(seed.points)[:, :SUPERIOR] - first).T / _COARSE_STEP_MM
        column, fraction = np.divmod(x.clip(0, shape[0] - 1.001), 1)
        bins = (column * shape[1] + y.round().clip(0, shape[1] - 1)).astype(int)
        counts = np.bincount(np.r_[bins, bins + shape[1]], np.r_[1 - fraction, fraction], np.prod(shape))
        projection = _SMOOTHING @ counts.reshape(shape) @ _SMOOTHING
        by_x, by_y = np.gradient(projection + projection[::-1], _COARSE_STEP_MM)
        jacobian = (np.array([-by_x, _PROJECTION_Y * by_x - _PROJECTION_X[:, None] * by_y]) * window).reshape(
            2, -1
        )
        antisymmetric = ((projection - projection[::-1]) * window).ravel()
        shift, angle = np.linalg.solve(jacobian @ jacobian.T + 1e-9 * np.eye(2), jacobian @ antisymmetric)
        if reach < _MIN_ROTATION_REACH_MM:
            shift, angle = jacobian[0] @ antisymmetric / (jacobian[0] @ jacobian[0] + 1e-9), 0.0
        frame = frame.move_origin([np.clip(shift, -5, 5), 0, 0]).rotate_axially(np.clip(angle, -0.2, 0.2))
        if abs(shift) < 1 and abs(angle) < 0.03:
            break
    return frame
