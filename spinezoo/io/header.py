"""The header of a scan, its size limits, and the resolution of its affine."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
from nibabel import affines, orientations
from numpy.typing import ArrayLike

from spinezoo.core.errors import InputError
from spinezoo.imaging.volume import LPS_TO_RAS, Array, Provenance

MAX_VOXELS = 2**30
SPACING_RANGE_MM = (0.01, 100.0)
# These bound the size of the model grid, whatever the voxel count. A whole-body scan is within both.
MAX_SIDE_MM = 3000.0
MAX_FIELD_M3 = 1.2


@dataclass(frozen=True)
class Header:
    """A scan that is open but whose voxels are not yet loaded.

    Attributes:
        name: The subject of error messages.
        affine: None if the source has no orientation.
        spacing: Used if `affine` is None; None if it is unknown too.
        load: Reads the voxels, in `shape`.
    """

    name: str
    shape: tuple[int, ...]
    affine: Array | None
    spacing: Sequence[float] | None
    load: Callable[[], Array]
    provenance: Provenance


def get_spatial_shape(name: str, shape: Sequence[int]) -> tuple[int, ...]:
    """Return the three spatial sizes of `shape`, which must hold exactly one volume."""
    shape = tuple(int(size) for size in shape)
    if min(shape, default=0) < 1:
        raise InputError(f"{name} is empty: its shape is {shape}. Export the scan again.")
    if (count := math.prod(shape[3:])) > 1:
        raise InputError(
            f"{name} has the shape {shape}: several volumes or channels ({count}), such as echoes, time "
            "points or RGB colours. One 3D volume is expected; pass the one to segment on its own."
        )
    return (*shape, 1, 1)[:3]


def check_size(header: Header) -> None:
    """Raise `InputError` if the scan has more than `MAX_VOXELS` voxels."""
    if (count := math.prod(header.shape)) > MAX_VOXELS:
        raise InputError(
            f"{header.name} is too large: {_format_sizes(header.shape)} is {count:,} voxels, and the "
            f"limit is {MAX_VOXELS:,}. Crop it or resample it."
        )


def resolve_affine(
    header: Header,
    spacing: Sequence[float] | None,
    orientation: str | None,
    affine: ArrayLike | None,
    *,
    accept_identity: bool = False,
) -> Array:
    """Return the affine of `header`, overridden by `spacing`, `orientation` or `affine`.

    An identity affine is what libraries assign to an array that has no geometry. It is refused unless
    it is overridden or `accept_identity` is set.
    """
    if affine is None:
        if not accept_identity and (spacing is None or orientation is None):
            _check_not_identity(header)
        resolved = _apply_overrides(header, spacing, orientation)
    elif spacing is None and orientation is None:
        resolved = _parse_numbers("affine", affine, (4, 4), "a 4x4 matrix from indices to RAS millimetres")
    else:
        raise InputError("Both affine= and spacing= or orientation= were given. Pass one or the other.")
    _check_geometry(header, resolved)
    return resolved


def is_identity_affine(affine: Array) -> bool:
    """Return whether `affine` is the identity in RAS or in LPS coordinates."""
    return np.array_equal(affine, np.eye(4)) or np.array_equal(affine, LPS_TO_RAS)


def _check_not_identity(header: Header) -> None:
    if header.affine is None or header.provenance.dicom is not None:
        return
    if is_identity_affine(
        header.affine[:, [2, 1, 0, 3]] if header.provenance.reversed_axes else header.affine
    ):
        own_orientation = "".join(orientations.aff2axcodes(header.affine))
        raise InputError(
            f"{header.name} has an identity affine (1 mm spacing, no rotation, origin 0), which is the "
            "default for an array that was saved without its geometry. Pass the real spacing= and "
            "orientation= (--spacing, --orientation), or confirm the header with spacing=(1, 1, 1), "
            f'orientation="{own_orientation}".'
        )


def _apply_overrides(header: Header, spacing: Sequence[float] | None, orientation: str | None) -> Array:
    header_affine = header.affine if header.affine is not None and _is_valid_affine(header.affine) else None
    if spacing is not None:
        steps = _parse_numbers("spacing", spacing, (3,), "three numbers of millimetres, one for each axis")
        if not (steps > 0).all():
            raise InputError(f"spacing={spacing!r} must be positive. orientation= gives the directions.")
    elif header_affine is not None:
        steps = affines.voxel_sizes(header_affine)
    elif header.spacing is not None:
        steps = np.array(header.spacing, float)
    else:
        raise InputError(
            f"{header.name} has no spacing, and guessed geometry gives a wrong mask with no sign of it. "
            "Pass affine=, or spacing= and orientation=, as in "
            'segment_ivd(array, spacing=(4.4, 0.6, 0.6), orientation="LIP").'
        )

    if header_affine is None:
        if orientation is None:
            raise InputError(
                f"{header.name} has no orientation, so left, front and head are unknown. Pass orientation= "
                '(--orientation): the direction in which each axis increases, such as "LIP" for left, '
                "inferior, posterior."
            )
        return np.asarray(affines.from_matvec(_parse_orientation(orientation) * steps))
    if orientation is None or tuple(str(orientation).upper()) == orientations.aff2axcodes(header_affine):
        return np.asarray(header_affine * [*steps / affines.voxel_sizes(header_affine), 1])
    return np.asarray(affines.from_matvec(_parse_orientation(orientation) * steps, header_affine[:3, 3]))


def _parse_orientation(orientation: str) -> Array:
    """Return the direction matrix of `orientation`, with one unit column for each letter."""
    letters = str(orientation).upper()
    columns = [[(letter == up) - (letter == down) for up, down in ("RL", "AP", "SI")] for letter in letters]
    if len(letters) != 3 or not np.any(columns, axis=0).all():
        raise InputError(
            f"orientation={orientation!r} is not valid. Give three letters, one from each of R/L, A/P and "
            'S/I, for the direction in which each axis increases, such as "LIP".'
        )
    return np.array(columns, float).T


def _parse_numbers(option: str, value: ArrayLike, shape: tuple[int, ...], expected: str) -> Array:
    input_error = InputError(f"{option}={value!r} is not valid. Give {expected}.")
    try:
        numbers = np.array(value, float)
    except (TypeError, ValueError) as error:
        raise input_error from error
    if numbers.shape != shape:
        raise input_error
    return numbers


def _is_valid_affine(affine: Array) -> bool:
    if not np.isfinite(affine).all() or not np.allclose(affine[3], [0, 0, 0, 1]):
        return False
    return bool(abs(np.linalg.det(affine[:3, :3])) > 0.1 * affines.voxel_sizes(affine).prod())


def _check_geometry(header: Header, affine: Array) -> None:
    spacing = affines.voxel_sizes(affine)
    sides = spacing * header.shape
    min_spacing, max_spacing = SPACING_RANGE_MM
    if not (
        min_spacing <= spacing.min() <= spacing.max() <= max_spacing
        and sides.max() <= MAX_SIDE_MM
        and sides.prod() <= MAX_FIELD_M3 * 1e9
    ):
        raise InputError(
            f"{header.name} has an impossible size for a patient: a spacing of {_format_sizes(spacing)} mm "
            f"makes it {_format_sizes(sides)} mm. "
            f"Expected a spacing of {min_spacing:g} to {max_spacing:g} mm, and at most "
            f"{MAX_SIDE_MM:g} mm a side and {MAX_FIELD_M3:g} cubic metres. If the units are wrong, pass "
            "spacing= (--spacing) in millimetres."
        )
    if not _is_valid_affine(affine):
        raise InputError(
            f"The affine of {header.name} does not describe a 3D grid: {affine.round(3).tolist()}. "
            "Expected finite numbers, three distinct axes and a last row of 0, 0, 0, 1."
        )


def _format_sizes(sizes: Sequence[float] | Array) -> str:
    return " x ".join(f"{size:.6g}" for size in sizes)
