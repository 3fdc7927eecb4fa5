"""Conversion of stored values to voxels, in the smallest dtype that represents them."""

import math
from collections.abc import Iterable
from typing import Any

import numpy as np

from spinezoo.core.errors import InputError
from spinezoo.imaging.volume import Array

_INT16 = np.iinfo(np.int16)
# Above this many voxels, a file's 64-bit numbers are held as float32.
_MAX_WIDE_VOXELS = 2**26


def check_dtype(name: str, dtype: np.dtype[Any]) -> None:
    """Raise `InputError` unless `dtype` is a real scalar type."""
    if dtype.names:
        raise make_color_image_error(name)
    if dtype.kind not in "biuf":
        raise InputError(
            f"{name} holds values of type {dtype.name}, index real numbers are expected. "
            "Pass the scan's intensities; of a complex MRI, its magnitude."
        )


def make_color_image_error(name: str) -> InputError:
    return InputError(
        f"{name} is an RGB or vector image, with several values a voxel. One grey-scale volume is "
        "expected: export the original scan, not a screenshot."
    )


def normalize_dtype(voxels: Array) -> Array:
    """Return `voxels` in a dtype and byte order that SciPy and ITK accept, copying only if needed."""
    if voxels.dtype.kind == "b":
        return voxels.view(np.uint8)
    if voxels.dtype.kind == "f":
        return voxels.astype(np.float32 if voxels.itemsize <= 4 else np.float64, copy=False)
    return voxels.astype(voxels.dtype.newbyteorder("="), copy=False)


def rescale_voxels(stored: Array, slope: float, intercept: float) -> Array:
    """Return `stored * slope + intercept`, as int16 index that is exact, and otherwise as float32."""
    if (slope, intercept) == (1, 0):
        return normalize_dtype(stored)
    if stored.dtype.kind in "iu" and slope % 1 == intercept % 1 == 0:
        bounds = [int(bound) * slope + intercept for bound in (stored.min(), stored.max())]
        if _INT16.min <= min(bounds) <= max(bounds) <= _INT16.max:
            # Intermediate overflow is harmless in modular arithmetic, since the result fits in int16.
            values = stored.astype(np.int16)
            values *= np.uint16(int(slope) % 2**16).view(np.int16)
            values += np.uint16(int(intercept) % 2**16).view(np.int16)
            return values
    return np.asarray(stored * np.float64(slope) + intercept, np.float32)


def assemble_slices(shape: tuple[int, ...], slabs: Iterable[tuple[int | slice, Array]]) -> Array:
    """Assemble an array from (last-axis index, values) pairs, without holding a second copy of it."""
    is_large = math.prod(shape) > _MAX_WIDE_VOXELS
    voxels = None
    for index, values in slabs:
        dtype = values.dtype if voxels is None else np.result_type(voxels, values)
        if is_large and dtype.itemsize > 4:
            dtype = np.dtype(np.float32)
        if voxels is None:
            voxels = np.zeros(shape, dtype, order="F")
        voxels = voxels.astype(dtype, copy=False)
        voxels[..., index] = values
    assert voxels is not None
    return voxels
