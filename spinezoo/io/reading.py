"""Reading a scan from any supported source."""

import io
import os
import sys
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
from nibabel.spatialimages import SpatialImage
from numpy.typing import ArrayLike

from spinezoo.core.errors import InputError
from spinezoo.core.files import PathLike, format_path
from spinezoo.imaging.volume import Volume
from spinezoo.io import formats
from spinezoo.io.arrays import open_array, open_tensor_image
from spinezoo.io.header import Header, check_size, resolve_affine
from spinezoo.io.nifti import open_mgh, open_nibabel, open_nifti, read_nifti_metadata
from spinezoo.io.sources import ScanSource
from spinezoo.io.streams import spool_stream
from spinezoo.io.voxels import normalize_dtype


def read(
    source: ScanSource,
    *,
    spacing: Sequence[float] | None = None,
    orientation: str | None = None,
    affine: ArrayLike | None = None,
    series: str | int | None = None,
    modality: str | None = None,
) -> Volume:
    """Read a scan as `.voxels` and an `.affine` from indices to RAS millimetres.

    The axes are an array's or tensor's own, those of `GetArrayFromImage` for a SimpleITK image, and
    otherwise the file's (i, j, k), which for DICOM is (column, row, slice). An array is not copied.

    Args:
        source: A NIfTI, MetaImage, NRRD, Analyze or MGH file; a DICOM directory, archive or file; an
            open binary file; a SimpleITK, nibabel or TorchIO image; a MONAI `MetaTensor`; or an array.
        spacing: Millimetres along each axis. An array requires it; it overrides a header.
        orientation: The direction in which each axis increases, such as "LIP". An array requires it;
            it overrides a header.
        affine: A 4x4 matrix from indices to RAS millimetres, in place of `spacing` and `orientation`.
        series: The number, UID or description of a DICOM series, as `spinezoo series` lists them.
        modality: "MR" or "CT", to select the series of a study as that task would.

    Returns:
        The scan, with what its header states in `.provenance`.

    Raises:
        InputError: The scan cannot be read, or its geometry is unknown.

    Example:
        >>> scan = read("study.zip", modality="MR")  # doctest: +SKIP
        >>> scan.provenance.series  # doctest: +SKIP
    """
    if isinstance(source, Volume) and spacing is None and orientation is None and affine is None:
        return source
    header = open_source(source, series, modality)
    return load_volume(header, spacing, orientation, affine, accept_identity=isinstance(source, Volume))


def open_source(source: ScanSource, series: str | int | None = None, modality: str | None = None) -> Header:
    """Return the header of `source`. The arguments are those of `read`."""
    if isinstance(source, str | os.PathLike):
        return _open_path(resolve_input_path(source), series, modality)
    if hasattr(source, "read"):
        return _open_stream(source, series, modality)
    header = _open_image(source)
    if header.provenance.dicom is None:
        _check_no_series(header.name, series)
    return header


def load_volume(
    header: Header,
    spacing: Sequence[float] | None = None,
    orientation: str | None = None,
    affine: ArrayLike | None = None,
    *,
    accept_identity: bool = False,
) -> Volume:
    """Validate `header`, then load its voxels. The arguments are those of `resolve_affine`."""
    check_size(header)
    resolved_affine = resolve_affine(header, spacing, orientation, affine, accept_identity=accept_identity)
    provenance = header.provenance
    if affine is not None or orientation is not None:
        flags = tuple(flag for flag in provenance.flags if flag.code != "qform_sform_mismatch")
        provenance = replace(provenance, flags=flags)
    return Volume(normalize_dtype(header.load()), resolved_affine, provenance)


def read_metadata(path: PathLike) -> dict[str, str]:
    """Return the `metadata` that `write_volume` stored in a file, reading only its header."""
    path = resolve_input_path(path)
    suffix = formats.get_suffix(path) if path.is_file() else ""
    if suffix in formats.ITK_SUFFIXES:
        from spinezoo.io.itk import read_itk_metadata

        return read_itk_metadata(path)
    return read_nifti_metadata(path) if suffix in formats.NIFTI_SUFFIXES else {}


def resolve_input_path(path: PathLike) -> Path:
    """Return the absolute path of a readable directory or a readable, non-empty file."""
    if not os.fspath(path):
        raise InputError("The path is empty. Pass a scan's file or directory.")
    name = format_path(path)
    path = Path(path).expanduser().absolute()
    if not os.access(path, os.R_OK):
        raise InputError(f"{name} does not exist or may not be read. Check the path.")
    if path.is_file() and not path.stat().st_size:
        raise InputError(f"{name} is empty (0 bytes). Copy or export it again.")
    return path


def _open_image(source: Any) -> Header:
    if isinstance(source, Volume):
        return Header(
            "The volume", source.shape, source.affine, None, lambda: source.voxels, source.provenance
        )
    if isinstance(source, SpatialImage):
        return open_nibabel(source)
    # A caller with a SimpleITK image has imported SimpleITK. Other callers skip its import time.
    if isinstance(source, getattr(sys.modules.get("SimpleITK"), "Image", ())):
        from spinezoo.io.itk import open_sitk

        return open_sitk(source)  # type: ignore[arg-type]
    if hasattr(source, "affine") and hasattr(source, "data"):
        return open_tensor_image(source)
    if hasattr(source, "__array__"):
        return open_array(np.asarray(source))
    raise InputError(
        f"A {type(source).__name__} is not a scan. Pass the path of a {', '.join(formats.VOLUME_SUFFIXES)} "
        "file or of a DICOM directory or archive, an open binary file, a SimpleITK, nibabel or TorchIO "
        "image, a MONAI MetaTensor, or a NumPy array."
    )


def _open_path(path: Path, series: str | int | None, modality: str | None) -> Header:
    suffix = formats.get_suffix(path) if path.is_file() else ""
    if suffix in formats.UNSUPPORTED_FORMATS:
        raise InputError(
            f"{format_path(path)} is {formats.UNSUPPORTED_FORMATS[suffix]}, which is not supported. "
            "Convert it to .nii.gz, .nrrd or .mha, or pass its array with spacing= and orientation=."
        )
    # Some scanners give DICOM files the suffix .img, so only one with a header file is half of a pair.
    if suffix in formats.PAIR_DATA_SUFFIXES and (
        header_path := formats.find_sibling_file(path, formats.PAIR_HEADER_SUFFIXES)
    ):
        return _open_path(header_path, series, modality)
    if suffix not in formats.READABLE_SUFFIXES:
        from spinezoo.io.dicom.stacking import open_dicom
        from spinezoo.io.dicom.storage import Storage

        return open_dicom(Storage.from_path(path), series, modality)
    _check_no_series(format_path(path), series)
    if suffix in formats.ITK_SUFFIXES:
        from spinezoo.io.itk import open_itk

        return open_itk(path)
    return open_mgh(path) if suffix in formats.MGH_SUFFIXES else open_nifti(path)


def _open_stream(stream: Any, series: str | int | None, modality: str | None) -> Header:
    if isinstance(stream, io.TextIOBase) or getattr(stream, "closed", False):
        raise InputError('The file is closed or in text mode. Open it with mode "rb", or pass its path.')
    source_path = _find_stream_path(stream)
    # These formats need the path, to find a data file beside it or to refer to the source slices.
    if source_path and formats.get_suffix(source_path) in (*formats.READABLE_SUFFIXES, ".zip", ".dcm"):
        stream.flush()
        return _open_path(resolve_input_path(source_path), series, modality)
    with spool_stream(stream) as path:
        header = _open_path(resolve_input_path(path), series, modality)
        check_size(header)
        voxels = header.load()
    provenance = replace(header.provenance, files=(source_path,) if source_path else (), dicom=None)
    return replace(header, load=lambda: voxels, provenance=provenance)


def _find_stream_path(stream: object) -> Path | None:
    """Return the path of a file that `open` returned, if it is still at that path."""
    file = getattr(stream, "raw", stream)
    if not (isinstance(file, io.FileIO) and isinstance(file.name, str | os.PathLike)):
        return None
    path = Path(file.name).absolute()
    return (
        path if os.access(path, os.R_OK) and os.path.samestat(path.stat(), os.fstat(file.fileno())) else None
    )


def _check_no_series(name: str, series: str | int | None) -> None:
    if series is not None:
        raise InputError(
            f"series={series!r} selects from a DICOM study, but {name} is not DICOM. Omit series."
        )
