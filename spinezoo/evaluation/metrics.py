"""Overlap and surface-distance metrics, and instance matching. docs/evaluation.md defines them."""

import math
from dataclasses import dataclass, fields
from typing import NamedTuple

import numpy as np
from scipy.optimize import linear_sum_assignment
from scipy.spatial import KDTree

from spinezoo.imaging.volume import Array, Volume, compute_bounding_box

MIN_MATCH_DICE = 0.5
MIN_CUT_INSTANCE_MM3 = 1000.0
# Added to tolerance_mm, because headers round the spacing to float32.
_ROUNDING_MM = 1e-5


@dataclass(frozen=True)
class Metrics:
    """The metrics of one prediction against one reference.

    `assd`, `msd`, `hausdorff` and `hd95` are millimetres, `over_segmentation` and
    `under_segmentation` are percentages, and the rest are fractions.
    """

    dice: float
    jaccard: float
    precision: float
    recall: float
    specificity: float
    accuracy: float
    volumetric_similarity: float
    over_segmentation: float
    under_segmentation: float
    mcc: float
    gce: float
    assd: float
    msd: float
    hausdorff: float
    hd95: float
    surface_dice: float

    @property
    def sensitivity(self) -> float:
        """Another name for `recall`."""
        return self.recall


METRIC_NAMES = tuple(field.name for field in fields(Metrics))


class Match(NamedTuple):
    """A reference instance and the predicted instance that found it."""

    reference: int
    prediction: int
    dice: float


@dataclass(frozen=True)
class Matching:
    """The result of instance matching, as labels.

    Attributes:
        found: The matched pairs.
        missed: Reference instances without a match.
        false: Predicted instances without a match.
        ignored: Small reference instances that touch the boundary of the scan. They are neither found
            nor missed, and a prediction that matches one is not false.
    """

    found: tuple[Match, ...]
    missed: tuple[int, ...]
    false: tuple[int, ...]
    ignored: tuple[int, ...]


def compute_dice(a: Array, b: Array) -> float:
    """Return the Dice coefficient of two boolean arrays; 1 if both are empty."""
    total = int(np.count_nonzero(a) + np.count_nonzero(b))
    return _divide(2 * int(np.count_nonzero(np.logical_and(a, b))), total, default=1.0)


def compare_masks(prediction: Array, reference: Array, affine: Array, tolerance_mm: float = 1.0) -> Metrics:
    """Return every metric of two boolean 3D arrays on the grid of `affine`."""
    if reference.flags.f_contiguous:  # As read from a file. Working in memory order is three times faster.
        prediction, reference, affine = prediction.T, reference.T, affine[:, [2, 1, 0, 3]]
    grid_shape = reference.shape
    box = compute_bounding_box(prediction | reference) or (slice(0, 1),) * 3
    prediction, reference = np.ascontiguousarray(prediction[box]), np.ascontiguousarray(reference[box])

    # Python integers: the products below overflow int64 on a whole CT.
    tp = int(np.count_nonzero(prediction & reference))
    fp = int(np.count_nonzero(prediction)) - tp
    fn = int(np.count_nonzero(reference)) - tp
    voxel_count = math.prod(grid_shape)
    tn = voxel_count - tp - fp - fn
    total = 2 * tp + fp + fn
    identical = float(fp == fn == 0)

    axes = _list_extended_axes(grid_shape)
    predicted_surface, reference_surface = (
        _extract_surface(prediction, axes),
        _extract_surface(reference, axes),
    )
    outward_mm = _compute_distances_mm(predicted_surface, reference_surface, affine)
    pooled_mm = np.concatenate(
        [outward_mm, _compute_distances_mm(reference_surface, predicted_surface, affine)]
    )
    if tp + fp and tp + fn:
        distances_mm = [pooled_mm.mean(), outward_mm.mean(), pooled_mm.max(), np.percentile(pooled_mm, 95)]
    else:
        distances_mm = [0.0 if identical else math.inf] * 4
    assd, msd, hausdorff, hd95 = map(float, distances_mm)
    within_tolerance_count = int(np.count_nonzero(pooled_mm <= tolerance_mm + _ROUNDING_MM))

    refinement_errors = (
        _divide(tp * fp, tp + fp) + _divide(tn * fn, tn + fn),
        _divide(tp * fn, tp + fn) + _divide(tn * fp, tn + fp),
    )
    return Metrics(
        dice=_divide(2 * tp, total, identical),
        jaccard=_divide(tp, tp + fp + fn, identical),
        precision=_divide(tp, tp + fp, identical),
        recall=_divide(tp, tp + fn, identical),
        specificity=_divide(tn, tn + fp, identical),
        accuracy=(tp + tn) / voxel_count,
        volumetric_similarity=1 - _divide(abs(fp - fn), total),
        over_segmentation=_divide(200 * fp, total),
        under_segmentation=_divide(200 * fn, total),
        mcc=_divide(tp * tn - fp * fn, math.sqrt((tp + fp) * (tp + fn) * (tn + fp) * (tn + fn)), identical),
        gce=2 / voxel_count * min(refinement_errors),
        assd=assd,
        msd=msd,
        hausdorff=hausdorff,
        hd95=hd95,
        surface_dice=_divide(within_tolerance_count, pooled_mm.size, identical),
    )


def match_instances(prediction: Array, reference: Volume) -> Matching:
    """Pair predicted with reference instances, one to one, where their Dice is 0.5 or more.

    Both hold one positive integer an instance, on the same grid. Their numbering need not agree.
    """
    used = (prediction > 0) | (reference.voxels > 0)
    references, rows = _index_labels(reference.voxels[used])
    predictions, columns = _index_labels(prediction[used])
    shape = (len(references) + 1, len(predictions) + 1)
    counts = np.bincount(rows * shape[1] + columns, minlength=math.prod(shape)).reshape(shape)
    reference_sizes, predicted_sizes = counts[1:].sum(1), counts[:, 1:].sum(0)
    overlap = 2 * counts[1:, 1:] / np.add.outer(reference_sizes, predicted_sizes)
    overlap[overlap < MIN_MATCH_DICE] = 0

    matches = [
        Match(references[row], predictions[column], float(overlap[row, column]))
        for row, column in zip(*linear_sum_assignment(overlap, maximize=True), strict=True)
        if overlap[row, column]
    ]
    boundary_labels = _find_boundary_labels(reference.voxels)
    ignored = {
        label
        for label, size in zip(references, reference_sizes, strict=True)
        if label in boundary_labels and size * reference.voxel_mm3 < MIN_CUT_INSTANCE_MM3
    }
    return Matching(
        found=tuple(match for match in matches if match.reference not in ignored),
        missed=tuple(sorted(set(references) - ignored - {match.reference for match in matches})),
        false=tuple(sorted(set(predictions) - {match.prediction for match in matches})),
        ignored=tuple(sorted(ignored)),
    )


def _divide(numerator: float, denominator: float, default: float = 0.0) -> float:
    return numerator / denominator if denominator else default


def _list_extended_axes(shape: tuple[int, ...]) -> list[int]:
    """Return the axes longer than one voxel, so that a single slice is scored in its plane."""
    return [axis for axis, size in enumerate(shape) if size > 1] or [0]


def _extract_surface(mask: Array, axes: list[int]) -> Array:
    """Return the voxels with background, or the edge of the array, among their 26 neighbours."""
    interior = mask.copy()
    for axis in axes:
        lines = np.moveaxis(interior, axis, 0)
        lines[1:-1] &= lines[:-2] & lines[2:]
        lines[[0, -1]] = False
    return np.asarray(mask ^ interior)


def _compute_distances_mm(source: Array, target: Array, affine: Array) -> Array:
    """Return the distance from each voxel of `source` to the nearest of `target`, unordered.

    A k-d tree of surface points is faster than a distance transform, and is exact on sheared grids too.
    """

    def compute_points_mm(mask: Array) -> Array:
        return np.asarray(np.transpose(np.unravel_index(np.flatnonzero(mask), mask.shape)) @ affine[:3, :3].T)

    distances_mm, _ = KDTree(compute_points_mm(target), balanced_tree=False).query(
        compute_points_mm(source & ~target)
    )
    return np.concatenate([distances_mm, np.zeros(np.count_nonzero(source & target))])


def _index_labels(values: Array) -> tuple[list[int], Array]:
    """Return the labels in `values`, and each value's 1-based index among them; 0 for background."""
    labels = np.unique(values[values > 0])
    return [int(label) for label in labels], np.searchsorted(labels, values, side="right")


def _find_boundary_labels(labels: Array) -> set[int]:
    faces = (np.moveaxis(labels, axis, 0)[[0, -1]] for axis in _list_extended_axes(labels.shape))
    return {int(label) for face in faces for label in np.unique(face)}
