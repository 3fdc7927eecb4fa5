"""The label numberings of spine data sets and tools: recognition, and conversion to the anatomy values."""

from collections.abc import Mapping
from dataclasses import dataclass
from itertools import pairwise
from typing import Literal

import numpy as np

from spinezoo.core.errors import InputError
from spinezoo.core.levels import (
    C1,
    C2,
    CANAL,
    DISC_OFFSET,
    L1,
    L5,
    SACRUM,
    T1,
    T12,
    UNNAMED_DISC_LABELS,
    UNNAMED_VERTEBRA_LABELS,
    VERTEBRA_NAMES,
)
from spinezoo.core.segments import ANATOMY_STRUCTURES
from spinezoo.imaging.components import Component, extract_components
from spinezoo.imaging.resampling import HEAD_FOOT_AXIS
from spinezoo.imaging.volume import Array, Volume, compute_bounding_box

type Numbering = Literal["spinezoo", "verse", "spider", "totalsegmentator", "discs", "vertebrae"]

# The anatomy value of each value of a numbering.
NUMBERINGS: dict[Numbering, dict[int, int]] = {
    # 27 is the coccyx in VerSe itself, and S1 in conversions of other data sets.
    "verse": {label: label for label in VERTEBRA_NAMES} | {SACRUM: SACRUM, 27: SACRUM},
    "spinezoo": {label: label for label in ANATOMY_STRUCTURES},
    # SPIDER counts from the lowest vertebra, which it takes to be L5.
    "spider": {1 + index: L5 - index for index in range(L5)}
    | {201 + index: DISC_OFFSET + L5 - index for index in range(L5 - C1)}
    | {100: CANAL},
    # The "total" task of version 2. Its spinal cord is not the canal.
    "totalsegmentator": {25: SACRUM, 26: SACRUM} | {27 + index: L5 - index for index in range(L5)},
    # The labels of segment_ivd and segment_spine, which carry no level.
    "discs": dict(enumerate(UNNAMED_DISC_LABELS, 1)),
    "vertebrae": dict(enumerate(UNNAMED_VERTEBRA_LABELS, 1)),
}

_MIN_VOLUME_MM3 = 200.0
_MAX_INSTANCE_LENGTH_MM = 90.0
# The centroid of a truncated vertebra can lie this far on the wrong side of its neighbour's.
_ORDER_TOLERANCE_MM = 10.0
_MIN_SPACING_MM = 4.0
# A value outside the numbering is tolerated only this far from every vertebra and disc.
_MIN_UNRELATED_DISTANCE_MM = 55.0
# The typical adult distance from a vertebra to the next, and the accepted ratio to it.
_SPACING_MM = {C2: 17.0, T1 - 1: 17.0, T1: 20.0, T12: 30.0, L1: 33.0, L5: 35.0}
_MIN_SPACING_RATIO, _MAX_SPACING_RATIO = 0.78, 1.3
# Thickness divided by spacing: about 0.3 for discs and 0.75 for vertebrae.
_MAX_DISC_FILL, _MIN_VERTEBRA_FILL = 0.5, 0.55
# With its dens, C2 is at least this many times as long as the vertebrae below it.
_MIN_C2_RATIO = 1.15
# A numbering that counts instances starts at 1, unless its first few were deleted.
_MAX_FIRST_INDEX = 3
_MAX_INDEX_GAP = 4


@dataclass(frozen=True)
class _Region:
    """The voxels of one value. Lengths are along the head-foot axis."""

    value: int
    position_mm: Array
    length_mm: float
    thickness_mm: float


def convert_to_anatomy_labels(labels: Volume, numbering: Numbering) -> Volume:
    """Return `labels` with the anatomy values. Values outside `numbering` become 0."""
    return map_label_values(labels, get_value_mapping(numbering))


def get_value_mapping(numbering: Numbering) -> dict[int, int]:
    """Return the anatomy value of each value of `numbering`."""
    if numbering not in NUMBERINGS:
        raise InputError(f"numbering={numbering!r} is not valid. Expected one of {', '.join(NUMBERINGS)}.")
    return NUMBERINGS[numbering]


def map_label_values(labels: Volume, mapping: Mapping[int, int]) -> Volume:
    """Return uint8 `labels` with each key of `mapping` replaced by its value, and other values by 0."""
    lookup_table = np.zeros(1 << 16, np.uint8)
    lookup_table[list(mapping)] = list(mapping.values())
    mapped = np.zeros_like(labels.voxels, np.uint8)
    if box := compute_bounding_box(labels.voxels):
        mapped[box] = lookup_table[labels.voxels[box]]
    return labels.with_voxels(mapped)


def detect_numbering(labels: Volume) -> Numbering | None:
    """Return the numbering that the values and their geometry agree with, or None if there is none."""
    return _match_numbering(_summarize_regions(labels))


def require_numbering(labels: Volume, name: str) -> Numbering:
    """Return the result of `detect_numbering`. `name` is the subject of the error message.

    Raises:
        InputError: No numbering agrees with `labels`.
    """
    regions = _summarize_regions(labels)
    if numbering := _match_numbering(regions):
        return numbering
    cause = _find_contradiction(regions, _select_default_numbering(regions))
    raise InputError(
        f"The numbering of {name} is not recognised: read as spinezoo's or VerSe's, "
        f"{cause}. Correct the labels, or state the numbering with "
        f"numbering= (--numbering): {', '.join(NUMBERINGS)}."
    )


def _match_numbering(regions: list[_Region]) -> Numbering | None:
    if not regions:
        return "spinezoo"
    values = {region.value for region in regions}
    candidates: list[Numbering] = [_select_default_numbering(regions), "totalsegmentator"]
    if min(values) <= _MAX_FIRST_INDEX and any(value == 100 or value > 200 for value in values):
        candidates.insert(0, "spider")
    for numbering in candidates:
        if _find_contradiction(regions, numbering) is None:
            return numbering
    return _match_instance_numbering(regions)


def _select_default_numbering(regions: list[_Region]) -> Numbering:
    """Return "spinezoo" if a value is specific to it, and otherwise "verse", which it extends."""
    specific_values = NUMBERINGS["spinezoo"].keys() - NUMBERINGS["verse"].keys()
    return "spinezoo" if any(region.value in specific_values for region in regions) else "verse"


def _find_contradiction(regions: list[_Region], numbering: Numbering) -> str | None:
    """Return a clause that says why `regions` cannot have `numbering`, or None if they can."""
    mapping = NUMBERINGS[numbering]
    structures = {region.value: ANATOMY_STRUCTURES.get(mapping.get(region.value, 0)) for region in regions}
    instances = [region for region in regions if structures[region.value] in ("vertebra", "disc")]
    column = [region for region in regions if structures[region.value] not in (None, "canal")]
    for region in regions:
        if structures[region.value] is None:
            if not instances:
                return f"value {region.value} has no meaning"
            if _could_be_instance(region, numbering) and _is_near(region, column):
                return f"value {region.value} has no meaning but lies in the spine"
    for region in instances:
        if region.length_mm > _MAX_INSTANCE_LENGTH_MM:
            return (
                f"value {region.value} is {region.length_mm:.0f} mm long, too long for one vertebra or disc"
            )

    # SPINEPS numbers the end plates of vertebra n as 200 + n.
    unnamed = [region.value for region in instances if region.value in UNNAMED_DISC_LABELS]
    if unnamed and UNNAMED_DISC_LABELS.start not in unnamed and all(v - 200 in structures for v in unnamed):
        return f"value {unnamed[0]} is a disc without a level, but matches a vertebra as end plates do"
    vertebrae, discs = (_build_chain(instances, mapping, offset) for offset in (0, DISC_OFFSET))
    chains = [list(vertebrae.values()), list(discs.values())]
    if numbering != "spinezoo":
        chains += [[*chains[0][-1:], region] for region in regions if structures[region.value] == "sacrum"]
    if contradiction := next(filter(None, map(_check_order, chains)), None):
        return contradiction
    if numbering == "totalsegmentator" and vertebrae:
        return _check_spacing(vertebrae, _MIN_SPACING_RATIO)
    # Small values alone may be classes, or instances that are counted from the top.
    if numbering == "verse" and min(vertebrae, default=T1) <= _MAX_FIRST_INDEX:
        return _check_cervical_shape({label: item for label, item in vertebrae.items() if label < T1})
    return None


def _could_be_instance(region: _Region, numbering: Numbering) -> bool:
    # TotalSegmentator labels the cord, muscles and vessels too. In its version 1, 18-24 are vertebrae.
    return numbering != "totalsegmentator" or (
        region.value in range(18, 25) and region.length_mm < _MAX_INSTANCE_LENGTH_MM
    )


def _build_chain(regions: list[_Region], mapping: Mapping[int, int], offset: int) -> dict[int, _Region]:
    """Return the named vertebrae (`offset` 0) or discs by their vertebra's label, from the top."""
    by_label = {mapping[region.value] - offset: region for region in regions}
    return {label: by_label[label] for label in VERTEBRA_NAMES if label in by_label}


def _check_order(chain: list[_Region]) -> str | None:
    steps = np.diff([region.position_mm[HEAD_FOOT_AXIS] for region in chain])
    if steps.size and (steps.min() < -_ORDER_TOLERANCE_MM or np.median(steps) < _MIN_SPACING_MM):
        upper, lower = chain[steps.argmin()], chain[steps.argmin() + 1]
        return f"value {upper.value} should lie above value {lower.value} but does not"
    return None


def _check_spacing(vertebrae: dict[int, _Region], min_ratio: float) -> str | None:
    ratios = [
        np.linalg.norm(region.position_mm - vertebrae[label + 1].position_mm)
        / np.interp(label, list(_SPACING_MM), list(_SPACING_MM.values()))
        for label, region in vertebrae.items()
        if label + 1 in vertebrae
    ]
    first, last = min(vertebrae), max(vertebrae)
    if not ratios:
        return f"value {vertebrae[first].value} has no neighbour, so it may be a class and not a level"
    if not min_ratio <= (ratio := np.median(ratios)) <= _MAX_SPACING_RATIO:
        levels = f"{VERTEBRA_NAMES[first]} to {VERTEBRA_NAMES[last]}"
        return f"it shows {levels}, but they are {ratio:.1f} times the usual distance apart"
    return None


def _check_cervical_shape(vertebrae: dict[int, _Region]) -> str | None:
    if contradiction := _check_spacing(vertebrae, 0.0):
        return contradiction
    if _compute_fill(list(vertebrae.values())) < _MAX_DISC_FILL:
        return "its vertebrae are as thin as discs"
    lengths = [region.length_mm for label, region in vertebrae.items() if C2 < label <= C2 + 2]
    if (
        {C1, C2} <= vertebrae.keys()
        and lengths
        and vertebrae[C2].length_mm < _MIN_C2_RATIO * np.mean(lengths)
    ):
        return "value 2 would be C2, but it has no dens"
    return None


def _match_instance_numbering(regions: list[_Region]) -> Numbering | None:
    """Return "discs" or "vertebrae" if `regions` are a chain of them that is counted from the bottom."""
    values = [region.value for region in regions]
    if (
        len(regions) < 2
        or values[0] > _MAX_FIRST_INDEX
        or max(np.diff(values)) > _MAX_INDEX_GAP
        or values[-1] not in NUMBERINGS["discs"]
        or max(region.length_mm for region in regions) > _MAX_INSTANCE_LENGTH_MM
        or _check_order(regions[::-1])
    ):
        return None
    fill = _compute_fill(regions)
    return "discs" if fill < _MAX_DISC_FILL else "vertebrae" if fill > _MIN_VERTEBRA_FILL else None


def _compute_fill(chain: list[_Region]) -> float:
    """Return the median thickness of the regions of `chain` divided by their median spacing."""
    spacings = [np.linalg.norm(a.position_mm - b.position_mm) for a, b in pairwise(chain)]
    return float(np.median([region.thickness_mm for region in chain]) / np.median(spacings))


def _is_near(region: _Region, others: list[_Region]) -> bool:
    distances = (np.linalg.norm(region.position_mm - other.position_mm) for other in others)
    return bool(min(distances) < _MIN_UNRELATED_DISTANCE_MM)


def _summarize_regions(labels: Volume) -> list[_Region]:
    """Return the regions in ascending order of value, without specks unless there is nothing else."""
    components = extract_components(labels)
    large = [component for component in components if component.volume_mm3 >= _MIN_VOLUME_MM3]
    return [_summarize_region(component) for component in large or components]


def _summarize_region(component: Component) -> _Region:
    spacing = component.label_map.spacing
    column_heights, sagittal_counts = component.mask.sum(HEAD_FOOT_AXIS), component.mask.sum((0, 2))
    profiles = column_heights.sum(1), sagittal_counts, column_heights.sum(0)
    centroid = np.array(
        [
            side.start + np.average(np.arange(len(profile)), weights=profile)
            for side, profile in zip(component.box, profiles, strict=True)
        ]
    )
    # Quantiles, so that a stray voxel does not count.
    top, bottom = np.searchsorted(sagittal_counts.cumsum() / sagittal_counts.sum(), (0.02, 0.98))
    thickness = np.quantile(column_heights[column_heights > 0], 0.75)
    step_mm = spacing[HEAD_FOOT_AXIS]
    return _Region(component.label, centroid * spacing, (bottom - top + 1) * step_mm, thickness * step_mm)
