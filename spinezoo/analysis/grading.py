"""Pfirrmann grades of lumbar discs."""

from dataclasses import replace
from typing import Protocol

import numpy as np

from spinezoo.analysis.disc_features import compute_disc_features
from spinezoo.analysis.disc_shape import DiscGeometry
from spinezoo.analysis.records import DiscMeasurements
from spinezoo.analysis.signal import SignalLevels
from spinezoo.core.levels import DISC_SEQUENCE
from spinezoo.imaging.volume import Array, Volume

# The levels that the grader was trained on, with those of the anatomical variants.
_GRADED_LEVELS = frozenset(
    [*DISC_SEQUENCE[: DISC_SEQUENCE.index("T9-T10") + 1], "L5-L6", "L6-S1", "T12-T13", "T13-L1"]
)
# A disc without a level is graded if it is at least this deep, which excludes cervical discs.
_MIN_UNNAMED_DEPTH_MM = 24.0
# An expected value is biased towards the middle grade. This factor, from cross-validation, undoes that.
_SPREAD_FACTOR = 1.15


class Grader(Protocol):
    """Maps the feature vector of a disc to the probabilities of Pfirrmann grades 1 to 5."""

    def __call__(self, features: Array, /) -> Array: ...


def select_grade_index(probabilities: Array) -> Array:
    """Return the index, on the last axis, that is nearest to the expected grade after `_SPREAD_FACTOR`."""
    indices = np.arange(probabilities.shape[-1])
    middle = indices.mean()
    spread = middle + _SPREAD_FACTOR * (probabilities @ indices - middle)
    return np.asarray(np.rint(spread).clip(0, indices[-1]), int)


def add_pfirrmann_grade(
    record: DiscMeasurements,
    geometry: DiscGeometry,
    image: Volume,
    levels: SignalLevels,
    grader: Grader,
) -> DiscMeasurements:
    """Return `record` with its grade, if the scan is T2 and the grader covers its level."""
    is_covered = (
        record.level in _GRADED_LEVELS if record.level else geometry.depth_mm >= _MIN_UNNAMED_DEPTH_MM
    )
    if levels.sequence != "T2" or levels.fluid is None or record.middle_height_mm is None or not is_covered:
        return record
    probabilities = grader(compute_disc_features(geometry, image, levels))
    index = int(select_grade_index(probabilities))
    return replace(record, pfirrmann_grade=index + 1, pfirrmann_probability=float(probabilities[index]))
