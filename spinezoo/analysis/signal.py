"""MRI signal: the sequence, the zero level and the signal of the spinal fluid."""

from typing import Literal, NamedTuple

import numpy as np

from spinezoo.imaging.preprocessing import crop_blank_border
from spinezoo.imaging.volume import Array, Volume, compute_bounding_box

type MriSequence = Literal["T1", "T2", "other"]

_MIN_VOXEL_COUNT = 200
_MAX_SAMPLE_COUNT = 100_000
# The canal also contains cord and roots, so the fluid is a high percentile of it.
_FLUID_PERCENTILE = 85
_ANNULUS_PERCENTILE = 25
# On T2 the fluid is brighter than these multiples of the marrow, the annulus and the brightest tissue.
_MIN_FLUID_TO_MARROW, _MIN_FLUID_TO_ANNULUS, _MIN_FLUID_TO_BRIGHTEST = 1.0, 3.0, 0.3


class SignalLevels(NamedTuple):
    """The reference levels of an MRI, in the scan's units.

    Attributes:
        sequence: From the header, or else from the image; None if neither shows it.
        zero: The value that stands for no signal.
        fluid: The spinal fluid; None unless the canal is in view and its fluid is bright.
    """

    sequence: MriSequence | None
    zero: float = 0.0
    fluid: float | None = None


def measure_signal_levels(canal: Array, marrow: Array, discs: Array, scan: Volume) -> SignalLevels:
    """Return the levels of the MRI `scan`, given its values in the canal, the vertebrae and the discs."""
    declared = scan.provenance.sequence
    canal, marrow, discs = (values[np.isfinite(values)] for values in (canal, marrow, discs))
    if declared == "T1" or min(canal.size, marrow.size) < _MIN_VOXEL_COUNT:
        return SignalLevels(declared)
    zero, brightest = estimate_signal_range(scan)
    fluid = float(np.percentile(canal, _FLUID_PERCENTILE))
    bounds = [
        _MIN_FLUID_TO_MARROW * (np.median(marrow) - zero),
        _MIN_FLUID_TO_BRIGHTEST * (brightest - zero),
        0,
    ]
    if discs.size >= _MIN_VOXEL_COUNT and declared is None:
        bounds.append(_MIN_FLUID_TO_ANNULUS * (np.percentile(discs, _ANNULUS_PERCENTILE) - zero))
    if fluid - zero > max(bounds):
        return SignalLevels(declared or "T2", zero, fluid)
    return SignalLevels(declared or "T1", zero)


def measure_fluid_signal(canal: Volume, vertebrae: Volume, scan: Volume) -> float | None:
    """Return the signal of the spinal fluid in the units of `scan`; None unless the fluid is bright.

    `canal` and `vertebrae` are boolean masks on any grid.
    """
    if scan.provenance.modality == "CT":
        return None
    canal_values, marrow_values = _sample_scan(canal, scan), _sample_scan(vertebrae, scan)
    return measure_signal_levels(canal_values, marrow_values, np.empty(0), scan).fluid


def estimate_signal_range(scan: Volume) -> tuple[float, float]:
    """Return the values of `scan` for no signal and for its brightest tissue.

    Both follow any change of scale and offset. A blank border is ignored.
    """
    voxels = crop_blank_border(scan).voxels
    step = max(round((voxels.size / _MAX_SAMPLE_COUNT) ** 0.5), 1)
    sample = voxels[:, ::step, ::step].astype(np.float64)
    sample = sample[np.isfinite(sample)]
    zero, brightest = np.percentile(sample, [0.1, 98]) if sample.size else (0, 0)
    return float(zero), float(brightest)


def compute_relative_signal(values: Array, levels: SignalLevels) -> float | None:
    """Return the mean of `values` on the scale on which no signal is 0 and the fluid is 1."""
    values = values[np.isfinite(values)]
    if levels.fluid is None or not levels.fluid > levels.zero or not values.size:
        return None
    return float((values.mean(dtype=np.float64) - levels.zero) / (levels.fluid - levels.zero))


def _sample_scan(mask: Volume, scan: Volume) -> Array:
    """Return the value of `scan` that is nearest to each voxel of `mask`."""
    box = compute_bounding_box(mask.voxels)
    if box is None:
        return np.empty(0)
    mask = mask.cropped(box)
    mapping = np.linalg.inv(scan.affine) @ mask.affine
    indices = np.floor(np.argwhere(mask.voxels) @ mapping[:3, :3].T + mapping[:3, 3] + 0.50001).astype(int)
    return np.asarray(scan.voxels[tuple(indices.clip(0, np.array(scan.shape) - 1).T)])
