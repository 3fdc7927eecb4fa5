"""Curved planar reformation of a scan and its label map along the spine."""

from collections.abc import Mapping
from itertools import compress
from typing import Literal, NamedTuple

import numpy as np
from nibabel.affines import apply_affine
from numpy.typing import ArrayLike
from scipy import ndimage

from spinezoo.core.segments import Segment
from spinezoo.imaging.components import Component, compute_scan_axes, extract_components
from spinezoo.imaging.resampling import NETWORK_ORIENTATION
from spinezoo.imaging.volume import Array, Volume

_RIGHT, _DOWN, _BACK = range(3)
_MARGIN_MM = 70.0
# The space for level names in front of the spine, even if the scan is cropped more tightly.
_NAME_MARGIN_MM = 35.0
# A spine that deviates less than this from one sagittal slice is shown on that slice.
_MAX_PLANAR_DEVIATION_MM = 12.0
_MAX_HEIGHT_PIXELS = 3000
_CENTER_SAMPLE_COUNT = 5000
# The structures that can define the centreline, in order of preference, and the front-back quantile
# of an instance's voxels that lies in the middle of the column. The arch shifts a vertebra's median back.
_CENTERLINE_QUANTILES = {"disc": 0.5, "vertebra": 0.35}


class View(NamedTuple):
    """A viewing direction. `side_letters` are the directions at the left and right of the image."""

    plane: Literal["sagittal", "coronal"]
    horizontal_axis: int
    normal_axis: int
    is_mirrored: bool
    side_letters: str


SAGITTAL = View("sagittal", _BACK, _RIGHT, False, "AP")
CORONAL = View("coronal", _RIGHT, _BACK, True, "RL")


class Reformation:
    """The region around the labels, in millimetres along the scan's own right, down and back axes."""

    def __init__(
        self,
        scan: Volume,
        labels: Volume,
        segments: Mapping[int, Segment],
        height_pixels: int,
        max_pixel_mm: float,
    ) -> None:
        self._scan = scan.reoriented(NETWORK_ORIENTATION)
        self._labels = labels.reoriented(NETWORK_ORIENTATION)
        self._from_ras = np.eye(4)
        self._from_ras[:3, :3] = compute_scan_axes(self._scan)
        self._low, self._high = self._compute_bounds(self._scan)
        self._centerline = (self._low + self._high)[None] / 2
        if components := extract_components(self._labels):
            bounds = np.array(
                [self._compute_bounds(self._labels.cropped(item.padded_box)) for item in components]
            )
            self._low = np.maximum(self._low, bounds[:, 0].min(0) - _MARGIN_MM)
            self._high = np.minimum(self._high, bounds[:, 1].max(0) + _MARGIN_MM)
            self._centerline = self._compute_centerline(components, segments)
            if any(segment.level for segment in segments.values()):
                self._low[_BACK] = min(self._low[_BACK], bounds[:, 0, _BACK].min() - _NAME_MARGIN_MM)
        extent = self._high - self._low
        size_mm = max(extent[_DOWN], (extent[_RIGHT] + extent[_BACK]) / 2)
        self.pixel_mm = max(min(size_mm / height_pixels, max_pixel_mm), size_mm / _MAX_HEIGHT_PIXELS)

    def sample_view(self, view: View) -> tuple[Array, Array]:
        """Return the scan and the labels on the surface through the centreline; NaN and 0 outside."""
        rows, columns = self._compute_positions(_DOWN), self._compute_positions(view.horizontal_axis)
        depths = np.interp(rows, self._centerline[:, _DOWN], self._centerline[:, view.normal_axis])
        to_index = np.linalg.inv(self._from_ras @ self._scan.affine)[:3, :, None, None]
        indices = (
            to_index[:, _DOWN] * rows[:, None]
            + to_index[:, view.normal_axis] * depths[:, None]
            + to_index[:, 3]
        ) + to_index[:, view.horizontal_axis] * (columns[::-1] if view.is_mirrored else columns)
        if view is SAGITTAL and np.ptp(depths) < _MAX_PLANAR_DEVIATION_MM:
            # An acquired slice is sharper than an interpolated one.
            indices[0] = np.median(indices[0]).round()
        shape = np.reshape(self._scan.shape, (3, 1, 1))
        inside = (np.abs(indices - (shape - 1) / 2) <= shape / 2).all(0)
        values = ndimage.map_coordinates(self._scan.voxels, indices, np.float32, order=1, mode="nearest")
        labels = ndimage.map_coordinates(self._labels.voxels, indices, order=0, mode="nearest")
        return np.where(inside & np.isfinite(values), values, np.nan), labels * inside

    def project_points(self, points_ras: ArrayLike, view: View) -> Array:
        """Return the (column, row) pixel coordinates of RAS points in `view`."""
        pixels = (apply_affine(self._from_ras, points_ras) - self._low) / self.pixel_mm - 0.5
        columns = pixels[..., view.horizontal_axis]
        if view.is_mirrored:
            columns = len(self._compute_positions(view.horizontal_axis)) - 1 - columns
        return np.stack([columns, pixels[..., _DOWN]], -1)

    def _compute_positions(self, axis: int) -> Array:
        """Return the positions (mm) of the pixel centres along `axis`."""
        pixel_count = np.ceil(np.round((self._high[axis] - self._low[axis]) / self.pixel_mm, 3))
        return np.asarray(self._low[axis] + (np.arange(max(pixel_count, 1)) + 0.5) * self.pixel_mm)

    def _compute_bounds(self, volume: Volume) -> tuple[Array, Array]:
        affine = self._from_ras @ volume.affine
        center = apply_affine(affine, (np.array(volume.shape) - 1) / 2)
        half_extent = np.abs(affine[:3, :3]) @ volume.shape / 2
        return center - half_extent, center + half_extent

    def _compute_centerline(self, components: list[Component], segments: Mapping[int, Segment]) -> Array:
        """Return the points through which both views pass, from the top."""
        chains = {
            structure: [item for item in components if segments[item.label].structure == structure]
            for structure in _CENTERLINE_QUANTILES
        }
        # A chain of discs is one shorter than the vertebrae that it joins.
        structure = max(
            chains, key=lambda name: len(chains[name]) + 2 * (name == "disc" and bool(chains[name]))
        )
        if not chains[structure]:
            return self._compute_center(max(components, key=lambda item: item.volume_mm3), 0.5)[None]
        points = np.array(
            [self._compute_center(item, _CENTERLINE_QUANTILES[structure]) for item in chains[structure]]
        )
        order = points[:, _DOWN].argsort()
        volumes = np.array([item.volume_mm3 for item in chains[structure]])[order]
        # A fragment, such as an arch without its body, would bend the surface.
        return np.array(list(compress(points[order], 2 * volumes > ndimage.maximum_filter1d(volumes, 3))))

    def _compute_center(self, component: Component, back_quantile: float) -> Array:
        sample = component.indices[:: len(component.indices) // _CENTER_SAMPLE_COUNT + 1]
        index = [*np.median(sample[:, :_BACK], 0), np.quantile(sample[:, _BACK], back_quantile)]
        return np.asarray(apply_affine(self._from_ras @ component.padded_mask.affine, index))
