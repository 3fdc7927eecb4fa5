"""Less common formats and headers, open files, and the images of other libraries."""

import gzip
import io
import re

import nibabel
import numpy as np
import pytest
import SimpleITK as sitk

from scan_files import (
    assert_same_volume,
    make_nifti_image,
    make_noise_volume,
    make_slices,
    save_scan,
    save_slices,
    zip_directory,
)
from spinezoo import InputError, Volume, read
from spinezoo.io.errors import translate_read_errors
from spinezoo.io.writing import write_volume

SCAN = make_noise_volume()


def test_identity_affine(tmp_path):
    image = sitk.GetImageFromArray(SCAN.voxels)
    sitk.WriteImage(image, tmp_path / "itk.nii")
    sitk.WriteImage(image, tmp_path / "itk.mha")
    nifti_image = nibabel.Nifti1Image(SCAN.voxels, np.eye(4))
    for source in (
        image,
        nifti_image,
        save_scan(nifti_image, tmp_path / "scan.nii"),
        *tmp_path.glob("itk.*"),
    ):
        for options in ({}, {"spacing": (4, 1, 1)}, {"orientation": "RAS"}):
            with pytest.raises(InputError, match="identity affine") as error:
                read(source, **options)
        own_orientation = re.search(r'orientation="(\w+)"', str(error.value))[1]
        assert read(source, spacing=(1, 1, 1), orientation=own_orientation).orientation == own_orientation
        assert read(source, spacing=(4, 1, 1), orientation="LIP").spacing.tolist() == [4, 1, 1]
    assert read(SCAN.voxels, affine=np.eye(4)).orientation == "RAS"


@pytest.mark.parametrize("component", [0.707107, 0.707106])
@pytest.mark.parametrize("sform_code", [0, 1])
def test_quaternion_rounded_to_six_digits(tmp_path, component, sform_code):
    affine = np.array([[-4, 0, 0, 10], [0, 0, 50, 20], [0, 50, 0, 30], [0, 0, 0, 1.0]])
    header = make_nifti_image(Volume(SCAN.voxels, affine)).header
    header.set_qform(affine, code=1)
    header["sform_code"], header["quatern_c"], header["quatern_d"] = sform_code, component, component
    (tmp_path / "scan.nii").write_bytes(header.binaryblock + bytes(4) + SCAN.voxels.tobytes("F"))
    volume = read(tmp_path / "scan.nii")
    assert_same_volume(volume, Volume(SCAN.voxels, affine))
    assert volume.provenance.flags == ()
    write_volume(volume, tmp_path / "out.nii")
    np.testing.assert_allclose(nibabel.load(tmp_path / "out.nii").get_qform(), affine, atol=1e-3)


@pytest.mark.parametrize(
    ("image_class", "names"),
    [
        (nibabel.Nifti1Pair, ["scan.hdr", "scan.img"]),
        (nibabel.Nifti2Pair, ["scan.hdr.gz", "scan.img.gz"]),
        (nibabel.MGHImage, ["scan.mgz"]),
    ],
)
def test_nibabel_formats(tmp_path, image_class, names):
    image_class(SCAN.voxels, SCAN.affine).to_filename(tmp_path / names[0])
    for name in names:
        assert_same_volume(read(tmp_path / name), SCAN)
    (tmp_path / names[-1]).write_bytes((tmp_path / names[-1]).read_bytes()[:60])
    with pytest.raises(InputError, match="truncated"):
        read(tmp_path / names[0])


def test_analyze_pair(tmp_path):
    nibabel.AnalyzeImage(SCAN.voxels, SCAN.affine).to_filename(tmp_path / "scan.hdr")
    with pytest.raises(InputError, match="orientation="):
        read(tmp_path / "scan.hdr")
    expected = Volume(SCAN.voxels, np.diag([*SCAN.spacing, 1]))
    assert_same_volume(read(tmp_path / "scan.img", orientation="RAS"), expected)
    (tmp_path / "scan.img").unlink()
    with pytest.raises(InputError, match=r"\.img data file is missing"):
        read(tmp_path / "scan.hdr")


@pytest.mark.parametrize(("suffix", "name"), [(".mnc", "MINC"), (".PAR", "PAR/REC"), (".npy", "NumPy")])
def test_unsupported_format(tmp_path, suffix, name):
    (tmp_path / f"scan{suffix}").write_bytes(b"content")
    with pytest.raises(InputError, match=name):
        read(tmp_path / f"scan{suffix}")


def test_suffix_that_misstates_compression(tmp_path):
    content = make_nifti_image(SCAN).to_bytes()
    (tmp_path / "plain.nii.gz").write_bytes(content)
    (tmp_path / "compressed.nii").write_bytes(gzip.compress(content))
    for path in tmp_path.iterdir():
        assert_same_volume(read(path), SCAN)


@pytest.mark.parametrize("suffix", [".nii", ".nii.gz", ".mha", ".mhd", ".nrrd", ".nhdr"])
def test_errors_omit_absolute_paths(tmp_path, suffix):
    path = save_scan(SCAN, tmp_path / "Dulcinea" / f"scan{suffix}")
    path.with_suffix(".raw").unlink(missing_ok=True)
    path.write_bytes(path.read_bytes()[:-3])
    for source in (path, path.with_stem("missing")):
        with pytest.raises(InputError, match=source.name) as error:
            read(source)
        assert "Dulcinea" not in str(error.value)


def test_itk_allocation_failure(tmp_path):
    with pytest.raises(MemoryError), translate_read_errors(tmp_path / "scan.mha", "MetaImage"):
        raise RuntimeError("Failed to allocate memory for image.")


@pytest.mark.parametrize("suffix", [".nii", ".nii.gz", ".mha", ".nrrd", ".zip"])
def test_binary_file(tmp_path, suffix):
    if suffix == ".zip":
        path = zip_directory(save_slices(make_slices(SCAN), tmp_path / "study"))
    else:
        path = save_scan(SCAN, tmp_path / f"scan{suffix}")
    with path.open("rb") as file:
        for stream in (file, io.BytesIO(path.read_bytes())):
            assert_same_volume(read(stream), SCAN)
            assert not stream.closed
        with pytest.raises(InputError, match="overwrite the input"):
            write_volume(read(file), path)


def test_invalid_streams():
    for stream, cause in [
        (io.StringIO("a"), "text mode"),
        (io.BytesIO(), "empty"),
        (io.BytesIO(b"a"), "DICOM"),
    ]:
        with pytest.raises(InputError, match=cause):
            read(stream)


class StubTensorImage:
    """The attributes of a TorchIO image and of a MONAI MetaTensor that `read` uses."""

    def __init__(self, data, affine, **meta):
        self.data, self.affine, self.meta = data, affine, meta


def test_tensor_images():
    lps_affine = np.diag([-1, -1, 1, 1]) @ SCAN.affine
    for image in (
        StubTensorImage(SCAN.voxels, SCAN.affine),
        StubTensorImage(SCAN.voxels[None, None], SCAN.affine[None]),
        StubTensorImage(SCAN.voxels[None], lps_affine, space="LPS"),
    ):
        assert_same_volume(read(image), SCAN)
    with pytest.raises(InputError, match="channels"):
        read(StubTensorImage(np.stack([SCAN.voxels] * 2), SCAN.affine))
    with pytest.raises(InputError, match="identity affine"):
        read(StubTensorImage(SCAN.voxels[None], np.eye(4)))
