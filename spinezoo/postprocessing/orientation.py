"""Detection of a header whose orientation contradicts the anatomy in the image."""

from collections.abc import Callable, Sequence

import numpy as np

from spinezoo.core.flags import WRONG_ORIENTATION, Flag
from spinezoo.core.levels import C1, CANAL, DISC_OFFSET, L6, LEVEL_COUNT
from spinezoo.core.segments import ANATOMY_STRUCTURES
from spinezoo.imaging.components import Component, extract_components
from spinezoo.imaging.resampling import FRONT_BACK_AXIS, HEAD_FOOT_AXIS
from spinezoo.imaging.volume import Volume
from spinezoo.postprocessing.instances import Instance
from spinezoo.postprocessing.probabilities import Probabilities

# The locator's class for a spine that is flipped front to back or head to foot, or lies along another axis.
INVERTED_CLASS = "inverted spine"
# A spine is inverted from this inverted fraction, or where a flip lowers its fraction by the margin. The
# fraction alone is high in necks and single slices, even when they are correctly oriented.
_CERTAIN_FRACTION, _FLIP_MARGIN = 0.9, 0.25
# In a correctly oriented scan the slope is about +1 level in 30 mm.
_MIN_LEVELS_PER_MM = -0.2 / 30
_REVERSE_ORDER = "The levels are in reverse order from head to foot."


def compute_inverted_fraction(coarse: Probabilities) -> float:
    """Return the fraction of the spine in a locator's output that it classifies as inverted."""
    inverted, foreground = coarse.get_class(INVERTED_CLASS), coarse.foreground
    is_spine = foreground.voxels > 0.5
    if inverted is None or not is_spine.any():
        return 0.0
    return float(inverted[is_spine].sum() / foreground.voxels[is_spine].sum())


def check_image_orientation(
    coarse: Probabilities, predict_flipped: Callable[[int], Probabilities]
) -> Flag | None:
    """Return a flag if the locator's output `coarse` shows an inverted spine.

    `predict_flipped(axis)` returns its output for the scan flipped along `axis`.
    """
    fraction = compute_inverted_fraction(coarse)
    if fraction < _FLIP_MARGIN:
        return None
    flipped = (compute_inverted_fraction(predict_flipped(axis)) for axis in (HEAD_FOOT_AXIS, FRONT_BACK_AXIS))
    if fraction < _CERTAIN_FRACTION and not any(0 < other < fraction - _FLIP_MARGIN for other in flipped):
        return None
    return _make_flag("The spine appears flipped front to back or head to foot, or rotated.")


def check_level_order(instances: Sequence[Instance]) -> Flag | None:
    """Return a flag if the level head's outputs for `instances` rise from the feet to the head."""
    volumes_mm3 = np.array([instance.volume_mm3 for instance in instances])
    if np.count_nonzero(volumes_mm3 > 0.3 * volumes_mm3.max(initial=0)) < 3:
        return None
    heights_mm = [instance.position_mm[HEAD_FOOT_AXIS] for instance in instances]
    levels = [instance.level_probabilities @ np.arange(LEVEL_COUNT) for instance in instances]
    (variance, covariance), _ = np.cov(heights_mm, levels, aweights=volumes_mm3)
    return _make_flag(_REVERSE_ORDER) if covariance < _MIN_LEVELS_PER_MM * variance else None


def check_label_orientation(labels: Volume) -> Flag | None:
    """Return a flag if the anatomy label map `labels` has its canal in front or its levels upside down."""
    components = {component.label: component for component in extract_components(labels)}
    discs = [component for label, component in components.items() if ANATOMY_STRUCTURES[label] == "disc"]
    if CANAL in components and sum(_compute_canal_side(components[CANAL], disc) for disc in discs) < 0:
        return _make_flag("The spinal canal lies in front of the discs.")
    for offset in (0, DISC_OFFSET):
        named = [components[label] for label in range(offset + C1, offset + L6 + 1) if label in components]
        if np.sign(np.diff([component.position_mm[HEAD_FOOT_AXIS] for component in named])).sum() < 0:
            return _make_flag(_REVERSE_ORDER)
    return None


def _compute_canal_side(canal: Component, disc: Component) -> int:
    """Return 1 if `canal` is behind `disc`, -1 if it is in front, and 0 if it is not at that height."""
    rows, start = disc.box[HEAD_FOOT_AXIS], canal.box[HEAD_FOOT_AXIS].start
    counts = canal.mask[:, max(rows.start - start, 0) : max(rows.stop - start, 0)].sum((0, 1))
    if not counts.any():
        return 0
    column = canal.box[FRONT_BACK_AXIS].start + np.average(np.arange(len(counts)), weights=counts)
    return int(np.sign(column * canal.label_map.spacing[FRONT_BACK_AXIS] - disc.position_mm[FRONT_BACK_AXIS]))


def _make_flag(finding: str) -> Flag:
    return Flag(
        WRONG_ORIENTATION,
        f"{finding} The orientation in the header is probably wrong, so level names and signed measurements "
        "are withheld. Pass the direction of each axis as orientation (--orientation).",
    )
