"""MetaImage and NRRD files, and SimpleITK images."""

import itertools
import math
from collections.abc import Mapping
from pathlib import Path

import numpy as np
import SimpleITK as sitk
from nibabel import affines

from spinezoo.core.files import WriteError, format_path, write_atomically
from spinezoo.imaging.volume import LPS_TO_RAS, Array, Provenance, Volume
from spinezoo.io.errors import describe_error, translate_read_errors
from spinezoo.io.formats import DETACHED_HEADER_SUFFIXES, ITK_SUFFIXES, find_data_files, get_suffix
from spinezoo.io.header import Header, get_spatial_shape
from spinezoo.io.text_header import get_header_field, read_header_text
from spinezoo.io.voxels import check_dtype, make_color_image_error

_MM_BY_UNIT = {"m": 1000.0, "cm": 10.0, "um": 0.001, "µm": 0.001, "micron": 0.001, "microns": 0.001}
_FORMAT_NAME = "in the format of its suffix"


def open_itk(path: Path) -> Header:
    """Open a MetaImage or NRRD file that holds one scalar volume."""
    reader = _open_reader(path)
    shape = _get_scalar_shape(format_path(path), reader.GetSize(), reader.GetNumberOfComponents())
    return _make_header(path, reader, shape)


def open_itk_layers(path: Path) -> tuple[Header, dict[str, str]]:
    """Open a file with any number of values per voxel, as a fourth axis. Also return its metadata."""
    reader = _open_reader(path)
    shape = (*get_spatial_shape(format_path(path), reader.GetSize()), reader.GetNumberOfComponents())
    return _make_header(path, reader, shape), _get_metadata(reader)


def read_itk_metadata(path: Path) -> dict[str, str]:
    """Return the key-value pairs in the header of a MetaImage or NRRD file."""
    metadata = _get_metadata(_open_reader(path))
    return {key: value for key, value in metadata.items() if not key.startswith(("ITK_", "NRRD_"))}


def open_sitk(image: sitk.Image) -> Header:
    """Open a SimpleITK image, in the axis order of `GetArrayFromImage`."""
    name = "The SimpleITK image"
    shape = _get_scalar_shape(name, image.GetSize(), image.GetNumberOfComponentsPerPixel())[::-1]
    check_dtype(name, _get_dtype(image.GetPixelID()))
    tags = _get_metadata(image)
    affine = _compute_affine(image)
    if affine is not None:
        # ITK assigns the identity direction to a NIfTI file that has no orientation.
        has_identity_direction = np.array_equal(image.GetDirection(), np.eye(3).ravel())
        is_unknown = has_identity_direction and tags.get("qform_code") == tags.get("sform_code") == "0"
        affine = None if is_unknown else affine[:, [2, 1, 0, 3]]
    spacing = image.GetSpacing()[2::-1] if image.GetDimension() > 2 else None
    provenance = Provenance(modality=tags.get("0008|0060") or None, reversed_axes=True)
    # The copy is copy-on-write, so the caller may modify or delete `image`.
    buffer = _ImageBuffer(sitk.Image(image), read_only=True)
    return Header(name, shape, affine, spacing, lambda: np.asarray(buffer).reshape(shape), provenance)


def build_itk_image(volume: Volume) -> sitk.Image:
    """Return a SimpleITK image whose (x, y, z) indices are the axes of `volume`."""
    image = sitk.GetImageFromArray(volume.voxels.T)
    affine = LPS_TO_RAS @ volume.affine
    image.SetSpacing(volume.spacing.tolist())
    image.SetOrigin(affine[:3, 3].tolist())
    image.SetDirection((affine[:3, :3] / volume.spacing).ravel().tolist())
    return image


def write_itk(volume: Volume, path: Path, metadata: Mapping[str, str]) -> None:
    """Write a MetaImage or NRRD file atomically, with `metadata` as header fields."""
    suffix = get_suffix(path)
    is_detached = suffix in DETACHED_HEADER_SUFFIXES
    image = build_itk_image(volume)
    for key, value in metadata.items():
        image.SetMetaData(key, value)
    with write_atomically(path) as temporary_path:
        data_path = _select_data_path(path) if is_detached else path
        # ITK names the data file after the header, and recognises only a lower-case suffix.
        header_path = temporary_path.with_name(data_path.stem + suffix)
        try:
            sitk.WriteImage(image, str(header_path), useCompression=not is_detached)
        except RuntimeError as error:
            raise WriteError.at(path, describe_error(error, header_path)) from error
        if is_detached:
            with write_atomically(data_path) as temporary_data_path:
                header_path.with_suffix(".raw").replace(temporary_data_path)
        header_path.replace(temporary_path)


def _select_data_path(path: Path) -> Path:
    """Return `case.raw` for `case.nhdr`, or `case.nhdr.raw` and so on if that belongs to other data."""
    numbered_stems = (f"{path.name}.{number}" for number in itertools.count(2))
    stems = itertools.chain([path.stem, path.name], numbered_stems)
    candidates = (path.with_name(f"{stem}.raw") for stem in stems)
    return next(candidate for candidate in candidates if _may_replace_data_file(candidate, path))


def _may_replace_data_file(data_path: Path, header_path: Path) -> bool:
    """Return whether `data_path` is unused, or used by `header_path` and no other header beside it."""
    if not data_path.exists():
        return True
    headers = (file for file in data_path.parent.iterdir() if get_suffix(file) in DETACHED_HEADER_SUFFIXES)
    # Paths are compared and not inodes, which a concurrent write replaces between two calls to `stat`.
    target = str(data_path.resolve()).casefold()
    owners = [
        header
        for header in headers
        if any(str(file.resolve()).casefold() == target for file in find_data_files(header))
    ]
    return owners == [header_path]


class _ImageBuffer:
    """Exposes an image's pixel buffer to NumPy, and keeps the image alive as long as the array."""

    def __init__(self, image: sitk.Image, read_only: bool) -> None:
        self._image = image
        self._view = sitk.GetArrayViewFromImage(image)
        interface = self._view.__array_interface__
        self.__array_interface__ = interface | {"data": (interface["data"][0], read_only)}


def _open_reader(path: Path) -> sitk.ImageFileReader:
    reader = sitk.ImageFileReader()
    reader.SetImageIO(ITK_SUFFIXES[get_suffix(path)])
    reader.SetFileName(str(path))
    with translate_read_errors(path, _FORMAT_NAME):
        if not get_header_field(read_header_text(path), "DimSize|sizes"):
            raise OSError("its header gives no size")
        reader.ReadImageInformation()
    return reader


def _make_header(path: Path, reader: sitk.ImageFileReader, shape: tuple[int, ...]) -> Header:
    name, header_text, files = format_path(path), read_header_text(path), (path, *find_data_files(path))
    dtype = _get_dtype(reader.GetPixelID())
    check_dtype(name, dtype)

    def load_voxels() -> Array:
        with translate_read_errors(path, _FORMAT_NAME):
            if reader.GetImageIO() == "MetaImageIO":
                _check_meta_length(header_text, files, math.prod(shape) * dtype.itemsize)
            voxels = np.asarray(_ImageBuffer(reader.Execute(), read_only=False))
        return voxels.reshape(*shape[2::-1], *shape[3:]).swapaxes(0, 2)

    unit = get_header_field(header_text, "DistanceUnits|space units|units").strip('"').split('"')[0]
    unit_mm = _MM_BY_UNIT.get(unit, 1)
    spacing = [step * unit_mm for step in reader.GetSpacing()[:3]] if reader.GetDimension() > 2 else None
    affine = _compute_affine(reader) if _has_orientation(reader, header_text) else None
    if affine is not None:
        affine[:3] *= unit_mm
    return Header(name, shape, affine, spacing, load_voxels, Provenance(files=files))


def _get_metadata(image: sitk.Image | sitk.ImageFileReader) -> dict[str, str]:
    return {key: image.GetMetaData(key).strip() for key in image.GetMetaDataKeys()}


def _get_scalar_shape(name: str, size: tuple[int, ...], component_count: int) -> tuple[int, ...]:
    if component_count in (3, 4):
        raise make_color_image_error(name)
    return get_spatial_shape(
        name, (*size, component_count) if component_count > 1 and len(size) > 2 else size
    )


def _get_dtype(pixel_id: int) -> np.dtype:
    return sitk.GetArrayFromImage(sitk.Image([1, 1], pixel_id, 1)).dtype


def _compute_affine(image: sitk.Image | sitk.ImageFileReader) -> Array | None:
    axis_count = image.GetDimension()
    if axis_count < 3:
        return None
    steps = np.reshape(image.GetDirection(), (axis_count, axis_count)) * image.GetSpacing()
    return np.asarray(LPS_TO_RAS @ affines.from_matvec(steps[:3, :3], image.GetOrigin()[:3]))


def _has_orientation(reader: sitk.ImageFileReader, header_text: str) -> bool:
    if reader.GetImageIO() == "NrrdImageIO":
        # ITK converts every anatomical space to left-posterior-superior.
        return reader.HasMetaDataKey("NRRD_space") and reader.GetMetaData("NRRD_space").startswith(
            "left-post"
        )
    # ITK ignores AnatomicalOrientation, and assumes the direction that MetaImage calls RAI.
    return bool(get_header_field(header_text, "TransformMatrix|Orientation|Rotation")) or (
        get_header_field(header_text, "AnatomicalOrientation") == "RAI"
    )


def _check_meta_length(header_text: str, files: tuple[Path, ...], voxel_bytes: int) -> None:
    """Raise `OSError` for a truncated file, for which ITK prints to standard error."""
    data_file = get_header_field(header_text, "ElementDataFile")
    if data_file.startswith("LIST") or "%" in data_file:
        return
    if len(files) == 1 and data_file.upper() != "LOCAL":
        raise OSError(f"its data file {data_file!r} is missing")
    is_compressed = get_header_field(header_text, "CompressedData").lower() == "true"
    expected_size = (
        int(get_header_field(header_text, "CompressedDataSize") or 0) if is_compressed else voxel_bytes
    )
    if len(files) == 1:
        expected_size += header_text.index("\n", header_text.index("ElementDataFile")) + 1
    if (file_size := files[-1].stat().st_size) < expected_size:
        raise OSError(f"{file_size:,} bytes where at least {expected_size:,} are expected")
