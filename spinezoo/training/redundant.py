"""The redundant labels of Vania, Mureja and Lee: two rings around the mask."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import ArrayLike
from scipy import ndimage

from spinezoo.core.errors import InputError
from spinezoo.imaging.volume import Array, Volume, compute_bounding_box

BACKGROUND, OUTER_RING, INNER_RING, SPINE = range(4)


def redundant_labels(
    mask: ArrayLike,
    spacing: Sequence[float] | None = None,
    thickness_mm: float | Sequence[float] | None = None,
) -> Array:
    """Label a 2D or 3D mask as 0 background, 1 outer ring, 2 inner ring and 3 spine.

    Args:
        mask: Non-zero on the spine.
        spacing: Millimetres per voxel along each axis; 1 by default.
        thickness_mm: One thickness for both rings, or (inner, outer). By default each ring is
            made about as large as the spine, which balances the classes.

    Example:
        >>> redundant_labels([[0, 0, 0, 1, 0, 0, 0]], thickness_mm=1)
        array([[0, 1, 2, 3, 2, 1, 0]], dtype=uint8)
    """
    spine = np.asarray(mask) != 0
    if spine.ndim not in (2, 3):
        raise InputError(f"mask has the shape {spine.shape}, where a 2D or 3D array was expected.")
    if spacing is not None and (np.shape(spacing) != (spine.ndim,) or not np.all(np.greater(spacing, 0))):
        raise InputError(
            f"spacing={spacing} is not valid. Pass {spine.ndim} sizes above 0, one for each axis."
        )
    if thickness_mm is not None and (
        np.size(thickness_mm) not in (1, 2) or not np.all(np.greater(thickness_mm, 0))
    ):
        raise InputError(f"thickness_mm={thickness_mm} is not valid. Pass a size above 0, or (inner, outer).")
    labels = np.where(spine, SPINE, BACKGROUND).astype(np.uint8)
    if spine.all() or not spine.any():
        return labels
    distance = ndimage.distance_transform_edt(~spine, spacing)
    if thickness_mm is None:
        inner, outer = _compute_balanced_radii(distance[~spine], int(spine.sum()))
    else:
        inner, outer = np.cumsum(np.broadcast_to(thickness_mm, 2)) + 1e-6
    labels[~spine & (distance <= outer)] = OUTER_RING
    labels[~spine & (distance <= inner)] = INNER_RING
    return labels


def compute_rings(mask: Volume, thickness_mm: tuple[float, float]) -> Array:
    """Return `redundant_labels` of a boolean volume, computed only within the rings' bounding box."""
    labels = np.zeros(mask.shape, np.uint8)
    if box := compute_bounding_box(mask.voxels, np.ceil(sum(thickness_mm) / mask.spacing)):
        labels[box] = redundant_labels(mask.voxels[box], mask.spacing.tolist(), thickness_mm)
    return labels


def _compute_balanced_radii(distances: Array, spine_voxels: int) -> tuple[float, float]:
    """Return the inner and outer radius (mm) at which each ring has about `spine_voxels` voxels."""
    radii, counts = np.unique(distances, return_counts=True)
    enclosed = np.cumsum(counts)
    ring_voxels = min(spine_voxels, distances.size / 3)
    inner = int(np.abs(enclosed - ring_voxels).argmin())
    outer = max(int(np.abs(enclosed - enclosed[inner] - ring_voxels).argmin()), inner + 1)
    return radii[inner], radii[min(outer, len(radii) - 1)]
