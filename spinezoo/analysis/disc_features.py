"""The input of the disc grader: signal, texture and height features of one disc on T2.

A change to any feature invalidates the grader's weights.
"""

from itertools import pairwise

import numpy as np
from scipy import ndimage

from spinezoo.analysis.disc_shape import DiscGeometry
from spinezoo.analysis.frame import compute_voxel_indices
from spinezoo.analysis.signal import SignalLevels
from spinezoo.imaging.volume import Array, Volume

# Three sagittal planes of 32 x 24 pixels. `_Y` is in disc depths; `_X` and `_Z` are in millimetres.
_X = np.array([-4.0, 0.0, 4.0])
_Y_STEP, _Z_STEP_MM = 0.05, 1.25
_Y, _Z = (np.arange(32) - 15.5) * _Y_STEP, (np.arange(24) - 11.5) * _Z_STEP_MM
_MAX_RELATIVE_SIGNAL = 1.5
_QUANTILES = (0.1, 0.25, 0.5, 0.75, 0.9, 0.98)
_ZONE_EDGES = (-0.6, -0.35, -0.2, 0.0, 0.2, 0.35, 0.6)
# Keeps ratios finite where a signal is 0.
_SIGNAL_FLOOR = 0.03


def compute_disc_features(geometry: DiscGeometry, image: Volume, levels: SignalLevels) -> Array:
    """Return the feature vector of the disc at `geometry` in `image`. `levels.fluid` must be set."""
    signal, fill = _sample_disc(geometry, image, levels)
    heights = fill.sum(-1) * _Z_STEP_MM
    middle = (fill * _Z).sum(-1) / (fill.sum(-1) + 1e-3)
    distance = np.abs(_Z - middle[..., None])
    # 0 on the disc's mid-plane and 1 at its end plates.
    relative_distance = distance / (heights[..., None] / 2 + 0.3)
    beyond_plate = distance - heights[..., None] / 2
    y = _Y[:, None]
    core = fill * (np.abs(y) < 0.3)
    nucleus = core * (relative_distance < 0.7)
    end_plates, marrow = (
        (np.abs(y) < 0.35) & (beyond_plate > low) & (beyond_plate < high) for low, high in ((0, 2), (2, 7))
    )

    disc_mean, disc_sd = _compute_moments(signal, fill)
    nucleus_mean, nucleus_sd = _compute_moments(signal, nucleus)
    marrow_mean, marrow_sd = _compute_moments(signal, marrow)
    quantiles = np.quantile(
        signal.ravel(), _QUANTILES, weights=fill.ravel() ** 2 + 1e-9, method="inverted_cdf"
    )
    regions = [
        *(fill * ((y >= low) & (y < high)) for low, high in pairwise(_ZONE_EDGES)),
        *(
            core * ((relative_distance >= low) & (relative_distance < high))
            for low, high in pairwise((0, 0.25, 0.65, 9))
        ),
        end_plates,
    ]
    gradients = np.abs(np.gradient(signal, axis=(1, 2)))
    roughness = _compute_mean(np.abs(ndimage.correlate1d(signal, [-0.5, 1, -0.5], axis=1)), nucleus)
    floored = (
        np.array([quantiles[4], nucleus_mean, nucleus_mean, quantiles[0], disc_mean, marrow_mean])
        + _SIGNAL_FLOOR
    )
    height = heights[:, np.abs(_Y) < 0.4].mean()
    is_central = np.abs(_Y) < 0.35
    return np.array(
        [
            # Signal, and the contrast of the nucleus with the annulus, the disc and the marrow
            *(disc_mean, nucleus_mean, marrow_mean, *quantiles),
            *(_compute_mean(signal, region) for region in regions),
            *np.log(floored[:3] / floored[3:]),
            # Texture
            *(disc_sd, nucleus_sd, marrow_sd, roughness),
            *np.divide([nucleus_sd, roughness], nucleus_mean + _SIGNAL_FLOOR),
            *(_compute_mean(gradient, region) for gradient in gradients for region in (fill, nucleus)),
            # Height, and the irregularity of the end plates
            *(height, np.log1p(height), height / geometry.depth_mm, geometry.depth_mm),
            *(heights[:, np.abs(_Y - centre) < 0.14].mean() for centre in (-0.28, 0, 0.28)),
            heights[:, is_central].min(1).mean(),
            np.abs(np.diff(middle[:, is_central], 2)).mean(),
        ]
    )


def _sample_disc(geometry: DiscGeometry, image: Volume, levels: SignalLevels) -> tuple[Array, Array]:
    """Return the square root of the relative signal, and the mask's fill, in the disc's own axes.

    Each pixel is the mean of 2 x 2 samples, which makes the texture less dependent on the resolution.
    """
    y = np.add.outer(_Y, [-_Y_STEP / 4, _Y_STEP / 4]).ravel() * geometry.depth_mm
    z = np.add.outer(_Z, [-_Z_STEP_MM / 4, _Z_STEP_MM / 4]).ravel()
    indices = compute_voxel_indices(np.linalg.inv(image.affine), geometry.frame, _X, y, z)
    values = ndimage.map_coordinates(image.voxels, indices, np.float32, order=1, mode="nearest")
    samples = np.nan_to_num(values, nan=levels.zero), geometry.sampler.sample(geometry.frame, _X, y, z)
    values, fill = (
        np.reshape(a, (len(_X), len(_Y), 2, len(_Z), 2)).mean((2, 4), dtype=float) for a in samples
    )
    relative = (values - levels.zero) / ((levels.fluid or 0.0) - levels.zero)
    return np.sqrt(relative.clip(0, _MAX_RELATIVE_SIGNAL)), fill


def _compute_mean(values: Array, weights: Array) -> float:
    return float((values * weights).sum() / (weights.sum() + 1e-3))


def _compute_moments(values: Array, weights: Array) -> tuple[float, float]:
    """Return the weighted mean and standard deviation."""
    mean = _compute_mean(values, weights)
    return mean, _compute_mean((values - mean) ** 2, weights) ** 0.5
