"""Resampling from the model grid back to the scan's grid.

`content` is always the region of the scan inside its blank border; nothing is labelled outside it.
"""

import numpy as np
from scipy import ndimage, special

from spinezoo.imaging.resampling import Grid, compute_covering_box, resample_labels, resample_volume
from spinezoo.imaging.volume import Array, Box, Volume, compute_bounding_box, expand_box
from spinezoo.postprocessing.probabilities import Probabilities

_MIN_ISLAND_MM3 = 12
_MIN_PROBABILITY = 1e-4


def allocate_labels(scan: Volume) -> Array:
    """Return an empty uint8 label map with the shape and memory order of `scan`."""
    return np.zeros(scan.shape, np.uint8, order="F" if scan.voxels.flags.f_contiguous else "C")


def compute_target_grid(source: Volume, scan: Volume, content: Volume) -> tuple[Box, Grid]:
    """Return the box of `scan` that both `source` and `content` cover, and its grid."""
    # The model grid can fall short of the scan by a fraction of its own voxel.
    shift = np.eye(4)
    shift[:3, 3] = -0.5
    expanded = Grid(tuple(n + 1 for n in source.shape), source.affine @ shift)
    box = tuple(
        slice(max(a.start, b.start), max(a.start, b.start, min(a.stop, b.stop)))
        for a, b in zip(
            compute_covering_box(expanded, scan), compute_covering_box(content, scan), strict=True
        )
    )
    return box, Grid(scan.shape, scan.affine).cropped(box)


def interpolate_linearly(source: Volume, grid: Grid) -> Array:
    """Return the linear interpolation of `source` at the voxel centres of `grid`, repeating the edge.

    Unlike `resample_volume` it does not smooth along an axis on which `grid` is coarser: the network's
    outputs for a scan of thick slices already have the blur of those slices.
    """
    mapping = np.linalg.inv(source.affine) @ grid.affine
    if np.count_nonzero(np.abs(mapping[:3, :3]) > 1e-6) > 3:
        return np.asarray(
            ndimage.affine_transform(source.voxels, mapping, 0, grid.shape, order=1, mode="nearest")
        )
    target_axes, values = np.abs(mapping[:3, :3]).argmax(1), source.voxels
    # Each product consumes the first axis and appends the interpolated one. Working in the source's axis
    # order makes the rounding independent of the scan's.
    for axis, (size, target_axis) in enumerate(zip(source.shape, target_axes, strict=True)):
        positions = mapping[axis, target_axis] * np.arange(grid.shape[target_axis]) + mapping[axis, 3]
        weights = np.maximum(1 - np.abs(np.arange(size)[:, None] - positions.round(6).clip(0, size - 1)), 0)
        values = np.tensordot(values, weights.astype(np.float32), (0, 0))
    return values.transpose(np.argsort(target_axes))


def upsample_labels(
    instances: Volume, foreground: Volume, scan: Volume, content: Volume
) -> tuple[Array, list[int]]:
    """Return consecutive labels on the grid of `scan`, and the label in `instances` of each.

    The boundary comes from the interpolated `foreground` probability. `instances` only decides which
    voxels are kept and to which instance they belong.
    """
    labels = allocate_labels(scan)
    kept: list[int] = []
    # The margin covers one voxel of growth, and the interpolation across a thick slice.
    margin = 2 + np.ceil(scan.spacing.max() / instances.spacing).astype(int)
    # One instance at a time, because the bounding box of a whole spine is mostly empty.
    for label, instance_box in enumerate(ndimage.find_objects(instances.voxels), 1):
        if instance_box is None:
            continue
        region = instances.cropped(expand_box(instance_box, 1, instances.shape))
        box, grid = compute_target_grid(region, scan, content)
        if not all(grid.shape):
            continue
        source_box = expand_box(instance_box, margin, instances.shape)
        mask = _upsample_instance(label, instances.cropped(source_box), foreground.voxels[source_box], grid)
        # An instance can vanish between thick slices.
        if mask.any():
            kept.append(label)
            labels[box][mask] = len(kept)
    return labels, kept


def upsample_probability(foreground: Volume, scan: Volume, content: Volume, linear: bool = False) -> Array:
    """Return `foreground` on the grid of `scan`; 0 outside the model grid.

    With `linear` the probability is interpolated, and otherwise its log-odds.
    """
    probability = np.zeros(scan.shape, np.float32)
    box, grid = compute_target_grid(foreground, scan, content)
    if all(grid.shape) and linear:
        probability[box] = resample_volume(foreground, grid, outside=0).voxels.clip(0, 1)
    elif all(grid.shape):
        probability[box] = special.expit(_resample_log_odds(foreground, grid))
    return probability


def upsample_class_probabilities(outputs: Probabilities, scan: Volume, content: Volume) -> Array:
    """Return each class's probability on the grid of `scan`. Outside the model grid it is all class 0."""
    result = np.empty((*scan.shape, len(outputs.spec.classes)), np.float32)
    for index, name in enumerate(outputs.spec.classes[1:], 1):
        result[..., index] = upsample_probability(outputs.sum_classes([name]), scan, content, linear=True)
    result[..., 0] = (1 - result[..., 1:].sum(-1)).clip(0, 1)
    return result


def upsample_class_labels(outputs: Probabilities, scan: Volume, content: Volume) -> Array:
    """Return the index of the most probable class on the grid of `scan`, without post-processing."""
    labels = allocate_labels(scan)
    source_box = compute_bounding_box(outputs.values[..., 0] < 0.5, 2)
    if source_box is None:
        return labels
    box, grid = compute_target_grid(outputs.foreground.cropped(source_box), scan, content)
    if all(grid.shape):
        highest = np.zeros(grid.shape, np.float32)
        for index in range(len(outputs.spec.classes)):
            source = Volume(outputs.values[..., index], outputs.affine)
            probability = resample_volume(source, grid, outside=float(index == 0)).voxels
            labels[box][probability > highest] = index
            np.maximum(highest, probability, out=highest)
    return labels


def _upsample_instance(label: int, instances: Volume, foreground: Array, grid: Grid) -> Array:
    is_inside = instances.voxels > 0
    dilated = np.where(is_inside, instances.voxels, ndimage.maximum_filter(instances.voxels, 3))
    filled = np.where(is_inside & (foreground <= 0.5), 1, foreground * (dilated > 0))
    mask = _resample_log_odds(instances.with_voxels(filled), grid) > 0
    components, _ = ndimage.label(mask, np.ones((3, 3, 3)))
    voxel_mm3 = abs(np.linalg.det(grid.affine))
    mask[mask] = (np.bincount(components[mask]) * voxel_mm3 >= _MIN_ISLAND_MM3)[components[mask]]
    return np.asarray(mask & (resample_labels(instances.with_voxels(dilated), grid).voxels == label))


def _resample_log_odds(probability: Volume, grid: Grid) -> Array:
    """A model trained on binary labels has log-odds that are linear across an edge."""
    clipped = probability.voxels.astype(np.float32).clip(_MIN_PROBABILITY, 1 - _MIN_PROBABILITY)
    log_odds = probability.with_voxels(np.log(clipped / (1 - clipped)))
    return resample_volume(log_odds, grid, outside=float(special.logit(_MIN_PROBABILITY))).voxels
