"""Level names for a model without heads: counted up an unbroken chain from the sacrum."""

import itertools

import numpy as np

from spinezoo.core.errors import InputError
from spinezoo.core.flags import Flag
from spinezoo.core.structures import STRUCTURES
from spinezoo.imaging.components import Component
from spinezoo.imaging.resampling import HEAD_FOOT_AXIS
from spinezoo.postprocessing.probabilities import Probabilities

_MIN_SCAN_BELOW_DISC_MM = 25
_MIN_SACRUM_MM3 = 20_000
_MAX_STEP_MM, _STEP_RATIOS = 52, (0.62, 1.42)


def validate_lowest_level(lowest_level: str | None, structure: str) -> None:
    """Raise `InputError` unless `lowest_level` is None or a level of `structure`."""
    names = STRUCTURES[structure].level_names
    if lowest_level is not None and lowest_level not in names:
        expected = f"Expected one of {', '.join(names)}" if names else "This model names no levels"
        raise InputError(f"lowest_level={lowest_level!r} is invalid. {expected}.")


def name_levels(
    components: list[Component], probabilities: Probabilities, lowest_level: str | None
) -> tuple[list[str | None], list[Flag]]:
    """Return a name or None for each of `components`, from the bottom, and flags that explain any None."""
    structure = STRUCTURES[probabilities.spec.structure]
    names: list[str | None] = [None] * len(components)
    if structure.separation not in _RULES or not components:
        return names, []
    is_anchored, count_complete = _RULES[structure.separation]
    flags, count = [], count_complete(components)
    if (gap := _find_first_gap(components)) is not None:
        count = min(count, gap) if lowest_level else 0
        message = (
            f"The spacing is irregular above label {gap}, as if a {structure.noun} were missed, split or "
            "fused. Names that depend on it are withheld."
        )
        flags.append(Flag("gap_in_column", message))
    if lowest_level is None and not is_anchored(components, probabilities):
        count = 0
        message = f"The sacrum is not detected below the lowest {structure.noun}, so levels are not named."
        flags.append(Flag("no_sacrum", f"{message} Pass lowest_level to name them."))
    start = structure.level_names.index(lowest_level) if lowest_level else 0
    counted = structure.level_names[start : start + count]
    names[: len(counted)] = counted
    return names, flags


def _find_first_gap(components: list[Component]) -> int | None:
    """Return the number of components below the first step that is much longer or shorter than others."""
    steps_mm = np.linalg.norm(np.diff([component.position_mm for component in components], axis=0), axis=1)
    for index, step_mm in enumerate(steps_mm):
        # Truncation moves a centroid towards its neighbour.
        is_truncated = any(c.touches_boundary[HEAD_FOOT_AXIS].any() for c in components[index : index + 2])
        others = np.delete(steps_mm, index)[max(index - 2, 0) : index + 2]
        ratio = step_mm / np.median(others) if others.size else 1
        if (
            step_mm > _MAX_STEP_MM
            or ratio > _STEP_RATIOS[1]
            or (ratio < _STEP_RATIOS[0] and not is_truncated)
        ):
            return index + 1
    return None


def _count_below_slivers(components: list[Component]) -> int:
    """Slivers at the top edge may be the arch of one vertebra and the body of another, in either order."""
    for index, (lower, upper) in enumerate(itertools.pairwise(components), 1):
        if upper.touches_boundary[HEAD_FOOT_AXIS, 0] and (
            upper.volume_mm3 < lower.volume_mm3 / 2 or lower.touches_boundary[HEAD_FOOT_AXIS, 0]
        ):
            return index
    return len(components)


def _is_disc_anchored(components: list[Component], probabilities: Probabilities) -> bool:
    lumbosacral, foreground = probabilities.get_class("lumbosacral disc"), probabilities.foreground
    if lumbosacral is None or len(components) < 2:
        return False
    lowest, *others = (c.compute_mean(lumbosacral) / c.compute_mean(foreground.voxels) for c in components)
    below_mm = (foreground.shape * foreground.spacing - components[0].position_mm)[HEAD_FOOT_AXIS]
    return bool(lowest > 0.75 and max(others) < 0.35 and below_mm > _MIN_SCAN_BELOW_DISC_MM)


def _is_vertebra_anchored(components: list[Component], probabilities: Probabilities) -> bool:
    sacrum, foreground = probabilities.get_class("sacrum"), probabilities.foreground
    if sacrum is None or len(components) < 2:
        return False
    lowest, second = components[:2]
    x, z, y = lowest.box
    below = sacrum[x, (z.start + z.stop) // 2 : z.stop + round(20 / foreground.spacing[HEAD_FOOT_AXIS]), y]
    # A vertebra that has some probability of being sacrum may be transitional or misclassified.
    return bool(
        0.7 < lowest.volume_mm3 / second.volume_mm3 < 1.4
        and (below > 0.8).sum() * foreground.voxel_mm3 > _MIN_SACRUM_MM3
        and lowest.compute_mean(sacrum) < 0.05
    )


# By `Structure.separation`: the test for the sacrum, and the number of components that can be named.
_RULES = {"chain": (_is_disc_anchored, len), "watershed": (_is_vertebra_anchored, _count_below_slivers)}
