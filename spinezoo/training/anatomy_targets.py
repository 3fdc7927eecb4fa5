"""Targets for a model with offset and level heads. It does not import Keras.

The user's mask decides the structures that it labels. The starting model's own prediction (a pseudo-label)
supplies the other structures, and the instances and levels that the mask does not state, so that training
does not erase them.
"""

from collections.abc import Collection

import numpy as np
from scipy import ndimage
from skimage.segmentation import expand_labels

from spinezoo.core.levels import DISC_OFFSET, LEVEL_COUNT, UNNAMED_DISC_LABELS, UNNAMED_VERTEBRA_LABELS
from spinezoo.core.segments import ANATOMY_STRUCTURES
from spinezoo.core.structures import STRUCTURES
from spinezoo.imaging.components import extract_components, extract_components_from_bottom
from spinezoo.imaging.label_map import list_label_values
from spinezoo.imaging.resampling import HEAD_FOOT_AXIS
from spinezoo.imaging.volume import Array, Volume, compute_bounding_box
from spinezoo.models.class_names import RING_CLASSES
from spinezoo.models.spec import INSTANCE_CLASSES, ModelSpec
from spinezoo.training.cases import CODE_COUNT, NO_LEVEL, Legend
from spinezoo.training.inspection import is_column
from spinezoo.training.redundant import INNER_RING, OUTER_RING, compute_rings

# A case's codes are the values of an anatomy label map, and these.
_RING_CODES = {OUTER_RING: 250, INNER_RING: 251}
_FOREGROUND_WITHOUT_INSTANCE, _ANY_UNLABELLED_CLASS, _UNKNOWN = 252, 253, 255
_RING_THICKNESS_MM = (1.6, 3.0)
_UNNAMED_LABELS = {"vertebra": UNNAMED_VERTEBRA_LABELS, "disc": UNNAMED_DISC_LABELS}
# A mask voxel joins the nearest predicted instance within this distance.
_MAX_INSTANCE_DISTANCE_MM = 6.0
_MIN_INSTANCE_VOLUME_MM3 = 300.0
# A mask's instance takes the level of a predicted one that covers this fraction of it.
_MIN_MATCH_FRACTION = 0.3
_MAX_OMITTED_OVERLAP = 0.1
_MIN_RELIABLE_RECALL = 0.3


def encode_numbered_mask(
    mask: Volume, prediction: Array, spec: ModelSpec, is_complete: bool
) -> tuple[Array, Legend]:
    """Return the codes and legend for `mask`, an anatomy label map.

    Args:
        prediction: The starting model's anatomy label map, on the grid of `mask`.
        is_complete: Whether the mask labels every vertebra in view. SPIDER and VerSe omit some at the ends.
    """
    structures = {ANATOMY_STRUCTURES[value] for value in list_label_values(mask.voxels)}
    structures = structures if "disc" in structures else structures | {"vertebra"}
    codes = _merge_prediction(mask.voxels, prediction, structures)
    if not is_complete:
        omitted = _find_omitted_instances(mask, prediction)
        codes[np.isin(prediction, omitted) & (codes == _ANY_UNLABELLED_CLASS)] = _UNKNOWN
    return _add_rings(mask.with_voxels(codes), spec), _build_legend(spec, structures)


def encode_structure_mask(mask: Volume, prediction: Array, spec: ModelSpec) -> tuple[Array, Legend]:
    """Return the codes and legend for `mask`, which is above 0 on the model's own structure only."""
    predicted = prediction * _build_structure_table([spec.structure])[prediction]
    components = extract_components_from_bottom(mask)
    if len(components) > 1 and is_column(components):
        labels = _match_instances(mask.voxels, predicted, spec.structure)
    else:
        labels = _split_into_instances(mask.with_voxels(mask.voxels > 0), predicted, spec.structure)
    codes = _merge_prediction(labels, prediction, [spec.structure])
    return _add_rings(mask.with_voxels(codes), spec), _build_legend(spec, [spec.structure])


def _merge_prediction(labels: Array, prediction: Array, structures: Collection[str]) -> Array:
    """Fill the background of `labels` with the predicted values of everything but `structures`."""
    inside, is_labelled = labels > 0, _build_structure_table(structures)
    # Where the model misses most of the mask, its prediction of the other structures is no better.
    is_reliable = np.count_nonzero(is_labelled[prediction[inside]]) >= _MIN_RELIABLE_RECALL * inside.sum()
    table = np.where(is_labelled | (not is_reliable), _ANY_UNLABELLED_CLASS, np.arange(CODE_COUNT))
    return np.where(inside, labels, table.astype(np.uint8)[prediction])


def _find_omitted_instances(mask: Volume, prediction: Array) -> list[int]:
    """Return the predicted instances that lie beyond the ends of the labelled column."""
    is_instance = _build_structure_table(INSTANCE_CLASSES)
    heights = [c.position_mm[HEAD_FOOT_AXIS] for c in extract_components(mask) if is_instance[c.label]]
    return [
        component.label
        for component in extract_components(mask.with_voxels(prediction))
        if is_instance[component.label]
        and not min(heights, default=0) < component.position_mm[HEAD_FOOT_AXIS] < max(heights, default=0)
        and np.mean(mask.voxels[prediction == component.label] > 0) < _MAX_OMITTED_OVERLAP
    ]


def _match_instances(instances: Array, predicted: Array, structure: str) -> Array:
    """Give each value of `instances` the predicted label that covers most of it, or else an unnamed one."""
    inside = instances > 0
    values, rows = np.unique(instances[inside], return_inverse=True)
    overlaps = np.bincount(rows * CODE_COUNT + predicted[inside], minlength=len(values) * CODE_COUNT)
    fractions = overlaps.reshape(-1, CODE_COUNT) / np.bincount(rows)[:, None]
    fractions[:, 0] = 0
    matches = fractions.argmax(1)
    is_matched = (fractions.max(1) >= _MIN_MATCH_FRACTION) & (np.bincount(matches)[matches] == 1)
    matches[~is_matched] = _list_unused_labels(structure, matches[is_matched], np.sum(~is_matched))
    labels = np.zeros_like(predicted)
    labels[inside] = matches[rows]
    return labels


def _split_into_instances(mask: Volume, predicted: Array, structure: str) -> Array:
    """Give each true voxel of `mask` the nearest predicted label."""
    labels = np.zeros_like(predicted)
    if not (box := compute_bounding_box(mask.voxels)):
        return labels
    inside = mask.voxels[box]
    nearest = expand_labels(predicted[box], _MAX_INSTANCE_DISTANCE_MM, mask.spacing) * inside
    remainder = inside & (nearest == 0)
    nearest[remainder] = _FOREGROUND_WITHOUT_INSTANCE
    # Discs do not touch, so a component that the model missed altogether is one of them.
    if STRUCTURES[structure].separation == "chain":
        components, _ = ndimage.label(inside, np.ones((3, 3, 3)))
        sizes = np.bincount(components.ravel())
        is_missed = np.bincount(components[remainder], minlength=len(sizes)) == sizes
        missed = np.flatnonzero(is_missed & (sizes * mask.voxel_mm3 >= _MIN_INSTANCE_VOLUME_MM3))
        unused = _list_unused_labels(structure, np.unique(nearest), len(missed))
        for component, label in zip(missed, unused, strict=True):
            nearest[components == component] = label
    labels[box] = nearest
    return labels


def _list_unused_labels(structure: str, used: Array, count: int) -> list[int]:
    """Return `count` labels for instances without a level. Any beyond those available are not instances."""
    unused = [label for label in _UNNAMED_LABELS[structure] if label not in used]
    return (unused + [_FOREGROUND_WITHOUT_INSTANCE] * count)[:count]


def _add_rings(codes: Volume, spec: ModelSpec) -> Array:
    """Add the redundant labels to the background around the model's structure, if it has ring classes."""
    if RING_CLASSES[0] not in spec.classes:
        return codes.voxels
    is_foreground = _build_structure_table([spec.structure])
    is_foreground[_FOREGROUND_WITHOUT_INSTANCE] = True
    rings = compute_rings(codes.with_voxels(is_foreground[codes.voxels]), _RING_THICKNESS_MM)
    is_background = codes.voxels == 0
    for ring, code in _RING_CODES.items():
        codes.voxels[is_background & (rings == ring)] = code
    return codes.voxels


def _build_legend(spec: ModelSpec, structures: Collection[str]) -> Legend:
    """Return the legend of a mask that labels `structures`. A class that the model lacks is background."""
    indices = {name: index for index, name in enumerate(spec.classes)}
    legend = Legend.create(len(spec.classes))
    legend.define(0, [0])
    for value, structure in ANATOMY_STRUCTURES.items():
        is_instance = structure in INSTANCE_CLASSES and structure in indices
        vertebra = value % DISC_OFFSET if value < UNNAMED_VERTEBRA_LABELS.start else 0
        legend.define(
            value,
            [indices.get(structure, 0)],
            is_instance=is_instance,
            levels=vertebra - 1 if is_instance and 1 <= vertebra <= LEVEL_COUNT else NO_LEVEL,
            is_focus=structure in structures and structure in indices,
        )
    for name, code in zip(RING_CLASSES, _RING_CODES.values(), strict=True):
        legend.define(code, [indices.get(name, 0)])
    legend.define(_FOREGROUND_WITHOUT_INSTANCE, spec.foreground_indices, is_focus=True)
    legend.define(_ANY_UNLABELLED_CLASS, [index for name, index in indices.items() if name not in structures])
    return legend


def _build_structure_table(structures: Collection[str]) -> Array:
    """Return a boolean table that is true at the anatomy label values of `structures`."""
    return np.array([ANATOMY_STRUCTURES.get(value) in structures for value in range(CODE_COUNT)])
