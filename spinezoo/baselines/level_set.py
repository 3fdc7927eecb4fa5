"""Bone in one CT slice, from its histogram and level sets. No training."""

import numpy as np
from scipy import ndimage
from skimage import filters, measure, segmentation

from spinezoo.imaging.volume import Array, compute_bounding_box

_WINDOW_HU = (-50, 600)
_DENOISE_MM = 0.6
_MIN_PEAK_GAP_HU = 90
_MIN_BONE_PEAK_HU = 140
_MIN_MARROW_HU = 70  # above muscle, and the fluid and cord in the canal
_MIN_AREA_MM2 = 15
_MARGIN_MM = 12
_LOCAL_RADIUS_MM = 4
_LOCAL_WEIGHT = 0.9
_LEVEL_SET_STEPS = 20
_CONTOUR_STEPS = 3


def segment_bone_in_slice(hounsfield: Array, spacing_mm: Array) -> Array:
    """Return the boolean bone mask of a 2D slice."""
    windowed = np.nan_to_num(hounsfield.astype(np.float32), nan=_WINDOW_HU[0]).clip(*_WINDOW_HU)
    image = filters.gaussian(windowed, _DENOISE_MM / spacing_mm, preserve_range=True)
    peaks = find_histogram_peaks(image)
    soft_tissue_peaks, bone_peaks = peaks[peaks < _MIN_BONE_PEAK_HU], peaks[peaks >= _MIN_BONE_PEAK_HU]
    if not soft_tissue_peaks.size or not bone_peaks.size:
        return np.full(image.shape, bool(bone_peaks.size))

    # Stretch the contrast between the highest soft-tissue peak and the lowest bone peak.
    contrast = ((image - soft_tissue_peaks[-1]) / (bone_peaks[0] - soft_tissue_peaks[-1])).clip(0, 1)
    box = compute_bounding_box(contrast > 0.5, np.ceil(_MARGIN_MM / spacing_mm).astype(int))
    bone = np.zeros(image.shape, bool)
    regions = segmentation.chan_vese(
        contrast[box], mu=0.2, max_num_iter=_LEVEL_SET_STEPS, init_level_set=contrast[box] - 0.5
    )
    regions = _fill_marrow(regions, image[box])
    bone[box] = _fill_marrow(_refine_contour(regions, image[box], spacing_mm), image[box])
    components = measure.label(bone)
    is_large = np.bincount(components.ravel()) * spacing_mm.prod() >= _MIN_AREA_MM2
    return np.asarray(bone & is_large[components])


def find_histogram_peaks(values: Array) -> Array:
    """Return the cluster means in ascending order, by recursive 2-means down to `_MIN_PEAK_GAP_HU`."""
    if np.ptp(values) >= _MIN_PEAK_GAP_HU:
        # In one dimension, Otsu's threshold is the best 2-means split.
        upper = values > filters.threshold_otsu(values.ravel())
        if values[upper].mean() - values[~upper].mean() >= _MIN_PEAK_GAP_HU:
            return np.concatenate([find_histogram_peaks(values[~upper]), find_histogram_peaks(values[upper])])
    return np.array([values.mean()])


def _refine_contour(bone: Array, image: Array, spacing_mm: Array) -> Array:
    """Run an active contour: each boundary pixel joins the region whose local and global means fit it."""

    def compute_energy(region: Array) -> Array:
        weight, total = (
            filters.gaussian(array.astype(np.float32), _LOCAL_RADIUS_MM / spacing_mm, preserve_range=True)
            for array in (region, region * image)
        )
        local, overall = total / np.maximum(weight, 1e-6), image[region].mean()
        return np.asarray(_LOCAL_WEIGHT * (image - local) ** 2 + (1 - _LOCAL_WEIGHT) * (image - overall) ** 2)

    for _ in range(_CONTOUR_STEPS):
        edge = segmentation.find_boundaries(bone)
        if not edge.any():
            break
        bone = np.where(edge, compute_energy(bone) < compute_energy(~bone), bone)
    return bone


def _fill_marrow(bone: Array, image: Array) -> Array:
    """Fill the holes that are as bright as marrow, which leaves the spinal canal open."""
    holes, count = ndimage.label(ndimage.binary_fill_holes(bone) & ~bone)
    bright_fraction = ndimage.mean(image >= _MIN_MARROW_HU, holes, np.arange(1, count + 1))
    return np.asarray(bone | np.append(False, bright_fraction > 0.5)[holes])
