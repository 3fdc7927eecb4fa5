"""The sagittal translation of one vertebra on the next."""

from collections.abc import Mapping

import numpy as np

from spinezoo.analysis.annotations import Annotation, annotate_length
from spinezoo.analysis.disc_shape import DiscGeometry
from spinezoo.analysis.end_plates import EndPlate
from spinezoo.analysis.frame import SUPERIOR, normalize_vector

# The middle of a disc's own end plate is within this fraction of the disc's depth from its centre.
_MAX_PLATE_DISTANCE = 0.5


def find_adjacent_plate(disc: DiscGeometry, plates: Mapping[int, EndPlate]) -> int | None:
    """Return the key of the end plate in `plates` that borders `disc`, or None."""
    distances = {}
    for label, plate in plates.items():
        offset = disc.frame.map_to_local(plate.middle)
        # A slip displaces the plate within the disc's plane, so that distance counts for less.
        distances[label] = np.hypot(offset[SUPERIOR], np.linalg.norm(offset[:SUPERIOR]) / 2)
    nearest = min(distances, key=distances.__getitem__, default=None)
    return nearest if nearest and distances[nearest] < _MAX_PLATE_DISTANCE * disc.depth_mm else None


def measure_slip(disc_label: int, below: EndPlate, above: EndPlate) -> Annotation:
    """Return the offset between the plates' posterior corners along their bisector; positive is anterior."""
    normal = normalize_vector(below.normal + above.normal)
    anterior = sum(normalize_vector(plate.anterior - plate.posterior) for plate in (below, above))
    anterior = normalize_vector(anterior - (anterior @ normal) * normal)
    slip = float((above.posterior - below.posterior) @ anterior)
    return annotate_length("slip_mm", slip, disc_label, below.posterior, below.posterior + slip * anterior)
