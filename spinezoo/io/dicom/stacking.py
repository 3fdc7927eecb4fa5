"""Placing the slices of a series on one regular grid in patient space."""

import hashlib
from collections.abc import Iterator

import numpy as np
from nibabel import affines

from spinezoo.core.errors import InputError
from spinezoo.core.flags import Flag
from spinezoo.imaging.volume import LPS_TO_RAS, Array, Provenance
from spinezoo.io.dicom import geometry
from spinezoo.io.dicom.contrast import classify_sequence, is_localizer, is_same_contrast
from spinezoo.io.dicom.frames import UNPOSITIONED_FRAMES
from spinezoo.io.dicom.grouping import has_no_missing_slice
from spinezoo.io.dicom.headers import make_damaged_file_error
from spinezoo.io.dicom.pixels import read_planes
from spinezoo.io.dicom.selection import have_same_bounds, select_series
from spinezoo.io.dicom.series import Series, list_series
from spinezoo.io.dicom.storage import Storage
from spinezoo.io.header import Header, get_spatial_shape
from spinezoo.io.voxels import assemble_slices, make_color_image_error

_GAP_RATIO = 1.5
_MAX_UPSAMPLING = 4
# The grid has the finest step of the series, apart from rare short ones such as a join of two passes.
_FINEST_STEP_QUANTILE = 0.05


def open_dicom(storage: Storage, selector: str | int | None, modality: str | None) -> Header:
    """Select and validate a series from its headers. `Header.load` decodes the pixels."""
    all_series = list_series(storage)
    series = select_series(all_series, selector, modality)
    siblings = [other for other in all_series if _is_sibling(series, other)]
    name = f"Series {series.label} of {series.source_label}"
    _check_headers(name, series, siblings)
    _check_no_gap(name, series)
    _check_collinear(name, series)
    slice_count = len(series.slices)
    affine, grid_indices = _compute_grid(series)
    shape = get_spatial_shape(name, (*series.key.shape, round(grid_indices[-1]) + 1))
    is_even = np.array_equal(grid_indices, np.arange(slice_count))
    provenance = Provenance(
        modality=series.key.modality or None,
        flags=tuple(_iter_flags(series, siblings, None if is_even else shape[2])),
        series=str(series),
        sequence=classify_sequence(series.contrast) if series.key.modality == "MR" else None,
        patient_key=series.key.patient_key or None,
        files=storage.get_paths(frame.file for frame in series.frames),
        dicom=series,
    )

    def load_voxels() -> Array:
        voxels = assemble_slices((*shape[:2], slice_count), _iter_unique_planes(name, series))
        return voxels if is_even else assemble_slices(shape, _interpolate_planes(voxels, grid_indices))

    pixel_spacing = series.first_frame.pixel_spacing
    spacing = (*pixel_spacing, series.step_mm) if pixel_spacing else None
    return Header(name, shape, affine, spacing, load_voxels, provenance)


def _is_sibling(series: Series, other: Series) -> bool:
    """Return whether `other` may hold slices of the same scan as `series`."""
    return (
        other is not series
        and other.key.series_uid == series.key.series_uid
        and not other.key.is_color
        and not is_localizer(other.contrast)
        and other.plane in (series.plane, None)
        and (
            is_same_contrast(series.contrast, other.contrast)
            # Attributes may vary between stations, which unlike other sequences lie elsewhere.
            or _compute_covered_fraction(series, other) < 0.75
        )
    )


def _compute_covered_fraction(series: Series, other: Series) -> float:
    """Return the fraction of the bounding box of `other` that lies in that of `series`."""
    (lower, upper), (other_lower, other_upper) = series.bounds_mm, other.bounds_mm
    intersection = np.minimum(upper, other_upper) - np.maximum(lower, other_lower)
    return float(np.prod(np.maximum(intersection + 1, 0) / (other_upper - other_lower + 1)))


def _iter_flags(series: Series, siblings: list[Series], resampled_count: int | None) -> Iterator[Flag]:
    if len(series.slices) == 1:
        yield Flag("single_slice", "Only one DICOM slice was read. For the whole series, pass its directory.")
    if resampled_count:
        yield Flag(
            "uneven_slices",
            f"The slice spacing changes along the series, so its {len(series.slices)} slices were "
            f"interpolated to {resampled_count} evenly spaced ones.",
        )
    if series.overlap_count:
        yield Flag(
            "overlapping_passes",
            f"The series has passes that overlap. They were joined, omitting {series.overlap_count} "
            "slices that repeat a covered range. Check the join for patient motion.",
        )
    if omitted := [other for other in siblings if not have_same_bounds(series, other)]:
        yield Flag(
            "partial_series",
            f"{sum(len(other.frames) for other in omitted)} slices of the same DICOM series are not in stack "
            f"{series.label} and were not read. Select them with series= (--series): "
            f"{', '.join(other.label for other in omitted[:10])}.",
        )


def _check_headers(name: str, series: Series, siblings: list[Series]) -> None:
    if damaged_files := series.damaged_files:
        raise make_damaged_file_error(series.source_label, damaged_files[0].label, len(damaged_files) - 1)
    if series.key.is_color:
        raise make_color_image_error(name)
    if {"MOSAIC", UNPOSITIONED_FRAMES} & set(series.contrast.image_type):
        raise InputError(
            f"{name} packs several slices into each file, with no position for each. "
            "Export it as single slices or as enhanced DICOM, or convert it to NIfTI."
        )
    # A frame with malformed geometry is in a stack of its own.
    for frame in (frame for stack in (series, *siblings) for frame in stack.frames):
        if frame.malformed_elements:
            raise InputError(
                f"{name} has a malformed or ambiguous number in {frame}: {frame.malformed_elements[0]}. "
                "Correct that element, or export the series again."
            )


def _check_no_gap(name: str, series: Series) -> None:
    """Refuse a long step that skips an InstanceNumber, or that is isolated and not consecutively numbered."""
    steps = np.diff(series.depths)
    if len(steps) < 2:
        return
    padded = np.pad(steps, 1, mode="reflect")
    neighbours = np.stack([padded[:-2], padded[2:]])
    is_gap = steps > _GAP_RATIO * neighbours.max(axis=0)
    increments = np.diff([duplicates[0].instance_number for duplicates in series.slices])
    if (increments > 0).all() or (increments < 0).all():
        skips_number = np.abs(increments) > np.abs(increments).min()
        is_gap |= skips_number & (steps > _GAP_RATIO * neighbours.min(axis=0))
    for index in map(int, np.flatnonzero(is_gap)):
        if series.normal is not None and has_no_missing_slice(series.slices, index, steps):
            continue
        unit = "in InstanceNumber" if series.normal is None else "mm"
        raise InputError(
            f"{name} is missing a slice: there is a gap of {steps[index]:.4g} {unit} between "
            f"{series.slices[index][0]} and {series.slices[index + 1][0]}, where "
            f"{neighbours[:, index].min():.4g} is expected. Export the whole series again."
        )


def _check_collinear(name: str, series: Series) -> None:
    frames = [duplicates[0] for duplicates in series.slices]
    if not geometry.is_collinear(frames):
        offsets_mm = geometry.compute_lateral_offsets(frames)
        raise InputError(
            f"The slices of {name} do not form one stack: {frames[offsets_mm.argmax()]} lies "
            f"{offsets_mm.max():.1f} mm to one side. Put the files of one stack in their own directory."
        )


def _compute_grid(series: Series) -> tuple[Array | None, Array]:
    """Return the affine, and the fractional index of each slice along its last axis."""
    first, normal = series.first_frame, series.normal
    grid_indices = np.arange(len(series.slices), dtype=float)
    if normal is None:
        return None, grid_indices
    origin, end = (np.array(series.slices[index][0].position) for index in (0, -1))
    step = normal * first.nominal_step_mm
    if len(grid_indices) > 1:
        depths = series.depths - series.depths[0]
        # With a tilted gantry, the slices advance along the table and not along their normal.
        displacement = end - origin
        if np.linalg.norm(displacement - normal * depths[-1]) < geometry.MIN_SHEAR_MM:
            displacement = normal * depths[-1]
        if not geometry.is_evenly_spaced(depths):
            finest_step_mm = np.quantile(np.diff(depths), _FINEST_STEP_QUANTILE, method="lower")
            step_count = min(round(depths[-1] / finest_step_mm), _MAX_UPSAMPLING * len(depths))
            grid_indices = depths / depths[-1] * step_count
        step = displacement / grid_indices[-1]
    if not first.pixel_spacing:
        return None, grid_indices
    in_plane = np.reshape(first.directions, (2, 3)).T * first.pixel_spacing
    return LPS_TO_RAS @ affines.from_matvec(np.column_stack([in_plane, step]), origin), grid_indices


def _iter_unique_planes(name: str, series: Series) -> Iterator[tuple[int, Array]]:
    """Yield each slice index with its plane, and refuse duplicates that are not identical."""
    index_by_frame = {frame: index for index, duplicates in enumerate(series.slices) for frame in duplicates}
    digests: dict[int, bytes] = {}
    for frame, plane in read_planes(series):
        index = index_by_frame[frame]
        duplicates = series.slices[index]
        if len(duplicates) > 1:
            digest = hashlib.sha256(plane.astype(np.float64).tobytes()).digest()
            is_shifted = not np.allclose(frame.position, duplicates[0].position, atol=geometry.MIN_SHEAR_MM)
            if digests.setdefault(index, digest) != digest or is_shifted:
                raise InputError(
                    f"{name} has a duplicated slice: {' and '.join(map(str, duplicates[:3]))} are different "
                    "images at one position. Remove those that do not belong; a series of several "
                    "volumes must be split first."
                )
        yield index, plane


def _interpolate_planes(voxels: Array, grid_indices: Array) -> Iterator[tuple[int, Array]]:
    slice_count = len(grid_indices)
    source_indices = np.interp(np.arange(round(grid_indices[-1]) + 1), grid_indices, np.arange(slice_count))
    for index, source_index in enumerate(source_indices):
        lower = min(int(source_index), slice_count - 2)
        weight = source_index - lower
        plane = voxels[..., lower] * (1 - weight) + voxels[..., lower + 1] * weight
        yield index, (plane if voxels.dtype.kind == "f" else plane.round()).astype(voxels.dtype)
