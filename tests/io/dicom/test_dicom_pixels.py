"""Pixel decoding, rescaling, polarity and padding."""

import imagecodecs
import numpy as np
import pydicom
import pytest
from pydicom import encaps, uid

from dicom_cases import PYDICOM_FILES, SCAN, SIGNED, get_flag_codes
from scan_files import (
    assert_same_volume,
    compress_slice,
    make_enhanced_file,
    make_slices,
    rescale_slice,
    save_slices,
    zip_directory,
)
from spinezoo import InputError, read

# The segmentation tests leave in-memory databases to the garbage collector.
pytestmark = pytest.mark.filterwarnings("error", "ignore:unclosed database:ResourceWarning")


def test_per_slice_rescale(tmp_path):
    original = read(
        save_slices(
            [rescale_slice(d, 1, -100 * k) for k, d in enumerate(make_slices(SIGNED, "CT"))], tmp_path
        )
    )
    assert_same_volume(original, SIGNED)
    assert original.voxels.dtype == np.int16
    halves = [rescale_slice(d, 0.5 ** (k % 3), -k) for k, d in enumerate(make_slices(SIGNED, "CT"))]
    assert_same_volume(read(save_slices(halves, tmp_path)), SIGNED)


@pytest.mark.parametrize("compressor", [None, "JPEG", "JPEG2000"])
@pytest.mark.parametrize("pack_slices", [list, make_enhanced_file])
def test_compressed_and_multi_frame(tmp_path, capfd, compressor, pack_slices):
    datasets = [rescale_slice(d, 0.5 ** (k % 2), -k) for k, d in enumerate(make_slices(SIGNED))][::-1]
    if compressor:
        datasets = [compress_slice(dataset, tmp_path, compressor) for dataset in datasets]
    assert_same_volume(read(zip_directory(save_slices(pack_slices(datasets), tmp_path / "study"))), SIGNED)
    assert capfd.readouterr() == ("", "")


@pytest.mark.parametrize("encoding", ["RLE", "bigendian", "implicit", "jp2klossless", "jpeg_ls_lossless"])
def test_pydicom_sample_encodings(encoding):
    volume = read(PYDICOM_FILES / f"MR_small_{encoding}.dcm")
    np.testing.assert_array_equal(
        volume.voxels[..., 0].T, pydicom.dcmread(PYDICOM_FILES / "MR_small.dcm").pixel_array
    )
    assert get_flag_codes(volume) == ["single_slice"]


def test_deflated_files_and_missing_preamble(tmp_path):
    datasets = make_slices(SCAN)
    for index, dataset in enumerate(datasets[:5]):
        del dataset.file_meta
        dataset.save_as(tmp_path / f"bare{index}", implicit_vr=True)
    for dataset in datasets[5:]:
        dataset.file_meta.TransferSyntaxUID = uid.DeflatedExplicitVRLittleEndian
    assert_same_volume(read(save_slices(datasets[5:], tmp_path)), SCAN)


def save_encoded_slices(volume, directory, transfer_syntax, encode_plane, **tags):
    datasets = make_slices(volume)
    for dataset in datasets:
        dataset.PixelData = encaps.encapsulate([bytes(encode_plane(dataset.pixel_array))])
        dataset["PixelData"].VR = "OB"
        dataset["PixelData"].is_undefined_length = True
        dataset.update(tags)
        dataset.file_meta.TransferSyntaxUID = uid.UID(transfer_syntax)
        dataset.preamble = bytes(128)
        path = directory / f"{dataset.InstanceNumber}.dcm"
        pydicom.dcmwrite(path, dataset, implicit_vr=False, little_endian=True, force_encoding=True)
    return directory


@pytest.mark.parametrize(
    ("transfer_syntax", "encode_plane"),
    [
        ("1.2.840.10008.1.2.4.110", lambda plane: imagecodecs.jpegxl_encode(plane.view("u2"), lossless=True)),
        (uid.HTJ2KLossless, lambda plane: imagecodecs.htj2k_encode(plane, reversible=True)),
        (uid.JPEGLSLossless, lambda plane: imagecodecs.jpegls_encode(plane.view("u2"))),
    ],
)
def test_signed_lossless_codecs(tmp_path, transfer_syntax, encode_plane):
    assert_same_volume(read(save_encoded_slices(SIGNED, tmp_path, transfer_syntax, encode_plane)), SIGNED)


def test_12_bit_jpeg_prints_nothing(tmp_path, capfd):
    def encode_plane(plane):
        return imagecodecs.jpeg8_encode(plane.view("u2"), level=100, bitspersample=12)

    tags = {"PixelRepresentation": 0, "BitsStored": 12, "HighBit": 11}
    volume = read(save_encoded_slices(SCAN, tmp_path, uid.JPEGExtended12Bit, encode_plane, **tags))
    np.testing.assert_allclose(volume.voxels.astype(int), SCAN.voxels, atol=2)
    assert capfd.readouterr() == ("", "")
    assert "imagecodecs" not in pydicom.pixels.get_decoder(uid.JPEGExtended12Bit).available_plugins


def test_unsupported_transfer_syntax_is_named(tmp_path):
    with pytest.raises(InputError, match="unsupported transfer syntax MPEG2"):
        read(save_encoded_slices(SCAN, tmp_path, uid.MPEG2MPML, bytes))


def test_monochrome1_mri_is_inverted(tmp_path):
    datasets = make_slices(SCAN.with_voxels((4095 - SCAN.voxels).astype(np.uint16)))
    for dataset in datasets:
        dataset.update({"PhotometricInterpretation": "MONOCHROME1", "BitsStored": 12, "HighBit": 11})
    assert_same_volume(read(save_slices(datasets, tmp_path)), SCAN)


def test_monochrome1_ct_keeps_hounsfield_units(tmp_path):
    datasets = make_slices(SIGNED, "CT")
    for dataset in datasets:
        dataset.PhotometricInterpretation = "MONOCHROME1"
    assert_same_volume(read(save_slices(datasets, tmp_path)), SIGNED)


@pytest.mark.parametrize(
    ("dtype", "stored_value", "padding_value", "range_limit", "bits_stored"),
    [
        ("u2", 65535, 65535, None, 16),
        ("i2", 32767, 32767, None, 16),
        ("u2", 4050, 4095, 4000, 12),
        ("u2", 65535, 65535, None, 12),
    ],
)
def test_padding_above_the_data(tmp_path, dtype, stored_value, padding_value, range_limit, bits_stored):
    expected = SCAN.with_voxels(SCAN.voxels.copy())
    expected.voxels[:4] = expected.voxels[..., -1] = 0
    padded = expected.voxels.astype(dtype)
    padded[:3] = padded[..., -1] = stored_value
    datasets = make_slices(SCAN.with_voxels(padded))
    for dataset in datasets:
        dataset.BitsStored, dataset.HighBit = bits_stored, bits_stored - 1
        dataset.add_new("PixelPaddingValue", "US", padding_value)
        dataset.add_new("PixelPaddingRangeLimit", "US", range_limit)
    assert_same_volume(read(save_slices(datasets, tmp_path)), expected)


@pytest.mark.parametrize("padding_value", [-2000, 0])
def test_padding_below_or_within_the_data_is_unchanged(tmp_path, padding_value):
    scan = SIGNED.with_voxels(SIGNED.voxels.copy())
    scan.voxels[:3] = padding_value
    datasets = make_slices(scan, "CT")
    for dataset in datasets:
        dataset.add_new("PixelPaddingValue", "SS", padding_value)
    assert_same_volume(read(save_slices(datasets, tmp_path)), scan)
