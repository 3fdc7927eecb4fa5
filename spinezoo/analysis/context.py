"""What the measurements of all components of one label map share."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from spinezoo.analysis.annotations import convert_to_point
from spinezoo.analysis.frame import compute_anatomical_axes
from spinezoo.core.flags import WRONG_ORIENTATION, Flag
from spinezoo.imaging.components import Component
from spinezoo.imaging.preprocessing import crop_blank_border
from spinezoo.imaging.resampling import NETWORK_ORIENTATION, compute_covering_box
from spinezoo.imaging.volume import Array, Volume


@dataclass(frozen=True, eq=False)
class MeasurementContext:
    """The inputs of a measurement besides the components.

    Attributes:
        scan: The image as the caller gave it.
        image: The image on the grid of the components' label map.
        levels: The level of each label value that has one.
        flags: Their `labels` are values of the same label map.
    """

    scan: Volume
    image: Volume
    levels: Mapping[int, str | None]
    flags: tuple[Flag, ...]

    @cached_property
    def axes(self) -> Array:
        """The right, anterior and superior axes of the scan's grid, as rows."""
        return compute_anatomical_axes(self.image)

    @property
    def has_wrong_orientation(self) -> bool:
        """Whether anterior and posterior, or superior and inferior, may be swapped."""
        return any(flag.code == WRONG_ORIENTATION for flag in self.flags)

    def get_values(self, component: Component) -> Array:
        """Return the image's value at each voxel of `component`."""
        return np.asarray(self.image.voxels[component.box][component.mask])

    def select_flag_codes(self, labels: Collection[int]) -> tuple[str, ...]:
        """Return the distinct codes of the flags that concern the whole scan or any of `labels`."""
        selected = (flag for flag in self.flags if not flag.labels or set(flag.labels).intersection(labels))
        return tuple(dict.fromkeys(flag.code for flag in selected))

    def measure_common_fields(self, component: Component, related: Collection[int] = ()) -> dict[str, Any]:
        """Return the fields of `Measurements`. The record also gets the flags of the `related` labels."""
        truncated, volume = bool(component.touches_boundary.any()), component.volume_mm3
        return {
            "label": component.label,
            "level": self.levels.get(component.label),
            "centroid_mm": convert_to_point(component.centroid_mm),
            "volume_mm3": None if truncated else volume,
            "visible_volume_mm3": volume,
            "truncated": truncated,
            "flags": self.select_flag_codes([component.label, *related]),
        }


def remove_padding(labels: Volume, scan: Volume) -> tuple[Volume, Volume]:
    """Return both volumes reoriented and without a blank border, which is outside the field of view."""
    labels, scan = labels.reoriented(NETWORK_ORIENTATION), scan.reoriented(NETWORK_ORIENTATION)
    content = crop_blank_border(scan)
    inner = labels.cropped(compute_covering_box(content, scan))
    if inner.shape != labels.shape and np.count_nonzero(inner.voxels) == np.count_nonzero(labels.voxels):
        return inner, content
    return labels, scan
