"""Smooth surfaces fitted to the end plates of a mask."""

from dataclasses import dataclass

import numpy as np

from spinezoo.analysis.frame import Frame, normalize_vector
from spinezoo.imaging.volume import Array

# Landmarks come from a strip of this half width about the mid-sagittal plane.
MIDLINE_HALF_WIDTH_MM = 4.0
# The distance of the outer landmarks' samples from the walls, as a fraction of the depth.
LANDMARK_INSET = 0.1

# As a fraction of a voxel. It is under one half because interpolation rounds the steps.
_STEP_TOLERANCE = 0.38
# Scales positions to about -1..1, which keeps the normal equations well conditioned.
_POSITION_UNIT_MM = 20.0


@dataclass(frozen=True, eq=False)
class Surface:
    """A quadratic surface z(x, y) in `frame`, fitted to the mask's surface at the samples `x`, `y`.

    Attributes:
        coefficients: Those of 1, x, y, x², xy and y², with positions in `_POSITION_UNIT_MM`.
        residuals: The deviation of the mask from the surface, beyond the voxel tolerance.
    """

    frame: Frame
    coefficients: Array
    x: Array
    y: Array
    residuals: Array

    def compute_height(self, x: Array, y: Array) -> Array:
        """Return z on the quadratic surface."""
        return np.asarray(self.coefficients @ _build_terms(x, y))

    def compute_sample_heights(self) -> Array:
        """Return z at each sample: the mask's surface without the steps of the voxel grid."""
        return np.asarray(self.compute_height(self.x, self.y) + self.residuals)

    def compute_normal(self, y: float = 0.0) -> Array:
        """Return the upward unit normal in RAS coordinates, at the midline position `y`."""
        _, by_x, by_y, _, by_xy, by_yy = self.coefficients / _POSITION_UNIT_MM
        y /= _POSITION_UNIT_MM
        return normalize_vector(np.array([-by_x - by_xy * y, -by_y - 2 * by_yy * y, 1]) @ self.frame.axes)


@dataclass(frozen=True, eq=False)
class EndPlate:
    """An end plate in RAS millimetres.

    Attributes:
        normal: Its upward unit normal.
        posterior, middle, anterior: Its three landmarks in the mid-sagittal plane.
    """

    normal: Array
    posterior: Array
    middle: Array
    anterior: Array


def fit_surface(frame: Frame, x: Array, y: Array, z: Array, step_mm: float, iteration_count: int) -> Surface:
    """Fit a surface to the points `x`, `y`, `z` of a mask whose voxels are `step_mm` high.

    A mask locates a surface only to within half a voxel. Where the surface is parallel to the grid,
    that error is constant over a wide area and does not average out. The fit therefore alternates
    between least squares and clipping to that tolerance, so errors within it cost nothing.
    """
    terms = _build_terms(x, y)
    # The small ridge term gives a solution for a single slice, where x is constant.
    solver = np.linalg.solve(terms @ terms.T + 1e-9 * np.eye(len(terms)), terms)
    low, high = z - _STEP_TOLERANCE * step_mm, z + _STEP_TOLERANCE * step_mm
    clipped = z
    for _ in range(iteration_count + 1):
        coefficients = solver @ clipped
        fitted = coefficients @ terms
        clipped = np.minimum(np.maximum(fitted, low), high)
    return Surface(frame, coefficients, x, y, clipped - fitted)


def locate_landmarks(surface: Surface, posterior: float, anterior: float) -> EndPlate:
    """Return the end plate of `surface` between the walls at y = `posterior` and y = `anterior`.

    A mask rounds the corners, so the outer landmarks are taken `LANDMARK_INSET` inside the walls, and
    extended to the walls along the line through both.
    """
    depth = anterior - posterior
    y = posterior + depth * np.array([LANDMARK_INSET, 0.5, 1 - LANDMARK_INSET])
    is_near = (np.abs(surface.x) <= MIDLINE_HALF_WIDTH_MM) & (np.abs(surface.y - y[:, None]) <= 0.08 * depth)
    z = surface.compute_height(np.zeros(3), y) + is_near @ surface.residuals / np.maximum(is_near.sum(1), 1)
    extension = np.array([-1, 0, 1]) * LANDMARK_INSET * depth
    y, z = y + extension, z + extension * (z[2] - z[0]) / (y[2] - y[0])
    landmarks = surface.frame.map_to_patient(np.column_stack([np.zeros(3), y, z]))
    return EndPlate(surface.compute_normal(float(y[1])), *landmarks)


def _build_terms(x: Array, y: Array) -> Array:
    x, y = x / _POSITION_UNIT_MM, y / _POSITION_UNIT_MM
    return np.array([np.ones_like(x), x, y, x * x, x * y, y * y])
