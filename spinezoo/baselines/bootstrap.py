"""Initial bone labels for CT, without a network."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import ArrayLike
from tqdm import tqdm

from spinezoo.baselines.level_set import segment_bone_in_slice
from spinezoo.core.flags import Flag
from spinezoo.imaging.checks import check_scan
from spinezoo.io.reading import read
from spinezoo.io.sources import ScanSource
from spinezoo.result import Segmentation

_NO_BONE = Flag("nothing_found", "No bone was found. Check that the scan is a CT in Hounsfield units.")


def bootstrap_labels(
    ct: ScanSource,
    *,
    spacing: Sequence[float] | None = None,
    orientation: str | None = None,
    affine: ArrayLike | None = None,
    series: str | int | None = None,
    check: bool = True,
    progress: bool = False,
) -> Segmentation:
    """Mark bone in a CT, one axial slice at a time, by Vania, Mureja and Lee's classical method.

    Use it to start labels that you will correct, and `segment_spine` for a finished mask: this
    marks everything as bright as bone, so ribs, hips and contrast too.

    Args:
        ct: A CT in Hounsfield units, in any form that `read` accepts.
        spacing: An array's millimetres per voxel along each axis.
        orientation: The direction in which each axis increases, such as "LPS". It overrides a header.
        affine: An index-to-RAS matrix, instead of `spacing` and `orientation`.
        series: The series of a DICOM study to use.
        check: Refuse a scan that is clearly not a CT in Hounsfield units.
        progress: Show a progress bar on standard error.

    Returns:
        A result whose labels are 1 on bone.

    Example:
        >>> bootstrap_labels("ct.nii.gz").save("to_correct.nii.gz")  # doctest: +SKIP
    """
    scan = read(ct, spacing=spacing, orientation=orientation, affine=affine, series=series, modality="CT")
    flags = scan.provenance.flags + (check_scan(scan, "CT") if check else ())
    labels = np.zeros_like(scan.voxels, np.uint8)
    axial, axial_labels = scan.reoriented("SPL"), scan.with_voxels(labels).reoriented("SPL").voxels
    for index in tqdm(range(len(axial_labels)), unit="slice", disable=not progress):
        axial_labels[index] = segment_bone_in_slice(axial.voxels[index], axial.spacing[1:])
    return Segmentation(labels, scan, "other", flags=flags if labels.any() else (*flags, _NO_BONE))
