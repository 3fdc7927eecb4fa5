"""NIfTI, Analyze and MGH files, and nibabel images."""

import itertools
import json
import math
from collections.abc import Iterator, Mapping
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any, BinaryIO, cast

import nibabel
import numpy as np
from isal import igzip
from nibabel.arrayproxy import ArrayProxy
from nibabel.nifti1 import Nifti1Extension
from nibabel.openers import ImageOpener
from nibabel.spatialimages import HeaderDataError, SpatialHeader, SpatialImage

from spinezoo.core.files import format_path, write_atomically
from spinezoo.core.flags import Flag
from spinezoo.imaging.volume import Array, Provenance, Volume, is_sheared
from spinezoo.io.errors import translate_read_errors
from spinezoo.io.formats import GZIP_MAGIC, PAIR_HEADER_SUFFIXES, find_data_files, get_suffix
from spinezoo.io.header import Header, get_spatial_shape
from spinezoo.io.voxels import assemble_slices, check_dtype, rescale_voxels

_MM_BY_UNIT_CODE = {1: 1000.0, 3: 0.001}
_SLAB_VOXELS = 1 << 20
_FORMS_TOLERANCE_MM = 0.5
_METADATA_KEY = "spinezoo"
_QUATERNION_FIELDS = ("quatern_b", "quatern_c", "quatern_d")
# Limits on the squared norm of the stored quaternion, less 1.
_MAX_QUATERNION_EXCESS, _SIX_DIGIT_ROUNDING_ERROR = 0.01, 4e-6
# Text fields are not copied, because converters put patient names in them.
_GEOMETRY_FIELDS = (
    *("pixdim", "xyzt_units", "qform_code", "sform_code", "srow_x", "srow_y", "srow_z"),
    *("quatern_b", "quatern_c", "quatern_d", "qoffset_x", "qoffset_y", "qoffset_z"),
)


def open_nifti(path: Path) -> Header:
    """Open a NIfTI file, or the header file of a NIfTI or Analyze pair."""
    name = format_path(path)
    is_pair = get_suffix(path) in PAIR_HEADER_SUFFIXES
    with translate_read_errors(path, "NIfTI"):
        header = _read_header(path, is_pair)
        files = (path, *find_data_files(path))
        if is_pair and len(files) == 1:
            raise OSError("its .img data file is missing")
        slope, intercept = header.get_slope_inter()
        offset = max(header.get_data_offset(), 0 if is_pair else header.single_vox_offset)
        layout = (header.get_data_shape(), header.get_data_dtype(), offset, slope or 1.0, intercept or 0.0)
        return _make_header(name, ArrayProxy(str(files[-1]), layout), header, files)


def open_mgh(path: Path) -> Header:
    """Open a FreeSurfer .mgh or .mgz file."""
    with translate_read_errors(path, "MGH"):
        return open_nibabel(nibabel.MGHImage.from_filename(path))


def open_nibabel(image: SpatialImage) -> Header:
    """Open a nibabel image."""
    filename = image.get_filename()
    name = format_path(filename) if filename else "The nibabel image"
    files = tuple(Path(holder.filename).absolute() for holder in image.file_map.values() if holder.filename)
    header, data = image.header, cast("Array | ArrayProxy", image.dataobj)
    if isinstance(header, nibabel.Nifti1Header):
        if image.affine is not None and not np.allclose(image.affine, header.get_best_affine()):
            header = header.copy()
            header.set_sform(image.affine)
        return _make_header(name, data, header, files)
    analyze_header = _make_header(name, data, header, files)
    # The affine of an Analyze image is nibabel's default, not the file's.
    return (
        analyze_header
        if isinstance(image, nibabel.AnalyzeImage)
        else replace(analyze_header, affine=image.affine)
    )


def build_nifti_image(volume: Volume) -> nibabel.Nifti1Image:
    """Return a NIfTI image. On the grid of a NIfTI source, it has the source's qform, sform and units."""
    source = volume.provenance.nifti
    source_affine = None if source is None else _compute_affine_mm(source)
    if source is not None and source_affine is not None and np.allclose(source_affine, volume.affine):
        image_class = nibabel.Nifti2Image if isinstance(source, nibabel.Nifti2Header) else nibabel.Nifti1Image
        return image_class(volume.voxels, source.get_best_affine(), source, dtype=volume.voxels.dtype)
    image = nibabel.Nifti1Image(volume.voxels, volume.affine, dtype=volume.voxels.dtype)
    image.header.set_xyzt_units("mm")
    image.header.set_sform(volume.affine, "scanner")
    if not is_sheared(volume):  # A qform cannot represent a shear.
        image.header.set_qform(volume.affine, "scanner")
    return image


def write_nifti(volume: Volume, path: Path, metadata: Mapping[str, str]) -> None:
    """Write a NIfTI file atomically, with `metadata` as JSON in a comment extension."""
    image = build_nifti_image(volume)
    if metadata:
        content = json.dumps({_METADATA_KEY: dict(metadata)}).encode()
        image.header.extensions.append(Nifti1Extension("comment", content))
    with write_atomically(path) as temporary_path, temporary_path.open("wb") as file:
        if get_suffix(path) == ".nii":
            image.to_stream(file)
            return
        # Without a name or a time stamp, equal volumes give equal files.
        with igzip.IGzipFile("", "wb", fileobj=file, mtime=0) as compressed_file:
            image.to_stream(compressed_file)


def read_nifti_metadata(path: Path) -> dict[str, str]:
    """Return the `metadata` that `write_nifti` stored."""
    with translate_read_errors(path, "NIfTI"), _open_decompressed(path) as file:
        header = type(_read_header(path, is_pair=False)).from_fileobj(file, check=False)
        for extension in header.extensions:
            if extension.content.startswith(f'{{"{_METADATA_KEY}":'.encode()):
                return dict(json.loads(extension.content.rstrip(b"\0"))[_METADATA_KEY])
    return {}


def _open_decompressed(path: Path) -> BinaryIO:
    """Open `path`, decompressing it if it is gzip. ISA-L is several times faster than zlib."""
    with path.open("rb") as file:
        is_gzip = file.read(2) == GZIP_MAGIC
    return cast("BinaryIO", igzip.open(path)) if is_gzip else path.open("rb")


def _read_header(path: Path, is_pair: bool) -> Any:
    with _open_decompressed(path) as file:
        block = file.read(nibabel.Nifti2Header.sizeof_hdr)
    header_classes: list[type[nibabel.AnalyzeHeader]] = [nibabel.Nifti1Header, nibabel.Nifti2Header]
    if is_pair:
        header_classes.append(nibabel.Spm2AnalyzeHeader)
    for header_class in header_classes:
        if header_class.may_contain_header(block):
            # With check=True, nibabel would print its repairs and replace a spacing of 0 with 1.
            return header_class(block[: header_class.sizeof_hdr], check=False)
    raise HeaderDataError("it does not start with a whole NIfTI header")


def _make_header(
    name: str, data: Array | ArrayProxy, header: SpatialHeader, files: tuple[Path, ...]
) -> Header:
    shape = get_spatial_shape(name, data.shape)
    check_dtype(name, data.dtype)
    load = partial(_load_voxels, files[-1] if files else Path(name), data, shape)
    if not isinstance(header, nibabel.Nifti1Header):
        spacing = [abs(float(zoom)) for zoom in (*header.get_zooms(), 1, 1)[:3]]
        return Header(name, shape, None, spacing, load, Provenance(files=files))
    geometry = _copy_geometry(header)
    spacing = geometry["pixdim"][1:4] * _get_unit_mm(geometry)
    provenance = Provenance(flags=_compare_forms(geometry, shape), files=files, nifti=geometry)
    return Header(name, shape, _compute_affine_mm(geometry), spacing, load, provenance)


def _copy_geometry(header: nibabel.Nifti1Header) -> nibabel.Nifti1Header:
    geometry = nibabel.Nifti2Header() if isinstance(header, nibabel.Nifti2Header) else nibabel.Nifti1Header()
    geometry.set_data_shape((1, 1, 1))
    for field in _GEOMETRY_FIELDS:
        geometry[field] = header[field]
    for code in ("qform_code", "sform_code"):
        if int(geometry[code]) not in nibabel.nifti1.xform_codes.value_set():
            geometry[code] = 0
    pixdim = geometry["pixdim"]
    pixdim[:4] = -1 if pixdim[0] < 0 else 1, *np.abs(pixdim[1:4])
    if geometry["sform_code"] and not pixdim[1:4].all():
        pixdim[1:4] = nibabel.affines.voxel_sizes(geometry.get_sform())
    _normalize_quaternion(geometry)
    return geometry


def _normalize_quaternion(header: nibabel.Nifti1Header) -> None:
    """Restore the unit length of a rounded half-turn quaternion, and disable an invalid qform."""
    quaternion = np.array([header[field] for field in _QUATERNION_FIELDS], float)
    excess = quaternion @ quaternion - 1
    is_rounded = np.allclose(quaternion, quaternion.round(6), rtol=0, atol=3e-8)
    if not excess < _MAX_QUATERNION_EXCESS:
        header["qform_code"], quaternion = 0, np.zeros(3)
    elif excess > 0 or (is_rounded and excess > -_SIX_DIGIT_ROUNDING_ERROR):
        quaternion /= np.linalg.norm(quaternion)
    for field, value in zip(_QUATERNION_FIELDS, quaternion, strict=True):
        header[field] = value


def _get_unit_mm(header: nibabel.Nifti1Header) -> float:
    return _MM_BY_UNIT_CODE.get(int(header["xyzt_units"]) % 8, 1.0)


def _compute_affine_mm(header: nibabel.Nifti1Header) -> Array | None:
    if not (header["sform_code"] or header["qform_code"]):
        return None
    return np.asarray(np.diag([*[_get_unit_mm(header)] * 3, 1]) @ header.get_best_affine())


def _compare_forms(header: nibabel.Nifti1Header, shape: tuple[int, ...]) -> tuple[Flag, ...]:
    if not (header["sform_code"] and header["qform_code"]):
        return ()
    corners = np.array(list(itertools.product(*[(0, size) for size in shape], [1]))).T
    offsets = (header.get_sform() - header.get_qform()) @ corners
    max_offset_mm = np.linalg.norm(offsets, axis=0).max() * _get_unit_mm(header)
    if max_offset_mm <= _FORMS_TOLERANCE_MM:
        return ()
    message = (
        f"The file's qform and sform disagree by up to {max_offset_mm:.1f} mm. The sform was used; "
        "check left and right, as other programs may use the qform."
    )
    return (Flag("qform_sform_mismatch", message),)


def _load_voxels(path: Path, data: Array | ArrayProxy, shape: tuple[int, ...]) -> Array:
    with translate_read_errors(path, "NIfTI"):
        if type(data) is ArrayProxy and data.order == "F":
            return assemble_slices(shape, _iter_slabs(data, shape))
        return np.asarray(data).reshape(shape)


def _iter_slabs(proxy: ArrayProxy, shape: tuple[int, ...]) -> Iterator[tuple[slice, Array]]:
    """Yield rescaled slabs. nibabel would load a scaled file as float64, and hold a compressed one twice."""
    slice_voxel_count = shape[0] * shape[1]
    step = max(_SLAB_VOXELS // slice_voxel_count, 1)
    source = proxy.file_like
    is_plain_or_gzip = isinstance(source, str) and not source.lower().endswith((".bz2", ".zst"))
    with _open_decompressed(Path(source)) if is_plain_or_gzip else ImageOpener(source) as file:
        file.seek(proxy.offset)
        for start in range(0, shape[2], step):
            slab_shape = (*shape[:2], min(step, shape[2] - start))
            content = file.read(math.prod(slab_shape) * proxy.dtype.itemsize)
            if len(content) < math.prod(slab_shape) * proxy.dtype.itemsize:
                raise EOFError("it ends before its last voxel")
            stored = np.frombuffer(content, proxy.dtype).reshape(slab_shape, order="F")
            yield slice(start, start + step), rescale_voxels(stored, float(proxy.slope), float(proxy.inter))
        file.read(1)  # gzip verifies its checksum at the end of the stream.
