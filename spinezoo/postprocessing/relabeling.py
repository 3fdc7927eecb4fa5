"""Checking and reassigning the levels of an existing anatomy label map."""

from collections.abc import Sequence
from itertools import pairwise

import numpy as np

from spinezoo.core.errors import InputError
from spinezoo.core.flags import Flag
from spinezoo.core.levels import DISC_OFFSET, UNNAMED_DISC_LABELS, UNNAMED_VERTEBRA_LABELS, VERTEBRA_NAMES
from spinezoo.core.segments import ANATOMY_STRUCTURES, get_level_name
from spinezoo.core.structures import STRUCTURES, StructureName
from spinezoo.imaging.components import Component
from spinezoo.imaging.resampling import HEAD_FOOT_AXIS
from spinezoo.postprocessing.naming import find_level, get_slot_label

_UNNAMED_LABELS = {"vertebra": UNNAMED_VERTEBRA_LABELS, "disc": UNNAMED_DISC_LABELS}
# A disc's voxels are shifted by this distance to find the vertebra above or below it.
_CONTACT_DISTANCE_MM = 10.0
_MIN_CONTACT_FRACTION = 0.2
# A distance between neighbours that exceeds the adjacent ones by this factor spans a missing level.
_GAP_RATIO = 1.6
_UP, _DOWN = -1, 1


def count_levels_from_lowest(
    components: Sequence[Component], lowest_level: str
) -> tuple[dict[int, int], list[Flag]]:
    """Return the new value of each component, counted from `lowest_level`, and a flag for a gap.

    `components` are ordered from the bottom. The levels above a gap are withheld.

    Raises:
        InputError: `lowest_level` is not a level, or there is no instance of its structure.
    """
    structure, sequence, lowest_slot = find_level(lowest_level, ("vertebra", "disc"))
    chain = _select_components(components, structure)
    if not chain:
        raise InputError(
            f"lowest_level={lowest_level!r} names a {structure}, but the label map has no "
            f"{STRUCTURES[structure].plural}. Name the lowest level of a structure that it has."
        )
    # Slots alternate between vertebrae and discs, and increase towards the feet.
    slots = {
        item.label: lowest_slot - 2 * index for index, item in enumerate(chain[: _find_first_gap(chain)])
    }
    for disc in _select_components(components, "disc"):
        for direction in (_UP, _DOWN):
            vertebra = _find_adjacent_vertebra(disc, direction)
            if structure == "vertebra" and vertebra in slots:
                slots.setdefault(disc.label, slots[vertebra] - direction)
            elif structure == "disc" and vertebra and disc.label in slots:
                slots.setdefault(vertebra, slots[disc.label] + direction)
    named = {label: get_slot_label(sequence, slot) for label, slot in slots.items()}
    mapping = assign_unnamed_labels(components, named)
    withheld = tuple(mapping[item.label] for item in chain if item.label not in slots)
    message = "The spacing along the column suggests a missing level, so the levels above it are withheld."
    return mapping, [Flag("gap_in_column", message, withheld)] if withheld else []


def assign_unnamed_labels(components: Sequence[Component], named: dict[int, int]) -> dict[int, int]:
    """Return the new value of each of `components`, which are ordered from the bottom.

    A vertebra or disc gets its value in `named`, or else the next value without a level.
    """
    unused = {structure: iter(values) for structure, values in _UNNAMED_LABELS.items()}
    mapping = {}
    for component in components:
        label, structure = component.label, ANATOMY_STRUCTURES[component.label]
        mapping[label] = (named.get(label) or next(unused[structure], 0)) if structure in unused else label
    return mapping


def collect_level_conflicts(components: Sequence[Component]) -> list[Flag]:
    """Return a flag if a named disc lies below a vertebra of another level."""
    present, clauses, concerned = [component.label for component in components], [], set()
    for disc in _select_components(components, "disc"):
        level, vertebra = get_level_name(disc.label, present), _find_adjacent_vertebra(disc, _UP)
        if level and vertebra in VERTEBRA_NAMES and vertebra != disc.label - DISC_OFFSET:
            clauses.append(f"{level} lies below {VERTEBRA_NAMES[vertebra]}")
            concerned |= {disc.label, vertebra}
    message = (
        f"The levels of discs and vertebrae disagree: {', '.join(clauses)}. "
        "Correct the labels, or pass lowest_level to count all levels again."
    )
    return [Flag("level_conflict", message, tuple(sorted(concerned)))] if clauses else []


def _select_components(components: Sequence[Component], structure: StructureName) -> list[Component]:
    return [component for component in components if ANATOMY_STRUCTURES[component.label] == structure]


def _find_adjacent_vertebra(disc: Component, direction: int) -> int:
    """Return the label of the vertebra above or below `disc`, or 0 if there is none."""
    label_map = disc.label_map
    indices = np.argwhere(disc.mask) + [side.start for side in disc.box]
    indices[:, HEAD_FOOT_AXIS] += direction * int(
        np.ceil(_CONTACT_DISTANCE_MM / label_map.spacing[HEAD_FOOT_AXIS])
    )
    inside = indices[(indices >= 0).all(1) & (indices < label_map.shape).all(1)]
    counts = np.bincount(label_map.voxels[tuple(inside.T)], minlength=1)
    counts *= [ANATOMY_STRUCTURES.get(label) == "vertebra" for label in range(len(counts))]
    return int(counts.argmax()) if counts.max() >= _MIN_CONTACT_FRACTION * len(indices) else 0


def _find_first_gap(chain: Sequence[Component]) -> int:
    """Return the index of the first component that lies above a missing level, or `len(chain)`."""
    distances = [float(np.linalg.norm(a.centroid_mm - b.centroid_mm)) for a, b in pairwise(chain)]
    for index, distance in enumerate(distances):
        adjacent = distances[max(index - 2, 0) : index] + distances[index + 1 : index + 3]
        if adjacent and distance > _GAP_RATIO * np.median(adjacent):
            return index + 1
    return len(chain)
