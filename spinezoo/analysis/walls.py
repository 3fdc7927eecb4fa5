"""The anterior and posterior walls of a vertebral body."""

import numpy as np

from spinezoo.analysis.end_plates import MIDLINE_HALF_WIDTH_MM
from spinezoo.analysis.frame import (
    Frame,
    MaskSampler,
    compute_finite_median,
    find_central_edges,
    find_outer_edges,
    make_positions,
)
from spinezoo.imaging.volume import Array

# A wall is the line through its points at these fractions of its height, which excludes osteophytes.
WALL_FRACTIONS = (1 / 6, 5 / 6)
# The samples of a ray from inside a body, which leaves the largest body on both sides.
RAY_POSITIONS_MM = make_positions(-42, 42, 1.0)


def find_walls(sampler: MaskSampler, frame: Frame, y: Array, z: Array) -> tuple[Array, Array]:
    """Return the posterior and anterior wall, within `y`, at each height `z` of the midline strip."""
    x = np.array([-0.75, 0, 0.75]) * MIDLINE_HALF_WIDTH_MM
    return find_outer_edges(sharpen_edges(sampler.sample(frame, x, y, z).mean(0).T), y)


def find_central_walls(sampler: MaskSampler, frame: Frame, z: Array) -> tuple[float, float]:
    """Return the median posterior and anterior ends of the bone about the origin, at heights `z`."""
    y = RAY_POSITIONS_MM
    fill = sampler.sample(frame, np.array([-0.5, 0.5]) * MIDLINE_HALF_WIDTH_MM, y, z)
    posterior, anterior = find_central_edges(sharpen_edges(fill.swapaxes(1, 2)), y)
    return compute_finite_median(posterior), compute_finite_median(anterior)


def extend_wall(low: float | Array, high: float | Array) -> Array:
    """Return the lower and upper end of the wall through the points at `WALL_FRACTIONS`."""
    extension = (high - low) * WALL_FRACTIONS[0] / np.ptp(WALL_FRACTIONS)
    return np.array([low - extension, high + extension])


def sharpen_edges(fill: Array) -> Array:
    """Remove the partial volume of a pedicle in an adjacent slice. A true edge does not move."""
    return np.asarray((2 * fill - 0.5).clip(0, 1))
