"""The phantom's spine: its solids, stacked from the sacrum upwards."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from itertools import pairwise

import numpy as np
from scipy.spatial.transform import Rotation

from spinezoo.imaging.volume import Array
from spinezoo.phantom.solids import Disc, Rod, Vertebra

_SACRAL_SLOPE_DEGREES = 38.0
# Level; the disc's width, depth, height and wedge; the height and wedge of the body above it.
_MOBILE_SPINE = (
    ("L5-S1", 52, 35, 9.0, 13.0, 26.5, 7.0),
    ("L4-L5", 53, 37, 9.5, 10.5, 28.0, 2.0),
    ("L3-L4", 51, 37, 9.0, 8.5, 28.0, 0.0),
    ("L2-L3", 49, 36, 8.0, 7.0, 27.5, -1.0),
    ("L1-L2", 46, 35, 7.0, 5.5, 26.5, -4.0),
    ("T12-L1", 44, 33, 6.0, 4.0, 25.0, -4.0),
    ("T11-T12", 42, 32, 5.2, 3.0, 23.5, -4.0),
    ("T10-T11", 39, 31, 4.6, 2.5, 22.0, -4.5),
    ("T9-T10", 36, 30, 4.2, 2.0, 21.0, -4.5),
    ("T8-T9", 34, 29, 4.0, 2.0, 20.0, -4.5),
    ("T7-T8", 33, 28, 4.0, 1.5, 19.5, -6.0),
    ("T6-T7", 32, 27, 3.8, 1.5, 19.0, -6.5),
    ("T5-T6", 31, 26, 3.6, 1.5, 19.0, -6.5),
    ("T4-T5", 30, 24, 3.4, 1.5, 18.5, -6.0),
    ("T3-T4", 30, 23, 3.4, 1.5, 18.0, -5.0),
)
DISC_LEVELS = tuple(row[0] for row in _MOBILE_SPINE)
VERTEBRA_LEVELS = tuple(level.partition("-")[0] for level in DISC_LEVELS[:-1])
# The coronal tilt of each disc as a fraction of the Cobb angle, whose end vertebrae are L4 and L1.
_CORONAL_TILTS = {"L4-L5": -0.5, "L3-L4": -0.3, "L1-L2": 0.3, "T12-L1": 0.5, "T11-T12": 0.25}
# Level; the fused joint's width, depth, height and pitch beyond the sacral slope; the length above it.
_SACRUM = (
    ("S1-S2", 36, 23, 1.6, 5.0, 26.0),
    ("S2-S3", 32, 16, 0.6, 13.0, 26.0),
    ("S3-S4", 28, 13, 0.4, 4.0, 22.0),
    ("S4-S5", 25, 11, 0.4, -14.0, 19.0),
    ("S5-Co1", 18, 8, 1.5, -32.0, 18.0),
)


@dataclass(frozen=True)
class SpineOptions:
    """The arguments of `make_phantom` that shape the spine."""

    highest_level: str = "T9"
    fractures: Mapping[str, float] = field(default_factory=dict)
    slips: Mapping[str, float] = field(default_factory=dict)
    canal_scales: Mapping[str, float] = field(default_factory=dict)
    scoliosis_degrees: float = 0.0
    lordosis_scale: float = 1.0


@dataclass(frozen=True)
class Skeleton:
    """Each kind of solid from the bottom. The origin is the posterior edge of the top of the sacrum."""

    sacral_joints: tuple[Disc, ...]
    sacrum: tuple[Vertebra, ...]
    discs: tuple[Disc, ...]
    vertebrae: tuple[Vertebra, ...]
    options: SpineOptions

    def compute_posterior_wall(self) -> Array:
        """Return a point on the posterior edge of each sacral joint and disc."""
        discs = self.sacral_joints + self.discs
        return np.array([_translate_frame(disc.frame, forward=-disc.depth / 2)[:3, 3] for disc in discs])


def make_skeleton(random: np.random.Generator, options: SpineOptions) -> Skeleton:
    """Return an adult spine whose sizes and angles vary slightly with `random`."""
    slope = _SACRAL_SLOPE_DEGREES + random.uniform(-3, 3)
    discs = _stack_discs(slope, random, options)
    joints = _stack_sacral_joints(slope)
    return Skeleton(
        joints,
        tuple(_make_sacral_segment(below, above) for below, above in pairwise((*joints, discs[0]))),
        discs,
        tuple(_make_vertebra(below, above, index) for index, (below, above) in enumerate(pairwise(discs))),
        options,
    )


def _make_frame(pitch_degrees: float, roll_degrees: float = 0.0) -> Array:
    """Return a frame whose front dips by `pitch_degrees` and whose top leans right by `roll_degrees`."""
    frame = np.eye(4)
    pitch = Rotation.from_euler("x", -pitch_degrees, degrees=True).as_matrix()
    frame[:3, :3] = pitch @ Rotation.from_euler("y", roll_degrees, degrees=True).as_matrix()
    return frame


def _translate_frame(frame: Array, forward: float = 0, up: float = 0) -> Array:
    translated = frame.copy()
    translated[:3, 3] += frame[:3, :3] @ [0, forward, up]
    return translated


def _stack_discs(pitch: float, random: np.random.Generator, options: SpineOptions) -> tuple[Disc, ...]:
    discs, corner, size = [], np.zeros(3), random.uniform(0.95, 1.05)
    rolls = [_CORONAL_TILTS.get(level, 0) * options.scoliosis_degrees for level in DISC_LEVELS] + [0]
    rows = _MOBILE_SPINE[: VERTEBRA_LEVELS.index(options.highest_level) + 2]
    for index, (level, width, depth, height, wedge, body_height, body_wedge) in enumerate(rows):
        height = height * random.uniform(0.92, 1.08)
        wedge = (wedge + random.uniform(-1, 1)) * options.lordosis_scale
        slip = options.slips.get(level, 0.0)
        half_depth, frame = depth * size / 2, _make_frame(pitch - wedge / 2, rolls[index])
        posterior_height = height - 2 * half_depth * np.tan(np.radians(wedge / 2))
        frame[:3, 3] = corner
        centred = _translate_frame(frame, half_depth + slip / 2, posterior_height / 2)
        discs.append(Disc(level, centred, width * size, depth * size, height, wedge, slip))
        wall_height = body_height - half_depth * np.radians(body_wedge)
        # A wedge fracture lowers the anterior wall and leaves the posterior one.
        loss = options.fractures.get(level.partition("-")[0], 0.0)
        body_wedge -= np.degrees(loss * (2 * body_height - wall_height) / (2 * half_depth))
        pitch -= wedge + body_wedge
        wall_direction = _make_frame(pitch + body_wedge / 2, (rolls[index] + rolls[index + 1]) / 2)[:3, 2]
        corner = _translate_frame(frame, slip, posterior_height)[:3, 3] + wall_direction * wall_height
    return tuple(discs)


def _stack_sacral_joints(slope: float) -> tuple[Disc, ...]:
    joints, corner, previous = [], np.zeros(3), 0.0
    for level, width, depth, height, pitch, length in _SACRUM:
        corner = corner - _make_frame(slope + (previous + pitch) / 2)[:3, 2] * length
        frame, previous = _make_frame(slope + pitch), pitch
        frame[:3, 3] = corner
        joints.append(Disc(level, _translate_frame(frame, depth / 2), width, depth, height, 0))
    return tuple(reversed(joints))


def _make_body(below: Disc, above: Disc) -> Vertebra:
    low = _translate_frame(below.frame, forward=(below.slip - below.depth) / 2)[:3, 3]
    high = _translate_frame(above.frame, forward=(-above.slip - above.depth) / 2)[:3, 3]
    right, forward, up = high - low
    height = float(np.hypot(forward, up))
    frame = _make_frame(np.degrees(np.arctan2(forward, up)), np.degrees(np.arctan2(right, height)))
    frame[:3, 3] = (low + high) / 2
    return Vertebra(below.level.partition("-")[0], frame, below, above, height, ())


def _make_vertebra(below: Disc, above: Disc, index: int) -> Vertebra:
    """Return the body between two discs with its arch. `index` is 0 at L5 and rises towards the head."""

    def interpolate_size(l5: float, l3: float, l1: float, t11: float) -> float:
        return float(np.interp(index, [0, 2, 4, 6], [l5, l3, l1, t11]))

    side, reach = interpolate_size(19, 15.5, 14.5, 13), interpolate_size(42, 44, 36, 22)
    tip, droop = interpolate_size(-37, -49, -47, -43), interpolate_size(-4, -13, -14, -17)
    pedicle_radius, lamina_radius = interpolate_size(7, 4.8, 4, 4), interpolate_size(7.5, 10.5, 10.5, 10)
    spinous_radius = interpolate_size(6.5, 10, 9, 6)
    facet = interpolate_size(19, 11.5, 9.5, 9), -21, interpolate_size(-14, -22, -22, -18)
    arch = (
        Rod((side, 7, 5), (side, -11, 4), (pedicle_radius, 4, 6.8)),  # pedicle
        Rod((side - 1, -15, 0), (2, -22, droop / 2), (3.6, 3.6, lamina_radius)),  # lamina
        Rod((0, -25, droop / 2), (0, tip, droop), (3.6, 6, spinous_radius)),  # spinous process
        Rod((side + 2, -10, 4), (reach, -17, 6), (4, 3, 5)),  # transverse process
        Rod((side + 1, -13, 5), (side + 4, -17, 14), (4, 6, 6)),  # superior articular process
        Rod((side - 3, -18, -6), facet, (4, 5, 6)),  # inferior articular process
    )
    return replace(_make_body(below, above), arch=arch)


def _make_sacral_segment(below: Disc, above: Disc) -> Vertebra:
    depth = (below.depth + above.depth) / 2
    roof = -3 - 0.42 * depth
    side = 22 + 0.8 * depth
    arch = (
        Rod((15, depth * 0.3, 1), (side, depth * 0.3, 1), (7, depth * 0.45, 3 + depth * 0.25)),  # ala
        Rod((side, depth * 0.3, 8), (side - 4, depth * 0.2, -12), (depth * 0.4, depth * 0.5, 10)),  # its rim
        Rod((17, roof / 2, -10), (0, roof - 2, -10), (3.5, 3, 16)),  # posterior wall of the canal
        Rod((0, roof - 3, -14), (0, roof - 3, 0), (3, depth / 5, 8)),  # median crest
    )
    return replace(_make_body(below, above), arch=arch)
