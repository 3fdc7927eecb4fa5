"""Recognising and validating label maps, and selecting their values."""

from collections.abc import Iterable

import numpy as np
from numpy.typing import ArrayLike

from spinezoo.core.errors import InputError
from spinezoo.imaging.volume import Array, compute_bounding_box

type LabelValues = int | Iterable[int]

MAX_LABEL = 65535
# Float labels that were stored with a scale factor differ from integers by up to this.
_INTEGER_TOLERANCE = 0.01
_SAMPLE_SLICE_COUNT = 12
_MAX_USUAL_VALUE_COUNT = 128
# A label map has few values, or it is piecewise constant: pairs of (maximum value count, minimum
# fraction of foreground voxels that equal their neighbour).
_LABEL_MAP_LIMITS = ((8, 0.0), (_MAX_USUAL_VALUE_COUNT, 0.6), (1024, 0.9))


def validate_label_map(labels: ArrayLike, name: str) -> Array:
    """Return `labels` as uint8 or uint16. `name` is the subject of the error message.

    Raises:
        InputError: A value is not an integer from 0 to 65535.
    """
    labels = np.asarray(labels)
    integers = _convert_to_labels(labels)
    if integers is None:
        raise InputError(
            f"{name} holds fractions or negative numbers, where whole numbers from 0 to {MAX_LABEL} were "
            "expected. Check that it is a label map and not a scan; threshold a probability map first."
        )
    return integers


def is_label_map(voxels: Array) -> bool:
    """Return whether a 3D array is a label map rather than an image, judged by its values alone.

    A constant array is neither, and gives False.
    """
    # Sample whole slices across the shortest axis, from those that are not empty.
    slices = np.moveaxis(voxels, int(np.argmin(voxels.shape)), 0)
    # The middle slice identifies most scans, without a pass over the whole volume.
    middle = _convert_to_labels(slices[len(slices) // 2][None])
    if middle is None or (
        np.count_nonzero(np.bincount(middle.ravel())) > _MAX_USUAL_VALUE_COUNT
        and not _is_piecewise_constant(middle)
    ):
        return False
    occupied = np.flatnonzero(slices.any(axis=(1, 2)))
    sample = _convert_to_labels(slices[occupied[:: len(occupied) // _SAMPLE_SLICE_COUNT + 1]])
    if sample is None or not sample.size or voxels.min() == voxels.max():
        return False
    return _is_piecewise_constant(sample)


def parse_label_values(values: LabelValues | None, option_name: str) -> list[int] | None:
    """Return the sorted values of the option `option_name`, which is one label or several.

    Raises:
        InputError: `values` is empty, or has anything but integers from 1 to 65535.
    """
    if values is None:
        return None
    items = list(values) if np.iterable(values) else [values]  # type: ignore[arg-type]
    numbers = np.array(items)
    if (
        not (numbers.ndim == 1 and numbers.size and numbers.dtype.kind in "iuf")
        or isinstance(values, bytes)
        or not all(1 <= number <= MAX_LABEL and number % 1 == 0 for number in numbers)
    ):
        raise InputError(
            f"{option_name}={values!r} is not valid. Pass one or more integer mask values above 0, "
            "such as 3, [1, 2] or range(201, 226)."
        )
    return sorted({int(number) for number in numbers})


def select_labels(labels: Array, values: Iterable[int]) -> Array:
    """Return a copy of the uint8 or uint16 `labels` with everything but `values` set to 0."""
    lookup_table = np.zeros(MAX_LABEL + 1, labels.dtype)
    selected = np.fromiter(values, int)
    lookup_table[selected] = selected
    result = np.zeros_like(labels)
    if box := compute_bounding_box(labels):
        result[box] = lookup_table[labels[box]]
    return result


def list_label_values(labels: Array) -> list[int]:
    """Return the values above 0 in `labels`, in ascending order."""
    occupied = labels[compute_bounding_box(labels) or slice(0)].ravel("K")
    return [int(value) for value in np.unique(occupied[occupied > 0])]


def _is_piecewise_constant(sample: Array) -> bool:
    """Return whether the stack of slices `sample` is within `_LABEL_MAP_LIMITS`."""
    counts = np.bincount(sample.ravel())
    foreground = (sample != 0) & (sample != counts.argmax())
    equal_count = np.count_nonzero(foreground[:, 1:] & (sample[:, 1:] == sample[:, :-1]))
    equal_count += np.count_nonzero(foreground[..., 1:] & (sample[..., 1:] == sample[..., :-1]))
    equal_fraction = equal_count / max(2 * int(np.count_nonzero(foreground)), 1)
    return any(
        np.count_nonzero(counts) <= max_value_count and equal_fraction >= min_equal_fraction
        for max_value_count, min_equal_fraction in _LABEL_MAP_LIMITS
    )


def _convert_to_labels(values: Array) -> Array | None:
    if values.dtype in (np.uint8, np.uint16):
        return values
    if values.dtype.kind not in "biuf":
        return None
    low, high = values.min(initial=0), values.max(initial=0)
    if not (low >= -_INTEGER_TOLERANCE and float(high) <= MAX_LABEL):
        return None
    dtype = np.uint8 if high <= 255 else np.uint16
    if values.dtype.kind != "f":
        return values.astype(dtype)
    rounded = values.round()
    return rounded.astype(dtype) if np.abs(rounded - values).max(initial=0) <= _INTEGER_TOLERANCE else None
