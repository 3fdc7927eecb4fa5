"""The labelled components of a label map, with their size and position."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np
from nibabel.affines import apply_affine
from scipy import ndimage

from spinezoo.imaging.resampling import HEAD_FOOT_AXIS, NETWORK_ORIENTATION
from spinezoo.imaging.volume import Array, Box, Volume, compute_bounding_box, expand_box


@dataclass(frozen=True, eq=False)
class Component:
    """The voxels of one label. Axes are left-right, head-foot and front-back.

    Attributes:
        box: The bounding box in `label_map`.
        mask: Boolean, true at the component's voxels in `box`.
        label_map: The reoriented volume that contains the component.
    """

    label: int
    box: Box
    mask: Array = field(repr=False)
    label_map: Volume = field(repr=False)

    @cached_property
    def padded_box(self) -> Box:
        """`box` with a margin of one voxel, where `label_map` has one."""
        return expand_box(self.box, 1, self.label_map.shape)

    @cached_property
    def padded_mask(self) -> Volume:
        """The boolean mask of `padded_box`, with its affine."""
        widths = [
            (a.start - b.start, b.stop - a.stop) for a, b in zip(self.box, self.padded_box, strict=True)
        ]
        return self.label_map.cropped(self.padded_box).with_voxels(np.pad(self.mask, widths))

    @cached_property
    def indices(self) -> Array:
        """The index of each voxel in `padded_mask`, one per row."""
        return np.argwhere(self.padded_mask.voxels)

    @cached_property
    def centroid_mm(self) -> Array:
        """The centroid in RAS patient coordinates."""
        return np.asarray(apply_affine(self.padded_mask.affine, self.indices.mean(0)))

    @cached_property
    def position_mm(self) -> Array:
        """The centroid along the axes of `label_map`, from its first voxel."""
        origin = [side.start for side in self.padded_box]
        return np.asarray((self.indices.mean(0) + origin) * self.label_map.spacing)

    @cached_property
    def volume_mm3(self) -> float:
        return float(np.count_nonzero(self.mask) * self.label_map.voxel_mm3)

    @cached_property
    def sagittal_area_mm2(self) -> float:
        """The area in the sagittal slice where it is largest."""
        return float(self.mask.sum((1, 2)).max() * self.label_map.spacing[1:].prod())

    @cached_property
    def touches_boundary(self) -> Array:
        """Shape (3, 2): whether it reaches the first and the last plane of each axis."""
        sides = zip(self.box, self.label_map.shape, strict=True)
        return np.array([(side.start == 0, side.stop == size) for side, size in sides])

    def compute_mean(self, values: Array) -> float:
        """Return the mean over the component of `values`, an array on the grid of `label_map`."""
        return float(values[self.box][self.mask].mean())


def extract_components(labels: Volume) -> list[Component]:
    """Return a component for each value above 0 in `labels`, in ascending order of value."""
    labels = labels.reoriented(NETWORK_ORIENTATION)
    occupied = compute_bounding_box(labels.voxels)
    if occupied is None:
        return []
    components = []
    for label, inner_box in enumerate(ndimage.find_objects(labels.voxels[occupied]), 1):
        if inner_box is not None:
            box = tuple(
                slice(outer.start + inner.start, outer.start + inner.stop)
                for outer, inner in zip(occupied, inner_box, strict=True)
            )
            components.append(Component(label, box, np.equal(labels.voxels[box], label, order="C"), labels))
    return components


def extract_components_from_bottom(labels: Volume) -> list[Component]:
    """Return the components of `labels`, ordered from the feet to the head."""
    return sorted(extract_components(labels), key=lambda component: -component.position_mm[HEAD_FOOT_AXIS])


def relabel_components(components: Sequence[Component], like: Volume) -> Volume:
    """Return a label map of `components`, labelled 1, 2, ... in order, with their holes filled."""
    labels = np.zeros(like.shape, np.uint8)
    for label, component in enumerate(components, 1):
        region = labels[component.box]
        region[ndimage.binary_fill_holes(component.mask) & (region == 0)] = label
    return like.with_voxels(labels)


def compute_scan_axes(volume: Volume) -> Array:
    """Return orthonormal right, down and back vectors as rows. The last two span a sagittal slice."""
    _, down, back = volume.reoriented(NETWORK_ORIENTATION).affine[:3, :3].T
    right = np.cross(back, down)
    axes = np.array([right, down, np.cross(down, right)])
    return np.asarray(axes / np.linalg.norm(axes, axis=1, keepdims=True))
