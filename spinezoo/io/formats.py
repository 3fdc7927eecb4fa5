"""File formats, identified by suffix."""

import os
from pathlib import Path, PurePath

from spinezoo.io.text_header import get_header_field, read_header_text

GZIP_MAGIC = b"\x1f\x8b"
NIFTI_SUFFIXES = (".nii.gz", ".nii")
# The name of ITK's reader and writer for each suffix.
ITK_SUFFIXES = {".mha": "MetaImageIO", ".mhd": "MetaImageIO", ".nrrd": "NrrdImageIO", ".nhdr": "NrrdImageIO"}
DETACHED_HEADER_SUFFIXES = (".mhd", ".nhdr")
# A NIfTI or Analyze pair.
PAIR_HEADER_SUFFIXES, PAIR_DATA_SUFFIXES = (".hdr", ".hdr.gz"), (".img", ".img.gz")
MGH_SUFFIXES = (".mgz", ".mgh")
# The formats that can be written, and those that can be read.
VOLUME_SUFFIXES = (*NIFTI_SUFFIXES, *ITK_SUFFIXES)
READABLE_SUFFIXES = (*VOLUME_SUFFIXES, *PAIR_HEADER_SUFFIXES, *MGH_SUFFIXES)

UNSUPPORTED_FORMATS = {
    suffix: name
    for name, suffixes in {
        "a disc image": ".iso",
        "a 3D Slicer scene": ".mrb",
        "a NIfTI file with bzip2, xz or Zstandard compression": ".nii.bz2 .nii.xz .nii.zst",
        "a gzip-compressed MetaImage or NRRD file": ".mha.gz .nrrd.gz",
        "a MINC file": ".mnc .mnc.gz .mnc2",
        "a Philips PAR/REC file": ".par .rec",
        "an AFNI file": ".head .brik .brik.gz",
        "an MRtrix file": ".mif .mif.gz",
        "a GIPL file": ".gipl .gipl.gz",
        "a VTK file": ".vtk .vti",
        "a Scanco file": ".aim .isq",
        "a TIFF file": ".tif .tiff",
        "an HDF5 file": ".h5 .hdf5",
        "a MATLAB file": ".mat",
        "a NumPy file": ".npy .npz",
    }.items()
    for suffix in suffixes.split()
}
_COMPOUND_SUFFIXES = tuple(
    suffix
    for suffix in (
        *READABLE_SUFFIXES,
        *PAIR_DATA_SUFFIXES,
        *UNSUPPORTED_FORMATS,
        ".dcm.gz",
        ".tar.gz",
        ".raw.gz",
    )
    if suffix.count(".") > 1
)


def get_suffix(path: PurePath) -> str:
    """Return the suffix in lower case. A compound suffix such as ".nii.gz" counts as one."""
    name = path.name.lower()
    return next((suffix for suffix in _COMPOUND_SUFFIXES if name.endswith(suffix)), path.suffix.lower())


def get_stem(path: PurePath) -> str:
    """Return the file name without `get_suffix(path)`."""
    return path.name[: len(path.name) - len(get_suffix(path))]


def find_sibling_file(path: Path, suffixes: tuple[str, ...]) -> Path | None:
    """Return the file beside `path` that has its stem and one of `suffixes`, in lower or upper case."""
    cased_suffixes = (cased for suffix in suffixes for cased in (suffix, suffix.upper()))
    return next(filter(os.path.isfile, (path.with_name(get_stem(path) + s) for s in cased_suffixes)), None)


def find_data_files(path: Path) -> tuple[Path, ...]:
    """Return the existing files that hold the voxels of the header file `path`."""
    suffix = get_suffix(path)
    data_file = None
    if suffix in PAIR_HEADER_SUFFIXES:
        data_file = find_sibling_file(path, PAIR_DATA_SUFFIXES)
    elif suffix in ITK_SUFFIXES and path.is_file() and os.access(path, os.R_OK):
        data_file = path.parent / get_header_field(read_header_text(path), "ElementDataFile|data ?file")
    return (data_file,) if data_file and data_file.is_file() else ()
