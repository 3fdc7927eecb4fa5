"""The CT attenuation of the trabecular core of a vertebral body."""

from typing import NamedTuple

import numpy as np
from scipy import ndimage

from spinezoo.imaging.components import Component
from spinezoo.imaging.volume import Volume, expand_box

_SAMPLE_STEP_MM = 1.5
# Half the thickness of the smallest body. A truncated vertebra must be thicker than any arch.
_MIN_BODY_RADIUS_MM = 3.5
_MIN_TRUNCATED_BODY_RADIUS_MM = 8.0
# For each attenuation (HU), the largest fraction of a core without an implant that exceeds it.
_MAX_DENSE_FRACTIONS = {1000: 0.1, 1400: 0.02}
# No tissue reaches this attenuation (HU), so it marks metal beside the core too.
_METAL_HU = 2500


class CoreAttenuation(NamedTuple):
    """Statistics in Hounsfield units, and whether metal or cement invalidates them."""

    mean: float
    median: float
    standard_deviation: float
    has_implant: bool


def measure_core_attenuation(vertebra: Component, scan: Volume) -> CoreAttenuation | None:
    """Measure the connected region that is at least half as deep in `vertebra` as its deepest point.

    `scan` is on the grid of `vertebra.label_map`. Return None if the body is not in view.
    """
    spacing = scan.spacing.round(3)
    strides = np.maximum(_SAMPLE_STEP_MM // spacing, 1).astype(int)
    subsample = tuple(slice(None, None, stride) for stride in strides)
    mask = vertebra.padded_mask.voxels[subsample]
    if mask.all():
        return None
    depth = ndimage.distance_transform_edt(mask, spacing * strides)
    deepest = np.unravel_index(depth.argmax(), depth.shape)
    radius = depth[deepest]
    if radius < (_MIN_TRUNCATED_BODY_RADIUS_MM if vertebra.touches_boundary.any() else _MIN_BODY_RADIUS_MM):
        return None
    regions, _ = ndimage.label(depth > radius / 2)
    image = scan.voxels[vertebra.padded_box][subsample]
    values = image[regions == regions[deepest]].astype(np.float64)
    values = values[np.isfinite(values)]
    if not values.size:
        return None
    # A mask may exclude a screw, so metal is also searched for in the cube around the inscribed sphere.
    margin = np.ceil(radius / (spacing * strides)).astype(int)
    cube = expand_box(tuple(slice(index, index + 1) for index in deepest), margin, depth.shape)
    has_implant = (image[cube] >= _METAL_HU).any() or any(
        (values > attenuation).mean() > fraction for attenuation, fraction in _MAX_DENSE_FRACTIONS.items()
    )
    return CoreAttenuation(
        float(values.mean()), float(np.median(values)), float(values.std()), bool(has_implant)
    )
