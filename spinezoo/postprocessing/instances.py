"""Instances of vertebrae and discs, by clustering the centroid votes of the offset head.

Positions are in millimetres along the axes of the model grid, from its first voxel.
"""

from dataclasses import dataclass, field

import numpy as np
from scipy import ndimage
from scipy.spatial.distance import cdist

from spinezoo.core.structures import StructureName
from spinezoo.imaging.resampling import FRONT_BACK_AXIS, HEAD_FOOT_AXIS
from spinezoo.imaging.volume import Array, Volume
from spinezoo.models.spec import LEVEL_STRIDE

MAX_VOTE_DISTANCE_MM = 25.0
_BIN_MM, _SMOOTHING_MM = 1.5, 2.5
# Neighbouring instances are stacked, so horizontal distance counts for less between two peaks.
_MIN_PEAK_DISTANCE_MM, _PEAK_AXIS_WEIGHTS = 9.0, (1.0, 0.5)
_MIN_VOLUME_MM3 = {"disc": 60.0, "vertebra": 250.0}
# The radius around a peak in which votes count towards its position and its minimum volume.
_CORE_RADIUS_MM = 8.0
# Clusters are found from a regular sample of about this many votes.
_SAMPLE_SIZE, _MAX_SAMPLE_STEP = 15_000, 5
# Voxels below this probability cannot be inside an upsampled boundary.
_MIN_PROBABILITY = 0.1
# Votes this fraction of a level beyond the outermost cluster belong to the next vertebra.
_TAIL_STEP_FRACTION, _MIN_TAIL_MM3 = 0.42, 300.0
_STEP_RANGE_MM = (16.0, 35.0)
# The distance below an instance at which it can be in contact with the sacrum.
_SACRUM_REACH_MM = {"disc": 6.0, "vertebra": 15.0}


@dataclass(frozen=True, eq=False)
class Votes:
    """The voxels that may belong to one structure, one per row.

    Attributes:
        indices: Each voxel's index in the model grid.
        centroids_mm: The centroid that each voxel votes for.
        is_inside: Whether the structure is the voxel's class. The other voxels lie on its boundary.
    """

    structure: StructureName
    indices: Array = field(repr=False)
    centroids_mm: Array = field(repr=False)
    is_inside: Array = field(repr=False)


@dataclass(frozen=True, eq=False)
class Instance:
    """A candidate vertebra or disc.

    Attributes:
        centroid_mm: The centre of its cluster of votes.
        position_mm: Its position in the column: for a vertebra the body, without the arch.
        level_probabilities: The mean output of the level head.
        is_truncated: Whether it reaches the top or the bottom of the model grid.
        sacrum_below, sacrum_above: The fraction of its footprint that has sacrum on that side.
    """

    structure: StructureName
    centroid_mm: Array
    position_mm: Array
    volume_mm3: float
    level_probabilities: Array = field(repr=False)
    is_truncated: bool = False
    sacrum_below: float = 0.0
    sacrum_above: float = 0.0


def collect_votes(
    structure: StructureName, probability: Volume, is_inside: Array, offsets_mm: Array
) -> Votes:
    """Return the votes of the voxels where `probability` is not negligible."""
    flat_indices = np.flatnonzero(probability.voxels > _MIN_PROBABILITY)
    points = np.unravel_index(flat_indices, probability.shape)
    indices = np.column_stack(points)
    return Votes(structure, indices, indices * probability.spacing + offsets_mm[points], is_inside[points])


def cluster_votes(votes_mm: Array, min_count: float) -> Array:
    """Return the centres of the clusters that have at least `min_count` of `votes_mm`, one per row.

    Peaks are found in the sagittal projection, in which no two levels coincide.
    """
    if len(votes_mm) < max(min_count, 1):
        return np.empty((0, 3))
    origin_mm = votes_mm[:, 1:].min(0)
    bins = np.rint((votes_mm[:, 1:] - origin_mm) / _BIN_MM).astype(int)
    shape = bins.max(0) + 1
    histogram = np.bincount(np.ravel_multi_index(tuple(bins.T), shape), minlength=shape.prod()).reshape(shape)
    density = ndimage.gaussian_filter(histogram, _SMOOTHING_MM / _BIN_MM, output=float, mode="constant")
    is_peak = (density == ndimage.maximum_filter(density, 3)) & (density > min_count / 50)
    peaks_mm = (np.argwhere(is_peak) * _BIN_MM + origin_mm)[np.argsort(-density[is_peak], kind="stable")]

    is_close = cdist(*[peaks_mm * _PEAK_AXIS_WEIGHTS] * 2) < _MIN_PEAK_DISTANCE_MM
    kept: list[int] = []
    for index in range(len(peaks_mm)):
        if not is_close[index, kept].any():
            kept.append(index)
    nearest = assign_votes(votes_mm[:, 1:], peaks_mm[kept], _CORE_RADIUS_MM)
    cores = [votes_mm[nearest == index] for index in range(len(kept))]
    return np.reshape([np.median(core, 0) for core in cores if len(core) >= max(min_count, 1)], (-1, 3))


def find_edge_clusters(
    votes_mm: Array, rows: Array, row_count: int, centroids_mm: Array, min_count: float
) -> Array:
    """Return the centres for the vertebrae of which only a sliver is in the grid, one per row.

    The centroid of such a vertebra is out of view, so its votes form no peak, but a tail beyond the
    outermost of `centroids_mm`. `rows` is the head-foot index of the voxel of each vote.
    """
    if len(centroids_mm) < 2:
        return np.empty((0, 3))
    ordered_mm = centroids_mm[np.argsort(centroids_mm[:, HEAD_FOOT_AXIS])]
    centres_mm = []
    for from_edge_mm, direction, edge_row in ((ordered_mm, -1, 0), (ordered_mm[::-1], 1, row_count - 1)):
        steps_mm = np.linalg.norm(np.diff(from_edge_mm[:4], axis=0), axis=1)
        threshold_mm = _TAIL_STEP_FRACTION * np.median(steps_mm).clip(*_STEP_RANGE_MM)
        is_tail = direction * (votes_mm - from_edge_mm[0])[:, HEAD_FOOT_AXIS] > threshold_mm
        if is_tail.sum() >= min_count and edge_row in rows[is_tail]:
            centres_mm.append(np.median(votes_mm[is_tail], 0))
    return np.reshape(centres_mm, (-1, 3))


def assign_votes(
    votes_mm: Array, centroids_mm: Array, max_distance_mm: float = MAX_VOTE_DISTANCE_MM
) -> Array:
    """Return the index of each vote's nearest centroid, or -1 beyond `max_distance_mm`."""
    if not len(centroids_mm):
        return np.full(len(votes_mm), -1)
    squared = cdist(votes_mm, centroids_mm, "sqeuclidean")
    nearest = squared.argmin(1)
    return np.where(squared[np.arange(len(nearest)), nearest] < max_distance_mm**2, nearest, -1)


def extract_instances(votes: Votes, levels: Array, sacrum: Volume, volume_scale: float) -> list[Instance]:
    """Return an instance for each cluster of `votes`.

    Args:
        votes: The votes of one structure.
        levels: The output of the level head.
        sacrum: The boolean mask of the sacrum on the model grid.
        volume_scale: A factor on the minimum volume, below 1 for a scan that is thinner than a vertebra.
    """
    inside = np.flatnonzero(votes.is_inside)
    step = min(len(inside) // _SAMPLE_SIZE + 1, _MAX_SAMPLE_STEP)
    indices, votes_mm = votes.indices[inside[::step]], votes.centroids_mm[inside[::step]]
    spacing_mm, voxel_mm3 = sacrum.spacing, sacrum.voxel_mm3 * step
    centroids_mm = cluster_votes(votes_mm, _MIN_VOLUME_MM3[votes.structure] * volume_scale / voxel_mm3)
    if votes.structure == "vertebra":
        rows, row_count = indices[:, HEAD_FOOT_AXIS], sacrum.shape[HEAD_FOOT_AXIS]
        min_count = _MIN_TAIL_MM3 * volume_scale / voxel_mm3
        edge_centres_mm = find_edge_clusters(votes_mm, rows, row_count, centroids_mm, min_count)
        centroids_mm = np.concatenate([centroids_mm, edge_centres_mm])
    nearest = assign_votes(votes_mm, centroids_mm)
    reach = round(_SACRUM_REACH_MM[votes.structure] / spacing_mm[HEAD_FOOT_AXIS])
    instances = []
    for index, centroid_mm in enumerate(centroids_mm):
        voxels = body = indices[nearest == index]
        if not len(voxels):
            continue
        if votes.structure == "vertebra":
            body = voxels[voxels[:, FRONT_BACK_AXIS] <= voxels[:, FRONT_BACK_AXIS].mean()]
        cells = np.ravel_multi_index(tuple(voxels.T // LEVEL_STRIDE), levels.shape[:3])
        cells, counts = np.unique(cells, return_counts=True)
        rows = voxels[:, HEAD_FOOT_AXIS]
        instances.append(
            Instance(
                votes.structure,
                centroid_mm,
                centroid_mm + (body.mean(0) - voxels.mean(0)) * spacing_mm,
                len(voxels) * voxel_mm3,
                counts @ levels[np.unravel_index(cells, levels.shape[:3])] / len(voxels),
                bool(rows.min() == 0 or rows.max() == sacrum.shape[HEAD_FOOT_AXIS] - 1),
                *_measure_contact(body, sacrum.voxels, reach),
            )
        )
    return instances


def _measure_contact(voxels: Array, mask: Array, reach: int) -> tuple[float, float]:
    """Return the fractions of the footprint of `voxels` with `mask` within `reach` below and above."""
    (x_first, top, y_first), (x_last, bottom, y_last) = voxels.min(0), voxels.max(0)
    region = mask[x_first : x_last + 1, :, y_first : y_last + 1]
    if not region[:, max(top - reach, 0) : bottom + reach + 1].any():
        return 0.0, 0.0
    x, z, y = (voxels - (x_first, 0, y_first)).T
    footprints = np.zeros((3, *region.shape[::2]), bool)
    footprints[0, x, y] = True
    for footprint, shift in zip(footprints[1:], (reach, -reach), strict=True):
        is_hit = region[x, (z + shift).clip(0, region.shape[1] - 1), y]
        footprint[x[is_hit], y[is_hit]] = True
    total, below, above = footprints.sum((1, 2))
    return float(below / total), float(above / total)
