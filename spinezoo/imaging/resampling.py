"""Model grids, and resampling between grids."""

import itertools
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
from scipy import ndimage

from spinezoo.imaging.separable import resample_separable
from spinezoo.imaging.volume import Array, Box, Volume

# Left to right, head to foot, front to back.
NETWORK_ORIENTATION = "RIP"
LEFT_RIGHT_AXIS, HEAD_FOOT_AXIS, FRONT_BACK_AXIS = range(3)
_NETWORK_AXES = np.array([[1.0, 0, 0], [0, 0, -1], [0, -1, 0]])
# Slices are planned along the anatomy, so a scan's own axes are kept up to this tilt.
_MAX_TILT_DEGREES = 20


class Grid(NamedTuple):
    """The shape and affine of a volume, without its voxels."""

    shape: tuple[int, ...]
    affine: Array

    def cropped(self, box: Box) -> Grid:
        """Return the grid of `box`."""
        inner = Volume(np.broadcast_to(0, self.shape), self.affine).cropped(box)
        return Grid(inner.shape, inner.affine)


def compute_model_grid(volume: Volume, spacing_mm: Sequence[float]) -> Grid:
    """Return the grid with `spacing_mm`, in `NETWORK_ORIENTATION`, that covers `volume`."""
    volume = volume.reoriented(NETWORK_ORIENTATION)
    steps = volume.affine[:3, :3]
    shape = np.array(volume.shape)
    if (steps / volume.spacing * _NETWORK_AXES).sum(0).min() >= np.cos(np.radians(_MAX_TILT_DEGREES)):
        # Rounding gives the same grid whether a header held the spacing as text or as float32.
        rounded_spacing = volume.spacing.round(4)
        axes, extent_mm = steps / rounded_spacing, shape * rounded_spacing
    else:
        axes, extent_mm = _NETWORK_AXES, np.abs(_NETWORK_AXES.T @ steps) @ shape
    size = np.maximum(np.floor(extent_mm / spacing_mm + 0.501), 1)
    affine = np.eye(4)
    affine[:3, :3] = axes * spacing_mm
    affine[:3, 3] = volume.affine[:3, 3] + (steps @ (shape - 1) - affine[:3, :3] @ (size - 1)) / 2
    return Grid(tuple(int(n) for n in size), affine)


def compute_covering_box(inner: Volume | Grid, outer: Volume | Grid) -> Box:
    """Return the box of the voxels of `outer` whose centres can lie inside `inner`."""
    corners = np.array([(*c, 1) for c in itertools.product(*[(-0.5, n - 0.5) for n in inner.shape[:3]])])
    indices = (np.linalg.inv(outer.affine) @ inner.affine @ corners.T)[:3].round(6)
    first = np.clip(np.ceil(indices.min(1)), 0, outer.shape).astype(int)
    stop = np.clip(np.floor(indices.max(1)) + 1, 0, outer.shape).astype(int)
    return tuple(slice(int(a), int(b)) for a, b in zip(first, stop, strict=True))


def resample_volume(
    volume: Volume,
    onto: Volume | Grid,
    *,
    convert: Callable[[Array], Array] = np.asarray,
    outside: float | None = None,
) -> Volume:
    """Resample `volume` onto the grid of `onto` as float32, by anti-aliased linear interpolation.

    `convert` is applied to the values first, a slab at a time, so a large scan is never copied
    whole; the converted values must be finite. Beyond `volume`, grids with parallel axes repeat the
    edge value, and other grids get `outside` if it is given.
    """
    mapping = np.linalg.inv(volume.affine) @ onto.affine
    if _has_parallel_axes(mapping):
        return Volume(
            resample_separable(*_compute_axis_positions(volume.voxels, mapping, onto.shape), convert),
            onto.affine,
        )
    # Downsample along the volume's own axes first, which anti-aliases and bounds the memory.
    scale = np.maximum(Volume(np.empty(0), onto.affine).spacing.min() / 1.5 / volume.spacing, 1)
    downsampling = np.diag([*scale, 1])
    shape = np.ceil(volume.shape / scale).astype(int)
    downsampling[:3, 3] = (np.array(volume.shape) - 1 - scale * (shape - 1)) / 2
    smoothed = resample_separable(
        *_compute_axis_positions(volume.voxels, downsampling, tuple(shape)), convert
    )
    mapping = np.linalg.inv(downsampling) @ mapping
    voxels = ndimage.affine_transform(smoothed, mapping, output_shape=onto.shape, order=1, mode="nearest")
    if outside is not None:
        voxels[~_sample_nearest(np.ones(smoothed.shape, bool), mapping, onto.shape, "grid-constant")] = (
            outside
        )
    return Volume(voxels, onto.affine)


def resample_labels(labels: Volume, onto: Volume | Grid) -> Volume:
    """Resample `labels` onto the grid of `onto` by nearest neighbour, repeating the edge value."""
    mapping = np.linalg.inv(labels.affine) @ onto.affine
    if not _has_parallel_axes(mapping):
        return Volume(_sample_nearest(labels.voxels, mapping, onto.shape, "nearest"), onto.affine)
    voxels, positions = _compute_axis_positions(labels.voxels, mapping, onto.shape)
    for axis, position in enumerate(positions):
        voxels = voxels.take(np.floor(position + 0.5).astype(int), axis=axis, mode="clip")
    return Volume(voxels, onto.affine)


def _sample_nearest(voxels: Array, mapping: Array, shape: tuple[int, ...], mode: str) -> Array:
    return np.asarray(ndimage.affine_transform(voxels, mapping, output_shape=shape, order=0, mode=mode))


def _has_parallel_axes(mapping: Array) -> bool:
    return np.count_nonzero(np.abs(mapping[:3, :3]) > 1e-6) == 3


def _compute_axis_positions(
    voxels: Array, mapping: Array, shape: tuple[int, ...]
) -> tuple[Array, list[Array]]:
    """Return `voxels` in the target's axis order, and the source position of each target index."""
    source_axes = np.abs(mapping[:3, :3]).argmax(0)
    positions = [
        (mapping[source, axis] * np.arange(shape[axis]) + mapping[source, 3]).round(9)
        for axis, source in enumerate(source_axes)
    ]
    return voxels.transpose(source_axes), positions
