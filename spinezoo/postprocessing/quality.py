"""Quality flags and the doubt score, from the network's uncertainty and from anatomy."""

from collections.abc import Iterable, Sequence

import numpy as np

from spinezoo.core.flags import WRONG_ORIENTATION, Flag
from spinezoo.core.structures import STRUCTURES
from spinezoo.imaging.components import Component
from spinezoo.imaging.resampling import FRONT_BACK_AXIS, HEAD_FOOT_AXIS, LEFT_RIGHT_AXIS
from spinezoo.postprocessing.probabilities import Probabilities

# A model with heads predicts partial-volume fractions, so its boundary voxels are never certain.
_MAX_UNCERTAINTY, _MAX_UNCERTAINTY_WITH_HEADS = 0.55, 1.0
# The weight of each flag in the doubt. Good scans often lack the sacrum or crop the sides of the spine.
_FLAG_WEIGHTS = {
    "nothing_found": 3.0,
    WRONG_ORIENTATION: 2.0,
    "no_sacrum": 0.1,
    "uncertain_level": 0.1,
    "cut_by_field_of_view": 0.05,
    "unusual_size": 0.2,
}
_DEFAULT_FLAG_WEIGHT = 0.5
_USUAL_SIZE_RATIOS = (0.3, 2.2)
_MAX_COUNT = 25


def compute_uncertainty(components: Sequence[Component], probabilities: Probabilities) -> float:
    """Return the undecided volume as a fraction of that of `components`; 0 if every voxel is certain."""
    foreground = probabilities.foreground.voxels
    likely = foreground[foreground > 0.1]
    voxel_count = sum(np.count_nonzero(component.mask) for component in components)
    return float(min((4 * likely * (1 - likely)).sum() / voxel_count, 1.5)) if voxel_count else 0.0


def collect_quality_flags(
    components: Sequence[Component], labels: Sequence[int], probabilities: Probabilities
) -> list[Flag]:
    """Return the flags for the instances of the model's structure.

    `components` are ordered from the bottom, and `labels` has the value of each in the result.
    """
    structure = STRUCTURES[probabilities.spec.structure]
    if not components:
        advice = "Check that the scan shows them and that its header is right."
        return [Flag("nothing_found", f"No {structure.plural} were found. {advice}")]
    flags = []
    max_uncertainty = _MAX_UNCERTAINTY_WITH_HEADS if probabilities.spec.heads else _MAX_UNCERTAINTY
    if compute_uncertainty(components, probabilities) > max_uncertainty:
        flags.append(
            Flag("uncertain", "The network is uncertain about much of the mask. Review the overlay.")
        )
    if not structure.level_names:
        return flags
    foreground, count = probabilities.foreground, len(components)
    height_mm = foreground.shape[HEAD_FOOT_AXIS] * foreground.spacing[HEAD_FOOT_AXIS]
    if not min(height_mm / 60, 4) <= count <= _MAX_COUNT:
        message = f"The number of {structure.plural}, {count}, is unusual for {height_mm:.0f} mm of scan."
        flags.append(Flag("unusual_count", message))
    if outliers := _find_size_outliers(components):
        message = f"A {structure.noun} differs greatly in size from its neighbours."
        flags.append(Flag("unusual_size", message, tuple(labels[index] for index in outliers)))
    if sum(c.touches_boundary[[LEFT_RIGHT_AXIS, FRONT_BACK_AXIS]].any() for c in components) > count / 2:
        flags.append(Flag("cut_by_field_of_view", f"The scan crops the sides of most {structure.plural}."))
    return flags


def compute_doubt(
    components: Sequence[Component], probabilities: Probabilities, flags: Iterable[Flag]
) -> float:
    """Return the score by which scans are ranked for review."""
    flag_weight = sum(_FLAG_WEIGHTS.get(flag.code, _DEFAULT_FLAG_WEIGHT) for flag in flags)
    return compute_uncertainty(components, probabilities) + flag_weight


def _find_size_outliers(components: Sequence[Component]) -> list[int]:
    """Return the indices of the complete instances whose volume differs greatly from their neighbours'."""
    volumes = {
        i: c.volume_mm3 for i, c in enumerate(components) if not c.touches_boundary[HEAD_FOOT_AXIS].any()
    }
    outliers = []
    for index, volume in volumes.items():
        others = [volumes[index + step] for step in (-2, -1, 1, 2) if index + step in volumes]
        if len(others) > 1 and not _USUAL_SIZE_RATIOS[0] < volume / np.median(others) < _USUAL_SIZE_RATIOS[1]:
            outliers.append(index)
    return outliers
