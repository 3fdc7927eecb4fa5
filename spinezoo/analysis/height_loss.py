"""Vertebral height loss, and Genant's grades of it."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from spinezoo.imaging.volume import Array

# Genant et al. (1993): grade 1 is a loss of 20-25%, grade 2 of 25-40% and grade 3 of more.
_GENANT_THRESHOLDS = (0.2, 0.25, 0.4)


class HeightLoss(NamedTuple):
    """The fields of `VertebraMeasurements` that describe a fracture."""

    height_loss_fraction: float
    neighbor_height_loss_fraction: float | None
    genant_grade: int


def compute_height_loss(heights: Array, neighbor_heights: Sequence[Array]) -> HeightLoss:
    """Return the height loss of a body from its anterior, middle and posterior `heights`.

    `neighbor_heights` has the same three values for each adjacent body that was measured. The
    posterior height is compared only between two of them, because that of L5 is normally low.
    """
    anterior, middle, posterior = heights.tolist()
    own_loss = max(1 - min(anterior, middle) / posterior, 0.0)
    neighbor_loss = None
    if neighbor_heights:
        ratios = heights / np.mean(neighbor_heights, axis=0)
        neighbor_loss = max(1 - float((ratios if len(neighbor_heights) > 1 else ratios[:2]).min()), 0.0)
    loss = max(own_loss, neighbor_loss or 0.0)
    return HeightLoss(own_loss, neighbor_loss, sum(loss >= threshold for threshold in _GENANT_THRESHOLDS))
