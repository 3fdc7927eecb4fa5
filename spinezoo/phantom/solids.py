"""The solids of the phantom's skeleton. Millimetres; x is right, y is anterior, z is superior.

A solid maps points to their approximate signed distance from its surface, negative inside.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import reduce
from typing import NamedTuple

import numpy as np

from spinezoo.imaging.volume import Array

Points = Sequence[Array]  # x, y and z, as arrays that broadcast together
Triple = tuple[float, float, float]

_BULGE_MM = 1.3


def transform_points(matrix: Array, points: Points) -> list[Array]:
    """Apply an affine. Zero terms are skipped, so separable points stay small."""
    return [
        sum(
            (weight * axis for weight, axis in zip(row[:3], points, strict=True) if abs(weight) > 1e-7),
            row[3],
        )
        for row in matrix[:3].astype(np.float32)
    ]


class Rod(NamedTuple):
    """An ellipsoid swept from `start` to `end`, and its mirror image on the left."""

    start: Triple
    end: Triple
    radii: Triple

    @property
    def bounds(self) -> tuple[Array, Array]:
        low = np.minimum(self.start, self.end) - self.radii
        high = np.maximum(self.start, self.end) + self.radii
        return np.array([-high[0], *low[1:]]), high

    def compute_distance(self, points: Points) -> Array:
        x, y, z = (
            (axis - start) / radius
            for axis, start, radius in zip((abs(points[0]), *points[1:]), self.start, self.radii, strict=True)
        )
        dx, dy, dz = (np.subtract(self.end, self.start) / self.radii).tolist()
        along = (x * dx + (y * dy + z * dz)) / (dx * dx + dy * dy + dz * dz)
        nearest = along.clip(0, 1)
        squared = x * x + (y * y + z * z) - nearest * (2 * along - nearest) * (dx * dx + dy * dy + dz * dz)
        return np.asarray((np.sqrt(abs(squared)) - 1) * (1.2 * min(self.radii)))


@dataclass(frozen=True, eq=False)
class Disc:
    """A biconvex wedge with a kidney-shaped outline. `frame` has its origin at the disc's centre.

    Attributes:
        height: The height at the middle of each side.
        slip: The anterior translation of the upper end plate against the lower one.
    """

    level: str
    frame: Array
    width: float
    depth: float
    height: float
    wedge_degrees: float
    slip: float = 0.0

    @property
    def bounds(self) -> tuple[Array, Array]:
        half = np.array([self.width / 2, self.depth / 2 + 1 + abs(self.slip) / 2, self.height + 1])
        return -half, half

    def compute_radius(self, x: Array, y: Array) -> Array:
        """Return 0 at the centre and 1 on the outline, which is round in front and flat behind."""
        across, along = x / (self.width / 2), y / (self.depth / 2)
        squared = across**2 + along**2
        return np.asarray(np.sqrt(squared - 0.95 * (across * np.minimum(along, 0)) ** 2 / (squared + 1e-6)))

    def compute_thickness(self, y: Array, radius: Array) -> Array:
        slope = 2 * float(np.tan(np.radians(self.wedge_degrees / 2)))
        return self.height * (1 + 0.3 * np.maximum(1 - radius**2, 0)) + slope * y

    def compute_surface_distances(self, points: Points) -> tuple[Array, Array]:
        """Return the distances beyond the outline and beyond the nearer end plate."""
        x, y, z = points
        if self.slip:
            y = y - self.slip / 2 * (z / (self.height / 5)).clip(-1, 1)
        radius = self.compute_radius(x, y)
        return (radius - 1) * (self.depth / 2), abs(z) - self.compute_thickness(y, radius) / 2

    def compute_distance(self, points: Points) -> Array:
        wall, plate = self.compute_surface_distances(points)
        # The annulus bulges: it reaches the outline only midway between the end plates.
        bulge = _BULGE_MM * np.minimum((points[2] / np.maximum(abs(points[2]) - plate, 0.1)) ** 2, 1)
        return np.asarray(np.maximum(wall + bulge, plate))


@dataclass(frozen=True, eq=False)
class Vertebra:
    """The bone between two discs. `frame` has its origin in the middle of the body's posterior wall."""

    level: str
    frame: Array
    below: Disc
    above: Disc
    height: float
    arch: tuple[Rod, ...]

    @property
    def bounds(self) -> tuple[Array, Array]:
        half_width = max(self.below.width, self.above.width) / 2
        depth = max(self.below.depth, self.above.depth)
        coronal_wedge = abs(self.above.frame[0, 2] - self.below.frame[0, 2])
        half_height = self.height / 2 + 4 + coronal_wedge * half_width
        body = [(-half_width, -3, -half_height), (half_width, depth + 2, half_height)]
        corners = np.vstack([body, *(rod.bounds for rod in self.arch)])
        return np.min(corners, axis=0), np.max(corners, axis=0)

    def compute_body_distance(self, points: Points) -> Array:
        lower, upper = (
            transform_points(np.linalg.inv(disc.frame) @ self.frame, points)
            for disc in (self.below, self.above)
        )
        lower_wall, lower_plate = self.below.compute_surface_distances(lower)
        upper_wall, upper_plate = self.above.compute_surface_distances(upper)
        rise = (lower[2] / (abs(lower[2]) + abs(upper[2]) + 1e-6)).clip(0, 1)
        waist = (1 - (2 * rise - 1) ** 2) ** 2 * (1.4 + 2.2 * (points[0] / (self.below.width / 2)) ** 2)
        wall = lower_wall + rise * (upper_wall - lower_wall) + waist + _BULGE_MM - 0.3
        beyond_discs = np.maximum(-lower[2], upper[2])
        return np.asarray(np.maximum(np.maximum(wall, beyond_discs), -np.minimum(lower_plate, upper_plate)))

    def compute_arch_distance(self, points: Points) -> Array:
        return reduce(np.minimum, (rod.compute_distance(points) for rod in self.arch))

    def compute_distance(self, points: Points) -> Array:
        return np.asarray(np.minimum(self.compute_body_distance(points), self.compute_arch_distance(points)))
