"""Aligning volumes whose voxels coincide, without interpolation."""

import itertools

import numpy as np
from nibabel import orientations

from spinezoo.core.errors import InputError
from spinezoo.imaging.volume import Array, Volume

# Accepts an affine that a header has rounded, and rejects a half-voxel shift.
_MAX_OFFSET_VOXELS = 0.1


def align_to_grid(volume: Volume, like: Volume, name: str) -> Volume:
    """Return `volume` in the axis order of `like`, with the affine of `like`.

    Args:
        volume: A volume whose axes may be permuted and flipped against those of `like`. If its
            provenance is `cropped`, it may have another extent, and is padded with zeros.
        like: The volume that defines the grid.
        name: The subject of the error message.

    Raises:
        InputError: The voxels of the two volumes do not coincide.
    """
    volume = _match_axis_order(volume, like)
    is_cropped = volume.provenance.cropped
    if not (is_cropped or volume.shape == like.shape) or not np.allclose(volume.spacing, like.spacing, 0.01):
        raise _make_grid_error(
            name, f"it has {_describe_grid(volume)}, where {_describe_grid(like)} were expected"
        )

    start = _compute_start_index(volume, like) if is_cropped else np.zeros(3, int)
    corners = np.array([(*c, 1) for c in itertools.product(*[(0, size - 1) for size in volume.shape])]).T
    offsets_mm = ((volume.affine - like.affine) @ corners)[:3] - (like.affine[:3, :3] @ start)[:, None]
    if np.abs(np.linalg.solve(like.affine[:3, :3], offsets_mm)).max() > _MAX_OFFSET_VOXELS:
        max_offset_mm = np.linalg.norm(offsets_mm, axis=0).max()
        raise _make_grid_error(
            name, f"its origin or direction offsets its voxels by up to {max_offset_mm:.2f} mm"
        )

    voxels = volume.voxels
    if start.any() or volume.shape != like.shape:
        voxels = _paste_voxels(voxels, start, like.shape)
        if lost_count := np.count_nonzero(volume.voxels) - np.count_nonzero(voxels):
            raise _make_grid_error(name, f"{lost_count:,} of its labelled voxels lie outside the other image")
    return Volume(voxels, like.affine, volume.provenance)


def pad_to_cover(volume: Volume, other: Volume) -> Volume:
    """Return `volume` padded with zeros to cover the extent of `other`, which has parallel axes."""
    other = _match_axis_order(other, volume)
    other_start = _compute_start_index(other, volume)
    start, stop = np.minimum(other_start, 0), np.maximum(other_start + other.shape, volume.shape)
    affine = volume.affine.copy()
    affine[:3, 3] += affine[:3, :3] @ start
    return Volume(_paste_voxels(volume.voxels, -start, tuple(stop - start)), affine, volume.provenance)


def _match_axis_order(volume: Volume, like: Volume) -> Volume:
    transform = orientations.io_orientation(np.linalg.inv(like.affine) @ volume.affine)
    affine = volume.affine @ orientations.inv_ornt_aff(transform, volume.shape)
    return Volume(orientations.apply_orientation(volume.voxels, transform), affine, volume.provenance)


def _compute_start_index(volume: Volume, like: Volume) -> Array:
    """Return the index in `like` that is nearest to the first voxel of `volume`."""
    return np.asarray(np.linalg.solve(like.affine, volume.affine[:, 3])[:3].round(), int)


def _paste_voxels(voxels: Array, start: Array, shape: tuple[int, ...]) -> Array:
    """Return zeros of `shape` with `voxels` at index `start`, clipped to the array."""
    pasted = np.zeros(shape, voxels.dtype)
    first, stop = start.clip(0, shape), (start + voxels.shape).clip(0, shape)
    if (first < stop).all():
        source_box = tuple(map(slice, first - start, stop - start, strict=True))
        pasted[tuple(map(slice, first, stop, strict=True))] = voxels[source_box]
    return pasted


def _describe_grid(volume: Volume) -> str:
    shape, spacing = ("x".join(f"{n:.4g}" for n in sizes) for sizes in (volume.shape, volume.spacing))
    return f"{shape} voxels of {spacing} mm"


def _make_grid_error(name: str, difference: str) -> InputError:
    return InputError(
        f"{name} is on another grid: {difference}. Check that the two belong together; if so, "
        "resample the mask with nearest-neighbour interpolation, or repair its header."
    )
