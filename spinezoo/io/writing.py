"""Writing volumes, and converting them to nibabel and SimpleITK images."""

import os
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

import nibabel
import numpy as np
from nibabel.spatialimages import SpatialImage

from spinezoo.core.errors import InputError
from spinezoo.core.files import PathLike, WriteError, format_path
from spinezoo.imaging.volume import Volume, compute_bounding_box
from spinezoo.io.formats import (
    DETACHED_HEADER_SUFFIXES,
    ITK_SUFFIXES,
    NIFTI_SUFFIXES,
    READABLE_SUFFIXES,
    VOLUME_SUFFIXES,
    find_data_files,
    get_suffix,
)
from spinezoo.io.nifti import build_nifti_image, write_nifti
from spinezoo.io.voxels import normalize_dtype

if TYPE_CHECKING:
    import SimpleITK


def write_volume(volume: Volume, path: PathLike, metadata: Mapping[str, str] | None = None) -> None:
    """Write NIfTI, MetaImage or NRRD atomically, as the suffix of `path` specifies.

    `metadata` is stored in the header, and `reading.read_metadata` returns it.
    """
    path = Path(path).expanduser()
    check_output(path, volume)
    if get_suffix(path) in NIFTI_SUFFIXES:
        write_nifti(_convert_to_file_layout(volume), path, metadata or {})
    elif get_suffix(path) in ITK_SUFFIXES:
        from spinezoo.io.itk import write_itk

        write_itk(_convert_to_file_layout(volume), path, metadata or {})
    else:
        raise InputError(
            f"The suffix of {format_path(path)} is not that of a volume format. "
            f"Use one of {', '.join(VOLUME_SUFFIXES)}."
        )


def check_output(path: PathLike, source: object) -> None:
    """Refuse an output path that cannot be written or would replace the scan, before any work is done.

    `source` is anything that `read` takes. The path may be that of any kind of file.
    """
    path = Path(path).expanduser()
    targets = [path, path.with_suffix(".raw")] if get_suffix(path) in DETACHED_HEADER_SUFFIXES else [path]
    # Resolved, since "new/../scan.nii" exists only once its directory has been made.
    targets = [target.resolve() for target in targets]
    inputs = _list_source_files(source)
    if any(_would_overwrite(target, file) for target in targets if target.exists() for file in inputs):
        raise InputError(
            f"The output {format_path(path)} would overwrite the input scan. Choose another output path."
        )
    if path.is_dir():
        raise InputError(
            f"The output {format_path(path)} is a directory. Give a file name, such as labels.nii.gz."
        )
    directory = next(parent for parent in path.absolute().parents if os.path.exists(parent))  # noqa: PTH110
    if not (directory.is_dir() and os.access(directory, os.W_OK)):
        raise WriteError.at(path, f"{format_path(directory)} is not a writable directory")
    if get_suffix(path) == ".dcm":
        from spinezoo.io.dicom.segmentation import check_dicom_seg

        from_dicom = bool(inputs) and get_suffix(inputs[0]) not in READABLE_SUFFIXES
        check_dicom_seg(from_dicom)


def to_nibabel(volume: Volume) -> nibabel.Nifti1Image:
    """Return a NIfTI image, which keeps the qform and sform of a NIfTI source."""
    return build_nifti_image(_convert_to_image_order(volume))


def to_sitk(volume: Volume) -> SimpleITK.Image:
    """Return a SimpleITK image with the source's size, spacing, origin and direction."""
    from spinezoo.io.itk import build_itk_image

    return build_itk_image(_convert_to_image_order(volume))


def _convert_to_image_order(volume: Volume) -> Volume:
    voxels = normalize_dtype(volume.voxels)
    if volume.provenance.reversed_axes:
        return replace(volume, voxels=voxels.T, affine=volume.affine[:, [2, 1, 0, 3]])
    return volume.with_voxels(voxels)


def _convert_to_file_layout(volume: Volume) -> Volume:
    """Return `volume` in Fortran order. Transposing is slow, so a mask's empty margin is skipped."""
    volume = _convert_to_image_order(volume)
    if volume.voxels.flags.f_contiguous:
        return volume
    voxels = np.zeros(volume.shape, volume.voxels.dtype, order="F")
    if box := compute_bounding_box(volume.voxels):
        voxels[box] = volume.voxels[box]
    return volume.with_voxels(voxels)


def _list_source_files(source: object) -> tuple[Path, ...]:
    if isinstance(source, Volume):
        return source.provenance.files
    if isinstance(source, SpatialImage):
        source = source.get_filename()
    if not isinstance(source, str | os.PathLike):
        return ()
    path = Path(source).expanduser()
    return (path, *find_data_files(path))


def _would_overwrite(target: Path, source: Path) -> bool:
    if not source.exists():
        return False
    if source.is_dir() and target.is_file() and target.is_relative_to(source.resolve()):
        from spinezoo.io.dicom.headers import is_dicom_image

        # An earlier result that was saved inside the study may be replaced; its images may not.
        return is_dicom_image(target)
    return target.samefile(source)
