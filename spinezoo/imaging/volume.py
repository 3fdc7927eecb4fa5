"""The volume type, and bounding boxes."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, Literal

import numpy as np
from nibabel import Nifti1Header, orientations
from numpy.typing import NDArray

from spinezoo.core.flags import Flag

Array = NDArray[Any]
Box = tuple[slice, ...]

# DICOM and ITK use LPS coordinates. This matrix is its own inverse.
LPS_TO_RAS = np.diag([-1.0, -1.0, 1.0, 1.0])


@dataclass(frozen=True)
class Provenance:
    """The metadata of a volume's source.

    Attributes:
        modality: The DICOM modality code, such as "MR" or "CT", if the header has one.
        flags: Quality flags raised while reading.
        series: A description of the selected DICOM series.
        sequence: The MRI weighting, if the header determines it.
        patient_key: A hash that is equal for scans of one patient, if the header identifies the
            patient. It is for grouping in memory, and is never written to a file.
        segment_names: The name of each value of a label map, if the file has names.
        cropped: The format stores only the bounding box of a label map, as 3D Slicer's does.
        files: The files that were read.
        reversed_axes: The voxels are in SimpleITK's array order, the reverse of the image's own.
        nifti: The geometry fields of a NIfTI header, which a saved mask keeps.
        dicom: The source series, to which a DICOM segmentation refers. Opaque outside `io.dicom`.
    """

    modality: str | None = None
    flags: tuple[Flag, ...] = ()
    series: str | None = None
    sequence: Literal["T1", "T2", "other"] | None = None
    patient_key: str | None = field(default=None, repr=False)
    segment_names: Mapping[int, str] = field(default_factory=dict, repr=False, hash=False)
    cropped: bool = field(default=False, repr=False)
    files: tuple[Path, ...] = field(default=(), repr=False)
    reversed_axes: bool = field(default=False, repr=False)
    nifti: Nifti1Header | None = field(default=None, repr=False, compare=False)
    dicom: object = field(default=None, repr=False, compare=False)


@dataclass(frozen=True, eq=False)
class Volume:
    """A 3D array and the affine that maps its indices to RAS millimetres.

    Attributes:
        voxels: The 3D array.
        affine: The 4x4 matrix from (i, j, k, 1) to RAS millimetres.
        provenance: The metadata of the source.
    """

    voxels: Array = field(repr=False)
    affine: Array
    provenance: Provenance = Provenance()

    @property
    def shape(self) -> tuple[int, ...]:
        return self.voxels.shape

    @property
    def spacing(self) -> Array:
        """Millimetres between neighbouring voxels along each axis."""
        return np.asarray(np.linalg.norm(self.affine[:3, :3], axis=0))

    @property
    def orientation(self) -> str:
        """The direction in which each axis increases, such as "RAS"."""
        return "".join(orientations.aff2axcodes(self.affine))

    @property
    def voxel_mm3(self) -> float:
        """The volume of one voxel."""
        return float(abs(np.linalg.det(self.affine[:3, :3])))

    def with_voxels(self, voxels: Array) -> Volume:
        """Return a volume with the same affine and provenance, and other voxels."""
        return replace(self, voxels=voxels)

    def reoriented(self, orientation: str) -> Volume:
        """Return a view whose axes are permuted and flipped to come closest to `orientation`."""
        transform = orientations.ornt_transform(
            orientations.io_orientation(self.affine), orientations.axcodes2ornt(orientation)
        )
        return replace(
            self,
            voxels=orientations.apply_orientation(self.voxels, transform),
            affine=self.affine @ orientations.inv_ornt_aff(transform, self.shape),
        )

    def cropped(self, box: Box) -> Volume:
        """Return a view of `box`, at the same position in the patient."""
        affine = self.affine.copy()
        affine[:3, 3] += affine[:3, :3] @ [side.start or 0 for side in box]
        return replace(self, voxels=self.voxels[box], affine=affine)


def is_sheared(volume: Volume) -> bool:
    """Return whether the axes of `volume` are not orthogonal, as in a CT with gantry tilt.

    ITK cannot open a NIfTI file with such an affine. NRRD and MetaImage files have no such limit.
    """
    directions = volume.affine[:3, :3] / volume.spacing
    return not np.allclose(directions.T @ directions, np.eye(3), rtol=0, atol=1e-4)


def compute_bounding_box(mask: Array, margin: int | Array = 0) -> Box | None:
    """Return the bounding box of the non-zero voxels, expanded by `margin`; None if there are none."""
    box = [slice(None)] * mask.ndim
    # Reduce in memory order, and search each later axis only within the bounds found so far.
    for axis in np.argsort(-np.abs(mask.strides)):
        used = np.flatnonzero(mask[tuple(box)].any(axis=tuple(a for a in range(mask.ndim) if a != axis)))
        if not used.size:
            return None
        box[axis] = slice(used[0], used[-1] + 1)
    return expand_box(tuple(box), margin, mask.shape)


def expand_box(box: Box, margin: int | Array, shape: tuple[int, ...]) -> Box:
    """Return `box` expanded by `margin` voxels on each side, clipped to `shape`."""
    # A margin computed from a float32 spacing must not fall just short of a whole number, or exceed it.
    margin = np.round(margin, 3)
    return tuple(
        slice(int(max(side.start - width, 0)), int(min(side.stop + width, size)))
        for side, width, size in zip(box, np.broadcast_to(margin, len(box)), shape, strict=True)
    )
