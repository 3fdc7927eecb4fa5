"""The scattered axial CT slices of HFValid."""

from pathlib import Path
from typing import NamedTuple

import numpy as np

from spinezoo.imaging.volume import Array, Volume

# Rows run sideways and columns from front to back; the true spacing is lost.
_AFFINE = np.array([[1.6, 0, 0, 0], [0, 0, -1.6, 0], [0, -1.6, 0, 0], [0, 0, 0, 1]])


class Slice(NamedTuple):
    scan: Volume
    mask: Array
    is_at_hip: bool


def read_slices(path: Path) -> list[Slice]:
    """Return a patient's slices as one-slice volumes. The hip end is the top quarter of the labelled ones."""
    with np.load(path) as patient:
        order = np.argsort(patient["slice_index"])
        images, masks = patient["image"][order, :, None], patient["label"][order, :, None] > 0
    labelled = np.flatnonzero(masks.any((1, 2, 3)))
    hip_end = labelled[len(labelled) * 3 // 4 :]
    return [Slice(Volume(images[i], _AFFINE), masks[i], i in hip_end) for i in range(len(images))]
