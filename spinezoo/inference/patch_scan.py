"""Coarse-to-fine, pixel-wise classification of a volume with a patch model."""

from collections.abc import Callable, Sequence

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from scipy import ndimage

from spinezoo.imaging.volume import Array, Box
from spinezoo.models.spec import PATCH_SIZE

DEFAULT_STRIDE = 4
_BATCH_SIZE = 256
_AXIAL_AXES = (0, 2)


def extract_axial_patches(image: Array) -> Array:
    """Return a view in which `[x, z, y]` is the patch centred on that voxel, with edge padding."""
    half = (PATCH_SIZE // 2, PATCH_SIZE // 2 - 1)
    padded = np.pad(image, [half, (0, 0), half], mode="edge")
    return sliding_window_view(padded, (PATCH_SIZE, PATCH_SIZE), axis=_AXIAL_AXES)  # type: ignore[call-overload]


def scan_patches(
    classify: Callable[[Array], Array], image: Array, box: Box, foreground: Sequence[int], stride: int
) -> Array:
    """Return the class probabilities of the voxels of `image[box]`.

    Every `stride`-th pixel of each axial slice is classified. The stride is then halved wherever
    the neighbours disagree, and finally the mask's boundary is classified until it is stable.
    """
    patches = extract_axial_patches(image)[box]
    shape = patches.shape[:3]
    is_classified = np.zeros(shape, bool)
    probabilities = np.empty(0)

    def classify_points(is_selected: Array) -> int:
        nonlocal probabilities
        points = np.argwhere(is_selected & ~is_classified)
        for first in range(0, len(points), _BATCH_SIZE):
            index = tuple(points[first : first + _BATCH_SIZE].T)
            classified = classify(patches[index][..., None])
            if not probabilities.size:
                probabilities = np.zeros((*shape, classified.shape[-1]), np.float32)
            probabilities[index], is_classified[index] = classified, True
        return len(points)

    def make_lattice(step: int) -> Array:
        points = np.zeros(shape, bool)
        points[::step, :, ::step] = True
        return points

    def sum_foreground() -> Array:
        return np.asarray(probabilities[..., foreground].sum(-1))

    classify_points(make_lattice(stride))
    while stride > 1:
        x, y = (np.arange(shape[axis]) // stride * stride for axis in _AXIAL_AXES)
        probabilities[~is_classified] = probabilities[x][:, :, y][~is_classified]
        stride //= 2
        if stride > 1:
            highest = ndimage.maximum_filter(sum_foreground(), 2 * stride + 1, axes=_AXIAL_AXES)
            lowest = ndimage.minimum_filter(sum_foreground(), 2 * stride + 1, axes=_AXIAL_AXES)
            classify_points(make_lattice(stride) & (highest > 0.1) & (lowest < 0.8))
    while classify_points(_find_boundary(sum_foreground() > 0.5)):
        pass
    return probabilities


def _find_boundary(mask: Array) -> Array:
    """Return the pixels on either side of the boundary of `mask`, in each axial slice."""
    cross = ndimage.generate_binary_structure(2, 1)[:, None, :]
    return np.asarray(
        ndimage.binary_dilation(mask, cross) & ~ndimage.binary_erosion(mask, cross, border_value=1)
    )
