"""Cropping and intensity normalisation, shared by training and inference."""

from dataclasses import dataclass
from typing import Literal

import numpy as np

from spinezoo.core.errors import InputError
from spinezoo.imaging.resampling import NETWORK_ORIENTATION
from spinezoo.imaging.volume import Array, Volume

_SAMPLE_VOXELS = 300_000


@dataclass(frozen=True)
class IntensityWindow:
    """Clips values to `low`..`high`, then maps `zero` to 0 and `zero + unit` to 1."""

    low: float
    high: float
    zero: float
    unit: float

    def __call__(self, values: Array) -> Array:
        """Return the windowed `values` as float64. NaN maps to the value of `low`."""
        if values.dtype.kind in "iu" and self.low % 1 == self.high % 1 == 0:
            # Clipping is several times faster before the conversion than after it.
            scaled = values.clip(int(self.low), int(self.high)).astype(np.float64)
        else:
            scaled = values.astype(np.float64)
            scaled.clip(self.low, self.high, out=scaled)
            if values.dtype.kind == "f":
                np.copyto(scaled, self.low, where=np.isnan(values))
        if self.zero:
            scaled -= self.zero
        scaled *= 1 / self.unit
        return scaled

    @property
    def air(self) -> float:
        """The windowed value of `low`."""
        return (self.low - self.zero) / self.unit


HOUNSFIELD_WINDOW = IntensityWindow(low=-1000, high=1500, zero=0, unit=500)


@dataclass(frozen=True)
class Preprocessing:
    """The settings that are stored with a model's weights.

    Attributes:
        spacing_mm: The spacing of the model grid: left-right, head-foot, front-back.
        intensity: "hounsfield" for CT; "relative" for images whose scale is arbitrary.
        standardize_patches: Scale each patch or tile to zero mean and unit variance, as the
            DSMS-FCN paper does.
        coarse_spacing_mm: If set, a first pass on this grid finds the region to segment.
    """

    spacing_mm: tuple[float, float, float] = (2.0, 1.25, 1.25)
    intensity: Literal["relative", "hounsfield"] = "relative"
    standardize_patches: bool = False
    coarse_spacing_mm: tuple[float, float, float] | None = None

    def prepare_scan(self, scan: Volume) -> tuple[Volume, IntensityWindow]:
        """Return `scan` in the model's orientation without its blank border, and its intensity window."""
        scan = crop_blank_border(scan)
        if self.intensity == "hounsfield":
            return scan, HOUNSFIELD_WINDOW
        return scan, _compute_relative_window(scan.voxels)


def standardize_patch(patch: Array) -> Array:
    """Return `patch` scaled to zero mean and unit variance."""
    return np.asarray((patch - patch.mean()) / (patch.std() + 1e-6), np.float32)


def crop_blank_border(scan: Volume) -> Volume:
    """Return `scan` in `NETWORK_ORIENTATION`, without the constant planes at its faces."""
    scan = scan.reoriented(NETWORK_ORIENTATION)
    # Padding along one axis hides constant planes of another value along the others, so repeat.
    previous_shape = None
    while scan.shape != previous_shape:
        previous_shape = scan.shape
        for axis in range(3):
            scan = _crop_blank_planes(scan, axis)
    return scan


def _crop_blank_planes(scan: Volume, axis: int) -> Volume:
    planes = np.moveaxis(scan.voxels, axis, 0)
    first, stop = 0, len(planes)
    while first < stop and _is_blank(planes[first]):
        first += 1
    while first < stop and _is_blank(planes[stop - 1]):
        stop -= 1
    if first == stop:
        return scan
    return scan.cropped(tuple(slice(first, stop) if a == axis else slice(None) for a in range(3)))


def _is_blank(plane: Array) -> bool:
    return not np.fmin.reduce(plane, axis=None) < np.fmax.reduce(plane, axis=None)


def _compute_relative_window(voxels: Array) -> IntensityWindow:
    """Return the window that maps air to 0 and typical bright tissue to 1, for any scale and offset."""
    step = max(round((voxels.size / _SAMPLE_VOXELS) ** 0.5), 1)
    sample = np.ascontiguousarray(voxels[:, ::step, ::step], np.float64)
    finite = np.isfinite(sample)
    unpadded, sample = sample[finite & ~_find_padding(sample)], sample[finite]
    low, high = np.percentile(unpadded, [0.5, 99.7]) if unpadded.size else (0, 0)
    if not high > low:
        raise InputError(
            "The scan is constant, or nearly so, where an image of a patient was expected. "
            "Check that this is the scan and not a mask or an empty export."
        )
    sample = sample.clip(low, high)
    return IntensityWindow(
        float(low), float(high), float(low), float(sample[sample > sample.mean()].mean() - low)
    )


def _find_padding(voxels: Array) -> Array:
    """Return a mask of the solid regions of the minimum value, such as those outside a CT's circle.

    The mask is dilated to include their interpolated edges.
    """
    solid = ~_dilate_mask(voxels != np.fmin.reduce(voxels, axis=None), radius=1)
    return _dilate_mask(solid, radius=3) if solid.any() else solid


def _dilate_mask(mask: Array, radius: int) -> Array:
    """Dilate `mask` in place with a cube. This is much faster than `ndimage.maximum_filter`."""
    for axis in range(mask.ndim):
        lines = np.moveaxis(mask, axis, 0)
        for _ in range(radius):
            lines[1:] |= lines[:-1]
            lines[:-1] |= lines[1:]
    return mask
