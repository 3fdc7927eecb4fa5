"""The phantom's soft tissues: elliptical tubes that follow the curve of the spine."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
from scipy.interpolate import PchipInterpolator

from spinezoo.imaging.volume import Array
from spinezoo.phantom.skeleton import Skeleton
from spinezoo.phantom.solids import Points, Triple

# Rows of: height, lateral offset, offset in front of the bodies' posterior wall, half width, half depth.
Profile = Sequence[tuple[float, float, float, float, float]]
TRUNK: Profile = (
    (-140, 0, 72, 175, 108), (-70, 0, 72, 172, 108), (-30, 0, 40, 165, 108), (10, 0, 26, 155, 102),
    (70, 0, 28, 145, 100), (150, 0, 38, 148, 106), (300, 0, 50, 155, 112),
)  # fmt: skip
BACK_MUSCLE: Profile = (
    (-60, 14, -20, 1, 1), (-20, 20, -34, 18, 14), (20, 26, -38, 25, 21), (80, 31, -35, 30, 23),
    (160, 31, -33, 30, 21), (300, 27, -29, 26, 18),
)  # fmt: skip
PSOAS: Profile = (
    (-120, 85, 125, 13, 13), (-40, 66, 72, 17, 18), (20, 48, 28, 19, 21), (70, 40, 16, 17, 20),
    (130, 29, 12, 9, 14), (180, 21, 12, 1, 1),
)  # fmt: skip
VESSELS: Profile = (
    (-110, 60, 125, 5, 5), (-30, 38, 62, 6, 7), (15, 18, 48, 7, 7), (50, 10, 47, 8, 8),
    (150, 13, 47, 10, 10), (300, 15, 40, 11, 11),
)  # fmt: skip
KIDNEYS: Profile = (
    (85, 72, 12, 1, 1), (100, 70, 12, 19, 18), (140, 64, 10, 26, 25),
    (180, 57, 10, 19, 18), (195, 55, 10, 1, 1),
)  # fmt: skip
CANAL: Profile = (
    (-85, 0, -3, 5, 2), (-40, 0, -7, 11, 6), (-10, 0, -9, 14, 9), (30, 0, -9, 13, 9.5),
    (120, 0, -9, 12, 9.5), (300, 0, -8.5, 10, 9),
)  # fmt: skip
DURAL_SAC: Profile = (
    (-36, 0, -7, 1, 1), (-22, 0, -9, 5.5, 5.5), (0, 0, -9, 8, 7.3), (35, 0, -7.5, 9, 6.8),
    (120, 0, -8, 10, 7.5), (300, 0, -8, 9, 7.3),
)  # fmt: skip
CORD: Profile = (
    (125, 0, -11, 0.6, 0.6), (150, 0, -10, 2.4, 2.2), (185, 0, -8, 4.6, 4),
    (230, 0, -7, 4, 3.3), (300, 0, -6.5, 4, 3),
)  # fmt: skip
ROOTS: tuple[Profile, ...] = (
    ((-25, 0, -9, 0.6, 0.6), (40, 1, -12, 1.4, 1.1), (150, 1.5, -12, 2.2, 1.8)),
    ((-5, 5, -7, 1, 1), (60, 4, -10.5, 1.6, 1.4), (175, 3.5, -10, 1.8, 1.8)),
    ((45, 7, -5, 1, 1), (100, 5, -7, 1.3, 1.2), (175, 3, -6, 1.2, 1.2)),
)
RECTUM: Profile = ((-160, 0, 35, 14, 14), (-100, 0, 32, 19, 20), (-65, 0, 48, 16, 17), (-50, 0, 55, 1, 1))


# A profile that reaches this height continues to the top of a longer spine.
_OPEN_END_MM = 300.0
_DEFAULT_TOP_MM = 400.0
_STENOSIS_SIGMA_MM = 9.0


@dataclass(frozen=True, eq=False)
class Tube:
    """A tube and its mirror image about the spine's midline. Arrays hold a value for each of `heights`."""

    heights: Array
    midline: Array
    side: Array
    front: Array
    half_width: Array
    half_depth: Array
    bottom: float
    top: float

    @property
    def bounds(self) -> tuple[Triple, Triple]:
        reach = (self.side + self.half_width).max() + np.abs(self.midline).max()
        low = -reach, (self.front - self.half_depth).min(), self.bottom
        return low, (reach, (self.front + self.half_depth).max(), self.top)

    def compute_distance(self, points: Points) -> Array:
        x, y, z = points
        midline, side, front, half_width, half_depth = (
            np.interp(z, self.heights, column).astype(np.float32)
            for column in (self.midline, self.side, self.front, self.half_width, self.half_depth)
        )
        radius = np.sqrt(((abs(x - midline) - side) / half_width) ** 2 + ((y - front) / half_depth) ** 2)
        beyond_ends = np.maximum(self.bottom - z, z - self.top)
        return np.asarray(np.maximum((radius - 1) * np.minimum(half_width, half_depth), beyond_ends))


class TubeFactory:
    """Makes the tubes of one skeleton."""

    def __init__(self, skeleton: Skeleton) -> None:
        self.skeleton = skeleton
        right, forward, up = skeleton.compute_posterior_wall().T
        self.heights = np.arange(-200.0, max(_DEFAULT_TOP_MM, up[-1] + 40))
        self.midline, self.wall = (
            PchipInterpolator(up, offset)(self.heights.clip(up[0], up[-1])) for offset in (right, forward)
        )

    def make_tube(self, profile: Profile, *, straight: bool = False) -> Tube:
        """Return the tube of `profile`. A `straight` one does not follow the spine between its rows."""
        rows = np.array(profile, float)
        if rows[-1, 0] == _OPEN_END_MM and self.heights[-1] > _DEFAULT_TOP_MM:
            rows = np.vstack([rows, [self.heights[-1], *rows[-1, 1:]]])
        if straight:
            rows[:, 2] += np.interp(rows[:, 0], self.heights, self.wall)
        bottom, top = rows[[0, -1], 0].tolist()
        side, front, half_width, half_depth = PchipInterpolator(rows[:, 0], rows[:, 1:])(
            self.heights.clip(bottom, top)
        ).T
        if straight:
            bottom, top = self.heights[[0, -1]].tolist()
            return Tube(self.heights, 0 * self.midline, side, front, half_width, half_depth, bottom, top)
        return Tube(self.heights, self.midline, side, front + self.wall, half_width, half_depth, bottom, top)

    def make_dural_sac(self) -> Tube:
        """Return the tube that the canal label covers, scaled at the levels of `canal_scales`."""
        sac, scale = self.make_tube(DURAL_SAC), np.ones_like(self.heights)
        for disc in self.skeleton.discs:
            height = (disc.frame @ [0, -disc.depth / 2 - 8, 0, 1])[2]
            change = self.skeleton.options.canal_scales.get(disc.level, 1.0) - 1
            scale += change * np.exp(-0.5 * ((self.heights - height) / _STENOSIS_SIGMA_MM) ** 2)
        return replace(sac, half_width=sac.half_width * scale, half_depth=sac.half_depth * scale)
