"""From the outputs of a model with heads to a named label map."""

from collections.abc import Collection
from dataclasses import dataclass, field

import numpy as np
from scipy import ndimage

from spinezoo.core.flags import Flag
from spinezoo.core.levels import CANAL, SACRUM
from spinezoo.core.segments import ANATOMY_STRUCTURES
from spinezoo.core.structures import StructureName
from spinezoo.imaging.volume import Array, Volume, compute_bounding_box, expand_box
from spinezoo.postprocessing.chain import decode_chain
from spinezoo.postprocessing.column import compute_min_volume_scale
from spinezoo.postprocessing.instances import assign_votes, collect_votes, extract_instances
from spinezoo.postprocessing.naming import (
    collect_level_flags,
    count_levels,
    fill_unnamed_labels,
    select_confident_levels,
)
from spinezoo.postprocessing.orientation import check_level_order
from spinezoo.postprocessing.probabilities import Probabilities
from spinezoo.postprocessing.upsampling import (
    allocate_labels,
    compute_target_grid,
    interpolate_linearly,
)

ANATOMY_CLASSES: tuple[StructureName, ...] = ("vertebra", "disc", "canal", "sacrum")
# A connected component of the canal or the sacrum is kept from this fraction of the largest one.
_MIN_COMPONENT_FRACTION = 0.1
_MIN_SACRUM_MM3 = 500
# Less than this is no spine, and a sacrum needs as much to be kept without one.
_MIN_SPINE_MM3, _MIN_LONE_SACRUM_MM3 = 2000, 30_000


@dataclass(frozen=True, eq=False)
class DecodedAnatomy:
    """A named anatomy on the model grid.

    Attributes:
        labels: The anatomy label map.
        probabilities: The probability of each of `ANATOMY_CLASSES`.
        owners: For each class, the label to which each voxel would belong if it were of that class.
        level_confidences: The posterior of the most probable level, by the label of each instance.
        flags: Flags about the level names.
    """

    labels: Volume
    probabilities: dict[StructureName, Array] = field(repr=False)
    owners: dict[StructureName, Array] = field(repr=False)
    level_confidences: dict[int, float]
    flags: tuple[Flag, ...]

    def select_labels(self, structure: StructureName) -> Volume:
        """Return `labels` with only `structure`."""
        voxels = self.labels.voxels
        return self.labels.with_voxels(voxels * (voxels == self.owners[structure]))

    def upsample_labels(
        self, scan: Volume, content: Volume, structures: Collection[StructureName] = ANATOMY_CLASSES
    ) -> Array:
        """Return the anatomy label map of `structures` on the grid of `scan`, within `content`.

        The probabilities are partial-volume fractions, so a boundary lies where a label's linearly
        interpolated lead over its strongest competitor is 0. No two labels can both lead, so each is
        upsampled alone, in its own bounding box, and does not depend on `structures`.
        """
        labels = allocate_labels(scan)
        for label, box in enumerate(ndimage.find_objects(self.labels.voxels), 1):
            if box is None or (structure := ANATOMY_STRUCTURES[label]) not in structures:
                continue
            region = self.labels.cropped(expand_box(box, 1, self.labels.shape))
            target_box, grid = compute_target_grid(region, scan, content)
            if not all(grid.shape):
                continue
            box = expand_box(box, 2, self.labels.shape)
            own = self.probabilities[structure][box]
            others = [values[box] for name, values in self.probabilities.items() if name != structure]
            competitor = np.maximum.reduce([1 - sum(others, own), *others])
            lead = np.where(
                self.owners[structure][box] == label, own - competitor, -np.maximum(own, competitor)
            )
            lead_volume = self.labels.cropped(box).with_voxels(lead)
            labels[target_box][interpolate_linearly(lead_volume, grid) > 0] = label
        return labels


def decode_anatomy(
    outputs: Probabilities, lowest_level: str | None = None, withhold_names: bool = False
) -> DecodedAnatomy:
    """Cluster the votes in `outputs` into instances, and name them.

    Args:
        outputs: The outputs of a model with heads.
        lowest_level: The level of the lowest vertebra or disc, which replaces the level head's evidence.
        withhold_names: Leave every instance unnamed, without a flag of its own.
    """
    assert outputs.offsets_mm is not None and outputs.levels is not None
    volumes = {name: outputs.sum_classes([name]) for name in ANATOMY_CLASSES}
    probabilities = {name: volume.voxels for name, volume in volumes.items()}
    highest = np.asarray(1 - sum(probabilities.values(), np.float32(0)))
    for probability in probabilities.values():
        np.maximum(highest, probability, out=highest)
    masks = {name: volume.with_voxels(volume.voxels == highest) for name, volume in volumes.items()}
    volume_scale = compute_min_volume_scale(masks["sacrum"])

    votes = [
        collect_votes(name, volumes[name], masks[name].voxels, outputs.offsets_mm)
        for name in ("vertebra", "disc")
    ]
    instances = [
        instance
        for structure_votes in votes
        for instance in extract_instances(structure_votes, outputs.levels, masks["sacrum"], volume_scale)
    ]
    chain = decode_chain(instances, has_discs="disc" in outputs.spec.classes)
    if sum(item.instance.volume_mm3 for item in chain) < _MIN_SPINE_MM3 * volume_scale:
        chain = []
    order_flag = None if withhold_names or not chain else check_level_order(instances)
    withhold_names |= order_flag is not None
    if withhold_names:
        levels = [(0, 0.0)] * len(chain)
    elif lowest_level:
        levels = count_levels(chain, lowest_level)
    else:
        levels = select_confident_levels(chain, is_ct=outputs.spec.modality == "CT")
    values = fill_unnamed_labels(chain, [label for label, _ in levels])

    owners = {name: np.zeros(highest.shape, np.uint8) for name in ANATOMY_CLASSES}
    for structure_votes in votes:
        members = [i for i, item in enumerate(chain) if item.instance.structure == structure_votes.structure]
        centroids_mm = np.array([chain[index].instance.centroid_mm for index in members])
        lookup_table = np.array([*(values[index] for index in members), 0], np.uint8)
        nearest = assign_votes(structure_votes.centroids_mm, centroids_mm)
        owners[structure_votes.structure][tuple(structure_votes.indices.T)] = lookup_table[nearest]
    min_sacrum_mm3 = (_MIN_SACRUM_MM3 if chain else _MIN_LONE_SACRUM_MM3) * volume_scale
    _claim_main_components(owners["sacrum"], masks["sacrum"], SACRUM, min_sacrum_mm3)
    if chain:
        _claim_main_components(owners["canal"], masks["canal"], CANAL, 0)

    labels = np.zeros(highest.shape, np.uint8)
    for name in ANATOMY_CLASSES:
        np.maximum(labels, owners[name] * masks[name].voxels, out=labels)
    flags = [order_flag] if order_flag else []
    if not withhold_names:
        flags += collect_level_flags(chain, values, has_sacrum=bool(owners["sacrum"].any()))
    confidences = {value: confidence for value, (_, confidence) in zip(values, levels, strict=True)}
    return DecodedAnatomy(Volume(labels, outputs.affine), probabilities, owners, confidences, tuple(flags))


def _claim_main_components(owner: Array, mask: Volume, label: int, min_volume_mm3: float) -> None:
    """Set `owner` to `label` on and next to the large connected components of `mask`."""
    box = compute_bounding_box(mask.voxels, 1)
    if box is None:
        return
    components, _ = ndimage.label(mask.voxels[box], np.ones((3, 3, 3)))
    volumes_mm3 = np.bincount(components[mask.voxels[box]]) * mask.voxel_mm3
    is_kept = (volumes_mm3 >= _MIN_COMPONENT_FRACTION * volumes_mm3.max()) & (volumes_mm3 >= min_volume_mm3)
    owner[box] = ndimage.maximum_filter(is_kept[components], 3) * np.uint8(label)
