"""The ranges of data augmentation, and the random parameters of each patch. It does not import Keras."""

from dataclasses import dataclass

import numpy as np
from numpy.random import Generator
from scipy.spatial.transform import Rotation

from spinezoo.imaging.volume import Array

WAVE_COUNT, BIAS_WAVE_COUNT = 4, 3
# The intensity curve is piecewise linear between these windowed values.
INTENSITY_KNOTS = {"relative": np.linspace(0, 2.4, 9), "hounsfield": np.linspace(-2, 3, 9)}
# Two screws, which run from front to back, and two rods, which run from head to foot.
IMPLANT_AXES, IMPLANT_HALF_LENGTHS_MM = ((0, 0, 1), (0, 0, 1), (0, 1, 0), (0, 1, 0)), (22, 22, 45, 45)

type Parameters = dict[str, Array]


@dataclass(frozen=True)
class Augmentation:
    """The range of each random change to a patch. Tuples are (left-right, head-foot, front-back).

    Attributes:
        rotation_degrees: The largest rotation about each axis.
        zoom: The largest change of size, as a factor.
        quarter_turns: Also rotate by multiples of 90 degrees about the front-back axis.
        intensity: Scales every change of brightness, contrast, sharpness and noise; 0 disables them.
        thick_slices: For each axis, the fraction of patches that get slices of 2 to 7 mm across it.
        collapse: The fraction of patches in which a horizontal band is compressed, as by a fracture.
        warp_mm: The typical displacement of a smooth elastic deformation.
        scoliosis: The fraction of patches that get a lateral curve.
        other_contrast: The fraction of patches that get a non-monotonic intensity curve (MRI), and
            the fraction that get a random gain for each class.
        implants: The fraction of patches that get screws and rods.
        narrow_stack: The fraction of patches that are cut to one sagittal slice or a few.
        small_field_of_view: The fraction of patches that are cut from head to foot and front to back.
    """

    rotation_degrees: tuple[float, float, float] = (20, 6, 6)
    zoom: float = 1.2
    quarter_turns: bool = False
    intensity: float = 1.0
    thick_slices: tuple[float, float, float] = (0.4, 0, 0)
    collapse: float = 0.15
    warp_mm: float = 0.0
    scoliosis: float = 0.0
    other_contrast: float = 0.0
    implants: float = 0.0
    narrow_stack: float = 0.0
    small_field_of_view: float = 0.0


def draw_pose(augmentation: Augmentation, rng: Generator) -> Array:
    """Return a random rotation, stretch and left-right mirror, as a 3x3 matrix."""
    angles = rng.triangular(-1, 0, 1, 3) * augmentation.rotation_degrees
    if augmentation.quarter_turns:
        angles[2] += 90 * rng.integers(4)
    stretch = augmentation.zoom ** (rng.triangular(-1, 0, 1) + rng.uniform(-0.3, 0.3, 3))
    stretch[0] *= rng.choice([-1, 1])
    return np.asarray(Rotation.from_euler("xyz", angles, degrees=True).as_matrix() * stretch)


def draw_deformation(augmentation: Augmentation, height_mm: float, rng: Generator) -> Parameters:
    """Return plane waves, of which the first is the scoliotic curve, and a band to compress."""
    directions = rng.normal(size=(WAVE_COUNT, 3))
    wavelengths_mm = rng.uniform(50, 220, (WAVE_COUNT, 1))
    frequencies = 2 * np.pi * directions / np.linalg.norm(directions, axis=1, keepdims=True) / wavelengths_mm
    amplitudes = rng.normal(0, augmentation.warp_mm * rng.uniform(0.3, 1.3), (WAVE_COUNT, 3))
    amplitudes *= wavelengths_mm / wavelengths_mm.mean()
    frequencies[0] = (0, 2 * np.pi / rng.uniform(220, 500), 0)
    amplitudes[0] = rng.normal(0, (11 * (rng.random() < augmentation.scoliosis), 0, 3 * augmentation.warp_mm))
    is_collapsed = rng.random() < augmentation.collapse
    return {
        "frequencies": frequencies,
        "amplitudes": amplitudes,
        "phases": rng.uniform(0, 2 * np.pi, WAVE_COUNT),
        "collapse_position": np.array(rng.uniform(-0.35, 0.35) * height_mm),
        "collapse_half_height": np.array(rng.uniform(5, 12)),
        # The compression at the patch's centre, and its change for each mm towards the back.
        "collapse_strength": is_collapsed * np.array([rng.uniform(0.2, 0.7), rng.uniform(-0.012, 0.003)]),
    }


def draw_contrast(augmentation: Augmentation, intensity: str, class_count: int, rng: Generator) -> Parameters:
    """Return the intensity curve, class gains, bias field and noise level of one channel."""
    knots, strength = INTENSITY_KNOTS[intensity], augmentation.intensity
    is_ct = intensity == "hounsfield"
    if is_ct:
        # Osteoporosis, sclerosis and tube voltage scale bone and hardly change soft tissue.
        curve = np.where(knots > 0, knots * np.exp(rng.normal(0, 0.2 * strength)), knots)
        curve += rng.normal(0, 0.04 * strength)
    else:
        curve = knots ** np.exp(rng.normal(0, 0.22 * strength))
        if rng.random() < augmentation.other_contrast:
            steps = np.r_[rng.uniform(0, 0.2), rng.normal(0.12, 0.45, len(knots) - 1)]
            curve = np.abs(np.cumsum(steps)) + 0.05 * knots
            curve = (0.8 * curve / curve[1:6].mean()).clip(0, 3)
        curve *= np.exp(rng.normal(0, 0.17 * strength))
    gains = np.zeros(class_count)
    if rng.random() < augmentation.other_contrast:
        gains[1:] = np.expm1(rng.normal(0, 0.2 if is_ct else 0.4, class_count - 1))
    return {
        "curve": curve - knots,
        "class_gains": gains,
        "bias_frequencies": rng.normal(0, 0.015, (BIAS_WAVE_COUNT, 3)),
        "bias_phases": rng.uniform(0, 2 * np.pi, BIAS_WAVE_COUNT),
        "bias_strength": np.array(strength * rng.uniform(0, 0.05 if is_ct else 0.3)),
        "noise_sigma": np.array(strength * rng.exponential(0.05 if is_ct else 0.04) * (rng.random() < 0.6)),
    }


def draw_implants(augmentation: Augmentation, rng: Generator) -> Parameters:
    axes = rng.normal(IMPLANT_AXES, np.array([0.3, 0.3, 0.1, 0.1])[:, None])
    return {
        "implant_centres": rng.normal(0, (12, 35, 12), axes.shape),
        "implant_axes": axes / np.linalg.norm(axes, axis=1, keepdims=True),
        "implant_radii": rng.uniform(2, 5, len(axes)),
        "implant_strength": np.array(float(rng.random() < augmentation.implants)),
        "streak_count": np.array(float(rng.integers(5, 16))),
    }


def draw_axis_filters(
    augmentation: Augmentation, patch_shape: tuple[int, ...], spacing_mm: Array, rng: Generator
) -> Parameters:
    """Return a square matrix for each axis that blurs, sharpens or makes thick slices along it."""
    # A negative amount sharpens.
    blur_amount = rng.uniform(-0.8, 1) * min(augmentation.intensity, 1) * (rng.random() < 0.35)
    filters = {}
    for axis, size in enumerate(patch_shape):
        indices, identity = np.arange(size, dtype=np.float32), np.eye(size, dtype=np.float32)
        matrix = identity
        thickness = rng.triangular(2, 4, 7) / spacing_mm[axis]
        if rng.random() < augmentation.thick_slices[axis] and thickness > 1:
            centres = np.arange(-rng.random() * thickness, size + thickness, thickness, dtype=np.float32)
            acquisition = _build_triangle_filter(centres, size, 0.75 * thickness)
            matrix = _build_triangle_filter((indices - centres[0]) / thickness, len(centres), 1) @ acquisition
        elif blur_amount:
            blurred = _build_triangle_filter(indices, size, 1 + 0.9 / spacing_mm[axis])
            matrix = identity + blur_amount * (blurred - identity)
        filters[f"filter{axis}"] = matrix
    return filters


def _build_triangle_filter(positions: Array, size: int, half_width: float) -> Array:
    distances = np.abs(positions.clip(0, size - 1)[:, None] - np.arange(size, dtype=np.float32))
    weights = np.maximum(1 - distances / np.float32(half_width), 0)
    return np.asarray(weights / weights.sum(1, keepdims=True))
