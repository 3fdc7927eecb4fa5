"""Modality detection, and validation of a scan against the modality that a model expects."""

from typing import Literal

import numpy as np

from spinezoo.core.errors import InputError
from spinezoo.core.flags import Flag
from spinezoo.imaging.volume import Array, Volume

_SAMPLE_VOXELS = 100_000
_MAX_LABEL_VALUES = 32
_MIN_FIELD_MM = 40
_THICK_SLICE_MM = 3
# A crop narrower than this may hold nothing but bone and muscle.
_TIGHT_CROP_MM = 80
_CT_OFFSET = 1024
_MODALITY_NAMES = {"MR": "MRI", "CT": "CT in Hounsfield units"}
_FUNCTION_NAMES = {"MR": "segment_ivd (spinezoo ivd)", "CT": "segment_spine (spinezoo spine)"}


def check_scan(scan: Volume, modality: str | None, sagittal: bool = True) -> tuple[Flag, ...]:
    """Raise `InputError` if `scan` is not an image of `modality`, and return flags if it may not be.

    With `sagittal`, an MRI of thick slices in another plane is flagged too.
    Only a sample of the voxels is examined. The reader's flags are in `scan.provenance`.
    """
    declared = scan.provenance.modality
    if modality and declared and declared not in (modality, "OT"):
        raise _make_modality_error(
            f"is {_MODALITY_NAMES.get(declared, declared).split()[0]} by its DICOM header", modality, declared
        )
    values = _sample_values(scan.voxels)
    if not values.size or values[0] == values[-1]:
        found = f"constant (all {values[0]:g}), or nearly so" if values.size else "all NaN or infinite"
        raise InputError(f"The scan is {found}, where an image of a patient was expected. Export it again.")

    flags = [_check_value_count(values), _check_field_of_view(scan)]
    # Zero padding must not be counted as water (0 HU).
    values = values[values != 0]
    if modality == "CT":
        is_tight_crop = np.median(scan.spacing * scan.shape) < _TIGHT_CROP_MM
        flags.append(_check_hounsfield(values, may_lack_fat=bool(is_tight_crop) or declared == "CT"))
    elif modality == "MR":
        flags.append(None if declared == "MR" else _check_not_ct(values))
        flags.append(_check_slice_plane(scan) if sagittal else None)
    return tuple(flag for flag in flags if flag)


def detect_modality(scan: Volume) -> Literal["CT", "MR"] | None:
    """Return the modality in the DICOM header, or else the one that the intensities indicate.

    From intensities, "CT" means Hounsfield units. The result is None for another modality, a constant
    scan, or intensities that are ambiguous.
    """
    declared = scan.provenance.modality
    if declared and declared != "OT":
        return "CT" if declared == "CT" else "MR" if declared == "MR" else None
    values = _sample_values(scan.voxels)
    values = values[values != 0]
    if not values.size or values[0] == values[-1] or _has_ct_profile(values - _CT_OFFSET):
        return None
    if _has_ct_profile(values) or _resembles_ct_crop(values):
        return "CT"
    return "MR"


def _sample_values(voxels: Array) -> Array:
    """Return a sorted, evenly spaced sample of the finite values."""
    steps = np.ones(3, int)
    while np.prod(np.ceil(voxels.shape / steps)) > _SAMPLE_VOXELS:
        steps[np.argmax(voxels.shape / steps)] += 1
    values = voxels[tuple(slice((step - 1) // 2, None, step) for step in steps)].astype(np.float64)
    return np.sort(values[np.isfinite(values)])


def _count_between(values: Array, low: float, high: float = np.inf) -> int:
    return int(np.searchsorted(values, high) - np.searchsorted(values, low))


def _compute_soft_tissue_fraction(values: Array) -> float:
    """Return the fraction of the values above lung (-500 HU) that are fat, water or muscle."""
    return _count_between(values, -150, 150) / max(_count_between(values, -500), 1)


def _has_lung_fat_gap(values: Array) -> bool:
    """Return whether few values lie between lung and fat, as in CT. An MRI histogram has no such gap."""
    return _count_between(values, -550, -250) < 0.3 * _count_between(values, -150, 150)


def _has_ct_profile(values: Array) -> bool:
    has_air = _count_between(values, -1100, -700) > 0.002 * len(values)
    return has_air and _compute_soft_tissue_fraction(values) > 0.5 and _has_lung_fat_gap(values)


def _has_peak_at_minimum(values: Array, low: float) -> bool:
    """Return whether the histogram peaks at `low`, as the background of a shifted MRI does."""
    return _count_between(values, low, low + 20) > 0.02 * len(values)


def _resembles_ct_crop(values: Array) -> bool:
    """Return whether `values` have the fat, soft tissue and bone of a CT that shows little or no air."""
    low, high = np.quantile(values, [0.001, 0.999])
    return bool(
        -1100 < low < -60
        and high > 250
        and _compute_soft_tissue_fraction(values) > 0.4
        and _count_between(values, -150, -30) > 0.01 * len(values)
        and not _has_peak_at_minimum(values, low)
    )


def _check_hounsfield(values: Array, may_lack_fat: bool) -> Flag | None:
    low, high = np.quantile(values, [0.001, 0.999])
    span = f"(its values run from {low:.4g} to {high:.4g})"
    if high - low < 50:
        scale = "0-1" if low >= 0 and high <= 1 else "a small range"
        raise _make_modality_error(f"looks like an image scaled to {scale} {span}", "CT")
    if low >= 0 and high <= 255:
        raise _make_modality_error(f"looks like an 8-bit MRI, or a CT scaled to 0-255 {span}", "CT", "MR")
    if _compute_soft_tissue_fraction(values - _CT_OFFSET) > 0.4 and _count_between(
        values, -900, -30
    ) < 0.01 * len(values):
        raise _make_modality_error(
            f"looks like a CT offset by {_CT_OFFSET}, with its rescale intercept lost {span}", "CT"
        )
    soft_tissue_fraction = _compute_soft_tissue_fraction(values)
    has_fat_or_air = low < -10
    if soft_tissue_fraction < 0.3 and not may_lack_fat:
        raise _make_modality_error(f"looks like MRI: it has no peak of soft tissue near 0 {span}", "CT", "MR")
    if not has_fat_or_air and not may_lack_fat:
        raise _make_modality_error(
            f"looks like MRI: nothing is as dark as fat or air in CT {span}", "CT", "MR"
        )
    if (
        soft_tissue_fraction < 0.5
        or not has_fat_or_air
        or not _has_lung_fat_gap(values)
        or (low > -800 and _has_peak_at_minimum(values, low))
    ):
        return Flag("unusual_intensities", f"The scan may not be CT in Hounsfield units {span}.")
    return None


def _check_not_ct(values: Array) -> Flag | None:
    if _has_ct_profile(values):
        raise _make_modality_error("looks like CT: it has air near -1000 and soft tissue near 0", "MR", "CT")
    if _resembles_ct_crop(values) or _has_ct_profile(values - _CT_OFFSET):
        return Flag("unusual_intensities", "The scan's intensities look more like CT than MRI.")
    return None


def _make_modality_error(finding: str, modality: str, likely_modality: str | None = None) -> InputError:
    advice = (
        f"For {_MODALITY_NAMES[likely_modality].split()[0]} use {_FUNCTION_NAMES[likely_modality]}"
        if likely_modality in _FUNCTION_NAMES
        else "Export it again"
    )
    return InputError(
        f"The scan {finding}, but these weights expect {_MODALITY_NAMES[modality]}. "
        f"{advice}, or pass check=False (--no-check) to run it as it is."
    )


def _check_value_count(values: Array) -> Flag | None:
    count = np.count_nonzero(np.diff(values)) + 1
    if count > _MAX_LABEL_VALUES:
        return None
    return Flag("few_values", f"The scan has about {count} distinct values. It may be a mask, not an image.")


def _check_field_of_view(scan: Volume) -> Flag | None:
    longest_mm = (scan.spacing * scan.shape).max()
    if longest_mm >= _MIN_FIELD_MM:
        return None
    return Flag("small_field", f"The scan is only {longest_mm:.0f} mm long. Check that its spacing is in mm.")


def _check_slice_plane(scan: Volume) -> Flag | None:
    ras_scan = scan.reoriented("RAS")
    for plane, axis in (("axial", 2), ("coronal", 1)):
        step = ras_scan.spacing[axis]
        if ras_scan.shape[axis] == 1 or step >= max(_THICK_SLICE_MM, 1.5 * ras_scan.spacing[0]):
            return Flag(
                "not_sagittal",
                f"The scan is a stack of {plane} slices {step:.1f} mm apart. "
                "Discs can be told apart only in a sagittal or a thin-slice scan.",
            )
    return None
