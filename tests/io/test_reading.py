"""Reading files, images and arrays: the expected voxels and affine, or an error that names the cause."""

import gc
import gzip
import itertools
import subprocess
import sys

import nibabel
import numpy as np
import pytest
import SimpleITK as sitk
from hypothesis import given
from hypothesis import strategies as st
from scipy.spatial.transform import Rotation

from scan_files import (
    assert_same_volume,
    make_itk_image,
    make_nifti_image,
    make_noise_volume,
    save_nifti_header,
    save_scan,
)
from spinezoo import InputError, Volume, read
from spinezoo.io.voxels import assemble_slices, rescale_voxels
from spinezoo.io.writing import to_nibabel, to_sitk, write_volume

SCAN = make_noise_volume()
SUFFIXES = [".nii", ".nii.gz", ".mha", ".mhd", ".nrrd", ".nhdr"]
ORIENTATIONS = [
    "".join(letters)
    for axes in itertools.permutations(["RL", "AP", "SI"])
    for letters in itertools.product(*axes)
]
META = "ObjectType = Image\nNDims = 3\nDimSize = 6 8 10\nElementType = MET_SHORT\n{}ElementDataFile = LOCAL\n"
NRRD = "NRRD0004\ntype: short\ndimension: 3\nsizes: 6 8 10\nencoding: raw\nendian: big\n{}\n"


def write_raw_file(path, fields):
    header = (
        META.format(f"BinaryDataByteOrderMSB = True\n{fields}")
        if path.suffix == ".mha"
        else NRRD.format(fields)
    )
    path.write_bytes(header.encode() + SCAN.voxels.astype(">i2").tobytes("F"))
    return path


@pytest.mark.parametrize("suffix", [".nii", ".mha", ".nrrd"])
def test_all_48_orientations(tmp_path, suffix):
    for orientation in ORIENTATIONS:
        volume = read(save_scan(SCAN.reoriented(orientation), tmp_path / f"scan{suffix}"))
        assert volume.orientation == orientation
        assert_same_volume(volume, SCAN)


@given(
    orientation=st.sampled_from(ORIENTATIONS),
    spacing=st.tuples(*[st.floats(0.1, 10)] * 3),
    degrees=st.tuples(*[st.floats(-25, 25)] * 3),
    origin=st.tuples(*[st.floats(-2000, 2000)] * 3),
    shear=st.sampled_from([0, 1e-3, 0.2]),
    suffix=st.sampled_from(SUFFIXES),
)
def test_geometry_round_trip(tmp_path_factory, orientation, spacing, degrees, origin, shear, suffix):
    steps = Rotation.from_euler("xyz", degrees, degrees=True).as_matrix() @ (
        np.eye(3) + shear * np.eye(3, k=1)
    )
    volume = Volume(SCAN.voxels, nibabel.affines.from_matvec(steps * spacing, origin)).reoriented(orientation)
    path = tmp_path_factory.getbasetemp() / f"round-trip{suffix}"
    write_volume(volume, path)
    for source in (path, to_sitk(volume), to_nibabel(volume)):
        reloaded = read(source)
        assert_same_volume(reloaded, volume)
        assert reloaded.provenance.flags == ()


@pytest.mark.parametrize("suffix", [*SUFFIXES, ".NII", ".NII.GZ", ".Nii.Gz", ".MHA", ".MHD", ".NRRD"])
def test_formats_and_non_ascii_paths(tmp_path, monkeypatch, suffix):
    save_scan(SCAN, tmp_path / "müller 脊椎" / f"t2 v1.2 é{suffix}")
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.chdir(tmp_path)
    for prefix in ("", "~/"):
        volume = read(f"{prefix}müller 脊椎/t2 v1.2 é{suffix}")
        assert_same_volume(volume, SCAN)
        assert volume.voxels.dtype == np.int16 and volume.voxels.flags.writeable
    write_volume(volume, f"~/müller 脊椎/out 1.2 é{suffix}")
    assert_same_volume(read(f"müller 脊椎/out 1.2 é{suffix}"), SCAN)


@pytest.mark.parametrize("dtype", ["u1", "i1", "u2", "i4", "u4", "i8", "u8", "f4", "f8"])
def test_numeric_types_and_byte_orders(tmp_path, dtype):
    scan = SCAN.with_voxels((SCAN.voxels // 10).astype(dtype))
    for source in (
        save_scan(make_nifti_image(scan, endianness=">"), tmp_path / "big.nii"),
        save_scan(make_nifti_image(scan, nibabel.Nifti2Image, ">"), tmp_path / "two.nii.gz"),
        save_scan(scan, tmp_path / "scan.nrrd"),
    ):
        volume = read(source)
        assert_same_volume(volume, scan)
        assert volume.voxels.dtype == np.dtype(dtype)


@pytest.mark.parametrize(
    ("given", "expected_dtype"), [(">i2", "i2"), ("f2", "f4"), (np.longdouble, "f8"), (bool, "u1")]
)
def test_arrays_of_unusual_types(given, expected_dtype):
    array = SCAN.voxels.astype(given)
    volume = read(array, affine=SCAN.affine)
    assert_same_volume(volume, SCAN.with_voxels(array))
    assert volume.voxels.dtype == np.dtype(expected_dtype)


def test_array_is_not_copied():
    array = SCAN.voxels.copy()
    volume = read(array, spacing=(4.4, 0.6, 0.5), orientation="lip")
    assert np.shares_memory(volume.voxels, array) and array.flags.writeable
    np.testing.assert_array_equal(volume.affine[:3, :3], [[-4.4, 0, 0], [0, 0, -0.5], [0, -0.6, 0]])
    assert read(volume) is volume


def test_simpleitk_image_axis_order_and_lifetime(tmp_path):
    image = make_itk_image(SCAN)
    volume = read(image)
    np.testing.assert_array_equal(volume.voxels, sitk.GetArrayFromImage(image))
    write_volume(volume, tmp_path / "out.nii")
    for reloaded in (to_sitk(volume), sitk.ReadImage(tmp_path / "out.nii")):
        assert not sitk.GetArrayFromImage(reloaded - image).any()  # ITK refuses if the grids differ
    image[0, 0, 0] = -1
    image += 1
    del image
    gc.collect()
    assert_same_volume(volume, SCAN)


def test_nibabel_images(tmp_path):
    lazy = nibabel.load(save_scan(SCAN, tmp_path / "scan.nii.gz"))
    from_bytes = nibabel.Nifti1Image.from_bytes(make_nifti_image(SCAN).to_bytes())
    for image in (make_nifti_image(SCAN), lazy, from_bytes, nibabel.MGHImage(SCAN.voxels, SCAN.affine)):
        assert_same_volume(read(image), SCAN)
    assert not lazy.in_memory
    lazy.affine[0, 3] += 5
    np.testing.assert_allclose(read(lazy).affine, lazy.affine)


def test_sheared_sform_is_preserved(tmp_path):
    affine = SCAN.affine.copy()
    affine[0, 1] = 1e-3
    source = nibabel.load(save_scan(Volume(SCAN.voxels, affine), tmp_path / "scan.nii"))
    write_volume(read(tmp_path / "scan.nii"), tmp_path / "out.nii")
    saved = nibabel.load(tmp_path / "out.nii")
    np.testing.assert_array_equal(saved.affine, source.affine)
    assert saved.header["qform_code"] == 0


def test_qform_sform_mismatch(tmp_path):
    image = make_nifti_image(SCAN)
    image.header.set_qform(np.diag([-1, 1, 1, 1]) @ SCAN.affine, code=1)
    image.header.set_sform(SCAN.affine, code=4)
    image.header["descrip"] = "Quixote"
    volume = read(save_scan(image, tmp_path / "scan.nii"))
    assert_same_volume(volume, SCAN)
    assert [flag.code for flag in volume.provenance.flags] == ["qform_sform_mismatch"]
    write_volume(volume, tmp_path / "out.nii")
    saved = nibabel.load(tmp_path / "out.nii").header
    np.testing.assert_equal(saved.get_qform(coded=True), image.header.get_qform(coded=True))
    np.testing.assert_equal(saved.get_sform(coded=True), image.header.get_sform(coded=True))
    assert b"Quixote" not in (tmp_path / "out.nii").read_bytes()


def test_qform_without_sform(tmp_path):
    image = nibabel.Nifti1Image(SCAN.voxels, None)
    image.set_qform(SCAN.affine, code=1)
    assert_same_volume(read(save_scan(image, tmp_path / "scan.nii")), SCAN)


def test_cropped_volume_gets_new_header(tmp_path):
    cropped = read(save_scan(SCAN, tmp_path / "scan.nii")).reoriented("PIL").cropped((slice(2, 5),) * 3)
    write_volume(cropped, tmp_path / "out.nii")
    assert_same_volume(read(tmp_path / "out.nii"), cropped)


def test_missing_orientation(tmp_path):
    image = nibabel.Nifti1Image(SCAN.voxels, None)
    image.header.set_zooms(SCAN.spacing)
    for source in (
        image,
        save_scan(image, tmp_path / "scan.nii"),
        nibabel.load(tmp_path / "scan.nii"),
        nibabel.AnalyzeImage(SCAN.voxels, SCAN.affine),
        write_raw_file(tmp_path / "scan.mha", "ElementSpacing = 4 1.5 1.25\n"),
        write_raw_file(tmp_path / "scan.nrrd", "spacings: 4 1.5 1.25\n"),
    ):
        with pytest.raises(InputError, match="orientation="):
            read(source)
        assert_same_volume(read(source, orientation="RAS"), Volume(SCAN.voxels, np.diag([4, 1.5, 1.25, 1])))
    with pytest.raises(InputError, match="orientation="):
        read(sitk.ReadImage(tmp_path / "scan.nii"))


def test_options_override_header(tmp_path):
    path = save_scan(SCAN, tmp_path / "scan.nii")
    assert_same_volume(read(path, orientation="RAS"), SCAN)
    reoriented = read(path, orientation="PIL")
    assert (reoriented.orientation, reoriented.spacing.tolist()) == ("PIL", [4, 1.5, 1.25])
    assert read(path, spacing=(1, 2, 3)).spacing.tolist() == [1, 2, 3]
    write_volume(reoriented, tmp_path / "out.nii")
    assert_same_volume(read(tmp_path / "out.nii"), reoriented)


@pytest.mark.parametrize(("slope", "intercept", "dtype"), [(1, -1024, np.int16), (0.25, 3, np.float32)])
def test_slope_and_intercept(tmp_path, slope, intercept, dtype):
    image = make_nifti_image(SCAN.with_voxels(SCAN.voxels.astype(np.uint16)))
    image.header.set_slope_inter(slope, intercept)
    volume = read(save_scan(image, tmp_path / "scan.nii.gz"))
    assert_same_volume(volume, SCAN.with_voxels(SCAN.voxels * slope + intercept))
    assert volume.voxels.dtype == dtype
    write_volume(volume.with_voxels((SCAN.voxels > 500).view(np.uint8)), tmp_path / "out.nii")
    saved = nibabel.load(tmp_path / "out.nii").dataobj
    assert (saved.dtype, saved.slope, saved.inter) == (np.uint8, 1, 0)


@given(st.lists(st.tuples(st.integers(0, 65535), st.integers(-3, 3), st.integers(-70000, 70000)), min_size=1))
def test_rescaling_does_not_overflow(slices):
    planes = [
        rescale_voxels(np.full((1, 1), value, np.uint16), slope, shift) for value, slope, shift in slices
    ]
    voxels = assemble_slices((1, 1, len(slices)), enumerate(planes))
    assert voxels.ravel().tolist() == [value * slope + shift for value, slope, shift in slices]


def test_multiple_slabs(tmp_path):
    scan = make_noise_volume((1100, 1000, 3), (0.5, 0.5, 1))
    assert_same_volume(read(save_scan(scan, tmp_path / "scan.nii")), scan)


@pytest.mark.parametrize(("unit", "short", "mm"), [("meter", "m", 1000), ("micron", "um", 0.001)])
def test_units_are_converted(tmp_path, unit, short, mm):
    affine = np.diag([1 / mm] * 3 + [1]) @ SCAN.affine
    image = make_nifti_image(Volume(SCAN.voxels, affine))
    image.header.set_xyzt_units(unit, "sec")
    volume = read(save_scan(image, tmp_path / "scan.nii"))
    assert_same_volume(volume, SCAN)
    write_volume(volume, tmp_path / "out.nii")
    assert_same_volume(read(tmp_path / "out.nii"), SCAN)

    a, b, c, origin = (",".join(map(str, column)) for column in affine[:3].T)
    fields = f"space: RAS\nspace directions: ({a}) ({b}) ({c})\nspace origin: ({origin})\n"
    fields += f'space units: "{short}" "{short}" "{short}"\n'
    assert_same_volume(read(write_raw_file(tmp_path / "scan.nrrd", fields)), SCAN)


@pytest.mark.parametrize(
    ("fields", "cause"),
    [
        ({"xyzt_units": 1}, "impossible size"),
        ({"xyzt_units": 3}, "impossible size"),
        ({"dim": [3, 900, 900, 900, 1, 1, 1, 1]}, "impossible size"),
        ({"dim": [3, 2000, 2000, 2000, 1, 1, 1, 1]}, "too large"),
        ({"dim": [4, 6, 8, 10, 2, 1, 1, 1]}, "several volumes"),
        ({"dim": [5, 6, 8, 10, 1, 3, 1, 1]}, "several volumes"),
        ({"dim": [3, 6, 0, 10, 1, 1, 1, 1]}, "empty"),
        ({"datatype": 128}, "RGB"),
        ({"datatype": 32}, "complex"),
        ({"datatype": 77}, "damaged"),
        ({"srow_x": [np.nan, 0, 0, 0]}, "no orientation"),
        ({"sform_code": 0, "qform_code": 1, "pixdim": [1, 0, 1, 1, 1, 1, 1, 1]}, "no orientation"),
    ],
)
def test_invalid_header(tmp_path, capfd, fields, cause):
    with pytest.raises(InputError, match=cause):
        read(save_nifti_header(tmp_path / "scan.nii", **fields))
    assert capfd.readouterr() == ("", "")


def test_oversized_metaimage(tmp_path):
    (tmp_path / "scan.mha").write_text(META.format("").replace("6 8 10", "4000 4000 4000"))
    with pytest.raises(InputError, match="too large"):
        read(tmp_path / "scan.mha")


def test_trailing_axis_and_single_slice(tmp_path):
    assert_same_volume(read(save_scan(SCAN.with_voxels(SCAN.voxels[..., None]), tmp_path / "4d.nii")), SCAN)
    assert_same_volume(read(SCAN.voxels[..., None], affine=SCAN.affine), SCAN)
    series = sitk.JoinSeries([make_itk_image(SCAN)])
    sitk.WriteImage(series, tmp_path / "4d.mha")
    assert_same_volume(read(series), SCAN)
    assert_same_volume(read(tmp_path / "4d.mha"), SCAN)
    one = make_noise_volume((1, 8, 10)).reoriented("PIR")
    for suffix in SUFFIXES:
        assert_same_volume(read(save_scan(one, tmp_path / f"one{suffix}")), one)
    assert_same_volume(read(save_scan(one.with_voxels(one.voxels[..., 0]), tmp_path / "2d.nii")), one)


@pytest.mark.parametrize("suffix", [".mha", ".nrrd"])
def test_vector_image(tmp_path, suffix):
    for image, cause in (
        (sitk.Compose([make_itk_image(SCAN)] * 3), "RGB"),
        (sitk.Compose([make_itk_image(SCAN)] * 2), "several volumes"),
        (sitk.JoinSeries([make_itk_image(SCAN)] * 2), "several volumes"),
    ):
        sitk.WriteImage(image, tmp_path / f"scan{suffix}")
        for source in (image, tmp_path / f"scan{suffix}"):
            with pytest.raises(InputError, match=cause):
                read(source)


@pytest.mark.parametrize("suffix", [".nii", ".nii.gz", ".mha", ".nrrd"])
def test_empty_truncated_and_foreign_files(tmp_path, capfd, suffix):
    path = save_scan(SCAN, tmp_path / f"scan{suffix}")
    complete_content = path.read_bytes()
    for content in (
        b"",
        complete_content[:20],
        complete_content[:200],
        complete_content[:700],
        complete_content[:-3],
        b"<html>Not found</html>" * 50,
    ):
        path.write_bytes(content)
        with pytest.raises(InputError, match="truncated" if content else "empty"):
            read(path)
        assert capfd.readouterr() == ("", ""), len(content)


def test_gzip_checksum_mismatch(tmp_path):
    content = bytearray(gzip.compress(make_nifti_image(SCAN).to_bytes(), compresslevel=0))
    content[-100] ^= 1
    (tmp_path / "scan.nii.gz").write_bytes(content)
    with pytest.raises(InputError, match="damaged"):
        read(tmp_path / "scan.nii.gz")


def test_invalid_paths(tmp_path):
    save_scan(SCAN, tmp_path / "scan.mhd").with_suffix(".raw").unlink()
    (tmp_path / "scan.png").write_bytes(b"\x89PNG" * 100)
    for name, cause in {
        "nothing.nii": "does not exist",
        "scan.mhd": r"'scan\.raw' is missing",
        "scan.png": r"\.nii\.gz",
        "": r"\.mhd file",
    }.items():
        with pytest.raises(InputError, match=cause):
            read(tmp_path / name)


@pytest.mark.parametrize(
    ("source", "options", "cause"),
    [
        (SCAN.voxels, {}, 'spacing=.*orientation="LIP"'),
        (SCAN.voxels, {"spacing": (1, 1, 1)}, "orientation="),
        (SCAN.voxels, {"orientation": "RAS"}, "spacing="),
        (SCAN.voxels, {"spacing": (1, 1), "orientation": "RAS"}, "three numbers"),
        (SCAN.voxels, {"spacing": (1, -1, 1), "orientation": "RAS"}, "positive"),
        (SCAN.voxels, {"spacing": (1, 1, 1), "orientation": "RLS"}, "three letters"),
        (SCAN.voxels, {"affine": np.eye(3)}, "4x4"),
        (SCAN.voxels, {"affine": np.ones((4, 4))}, "3D grid"),
        (SCAN.voxels, {"affine": np.eye(4), "spacing": (1, 1, 1)}, "one or the other"),
        (SCAN.voxels, {"affine": np.eye(4), "series": 3}, "DICOM"),
        (SCAN.voxels[0], {"affine": np.eye(4)}, r"array\[None\]"),
        (SCAN.voxels * 1j, {"affine": np.eye(4)}, "magnitude"),
        (None, {}, "NoneType is not a scan"),
        ("", {}, "empty"),
    ],
)
def test_invalid_arguments(source, options, cause):
    with pytest.raises(InputError, match=cause):
        read(source, **options)


def test_nifti_does_not_import_simpleitk(tmp_path):
    code = (
        "import sys, spinezoo; spinezoo.read(sys.argv[1]); print({'SimpleITK', 'keras'} & set(sys.modules))"
    )
    output = subprocess.check_output(
        [sys.executable, "-c", code, save_scan(SCAN, tmp_path / "scan.nii")], text=True
    )
    assert output == "set()\n"
