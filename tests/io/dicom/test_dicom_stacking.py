"""Placing slices in patient space."""

import nibabel
import numpy as np
import pydicom
import pytest
from scipy.spatial.transform import Rotation

from dicom_cases import RAMP, SCAN, SIGNED, get_flag_codes, renumber_slices, translate_slice
from scan_files import LPS, assert_same_volume, make_slices, save_slices
from spinezoo import InputError, Volume, read

# The segmentation tests leave in-memory databases to the garbage collector.
pytestmark = pytest.mark.filterwarnings("error", "ignore:unclosed database:ResourceWarning")


@pytest.mark.parametrize("orientation", ["LPS", "RAS", "PIL", "PIR", "LIP", "SRA"])
def test_oblique_stack(tmp_path, orientation):
    rotation = nibabel.affines.from_matvec(Rotation.from_euler("xyz", [12, -7, 20], degrees=True).as_matrix())
    scan = Volume(SCAN.voxels, rotation @ SCAN.affine).reoriented(orientation)
    volume = read(save_slices(make_slices(scan), tmp_path))
    assert_same_volume(volume, scan)
    assert (volume.shape, volume.provenance.modality, get_flag_codes(volume)) == (scan.shape, "MR", [])


def test_position_jitter(tmp_path):
    rng = np.random.default_rng(0)
    datasets = [translate_slice(dataset, rng.uniform(-1e-3, 1e-3, 3)) for dataset in make_slices(SCAN)]
    datasets[3].ImageOrientationPatient = [-1, 1e-6, 0, 0, -1, 1e-6]
    volume = read(save_slices(datasets, tmp_path))
    assert_same_volume(volume, SCAN, mm=2e-3)
    assert not volume.affine[:2, 2].any() and get_flag_codes(volume) == []


@pytest.mark.parametrize("missing", [[1], [4], [8], [3, 4], [3, 5], [2, 4, 6]])
def test_missing_slice(tmp_path, missing):
    save_slices(make_slices(SCAN), tmp_path)
    for index in missing:
        (tmp_path / f"{index:03}.dcm").unlink()
    with pytest.raises(InputError, match=rf"gap of (8|12) mm between {missing[0] - 1:03}\.dcm and"):
        read(tmp_path)


def test_missing_slice_without_instance_numbers(tmp_path):
    datasets = make_slices(SCAN, InstanceNumber=None)
    with pytest.raises(InputError, match="gap of 8 mm"):
        read(save_slices(datasets[:4] + datasets[5:], tmp_path))


def test_duplicated_slices(tmp_path):
    datasets = make_slices(SCAN)
    assert_same_volume(
        read(save_slices([*datasets, datasets[2], *make_slices(SCAN)], tmp_path / "same")), SCAN
    )
    with pytest.raises(InputError, match=r"duplicated slice: 002\.dcm and 010\.dcm"):
        read(save_slices([*datasets, make_slices(SIGNED)[2]], tmp_path / "different"))


def test_gantry_tilt(tmp_path):
    affine = SCAN.affine.copy()
    affine[:3, 1] = Rotation.from_euler("x", 20, degrees=True).apply(affine[:3, 1])
    tilted = Volume(SCAN.voxels, affine)
    assert_same_volume(read(save_slices(make_slices(tilted, "CT"), tmp_path)), tilted)


@pytest.mark.parametrize("indices", [[0, 1, 2, 3, 5, 7, 9], [0, 3, 6, 7, 8, 9], [0, 1, 3, 6, 9]])
def test_changing_slice_spacing(tmp_path, indices):
    ramp = SCAN.with_voxels(SCAN.voxels[..., :1] + 30 * np.arange(10, dtype=np.int16))
    datasets = [make_slices(ramp, "CT", InstanceNumber=n)[k] for n, k in enumerate(indices)]
    volume = read(save_slices(datasets, tmp_path))
    assert_same_volume(volume, ramp)
    assert get_flag_codes(volume) == ["uneven_slices"]


def test_laterally_shifted_slice(tmp_path):
    datasets = make_slices(SCAN)
    translate_slice(datasets[4], [5, 0, 0])
    with pytest.raises(InputError, match=r"004\.dcm lies 5\.0 mm to one side"):
        read(save_slices(datasets, tmp_path))


@pytest.mark.parametrize("name", ["ct-abdomen", "ct-gantry-tilt"])
def test_real_slice_positions(data, name):
    volume = read(data / "dicom" / name)
    assert volume.voxels.dtype == np.int16 and get_flag_codes(volume) == []
    for path in (data / "dicom" / name).iterdir():
        dataset = pydicom.dcmread(path)
        row_direction, column_direction = np.reshape(dataset.ImageOrientationPatient, (2, 3))
        point = (
            dataset.ImagePositionPatient
            + 500 * dataset.PixelSpacing[1] * row_direction
            + 300 * dataset.PixelSpacing[0] * column_direction
        )
        index = nibabel.affines.apply_affine(np.linalg.inv(LPS @ volume.affine), point)
        np.testing.assert_allclose(index, [500, 300, round(index[2])], atol=1e-3)
        np.testing.assert_array_equal(volume.voxels[..., round(index[2])].T, dataset.pixel_array - 1024.0)


def test_real_enhanced_file(data):
    reference = nibabel.load(data / "dicom" / "mr-enhanced-magnitude.nii")
    volume = read(data / "dicom" / "mr-enhanced").reoriented("RAS")
    np.testing.assert_allclose(volume.affine, reference.affine, atol=1e-3)
    # dcm2niix scales by a private Philips tag, and we by the standard's slope.
    np.testing.assert_allclose(volume.voxels / 1.27985347985347, reference.dataobj.get_unscaled(), rtol=1e-6)


@pytest.mark.parametrize("indices", [[0, 1, 2, 4, 5, 6, 7, 8, 9], [0, 3, 4, 5, 6, 7, 8, 9]])
@pytest.mark.parametrize("direction", [1, -1])
def test_one_long_step_with_consecutive_instance_numbers(tmp_path, indices, direction):
    datasets = make_slices(RAMP, "CT")
    volume = read(save_slices(renumber_slices([datasets[index] for index in indices][::direction]), tmp_path))
    assert_same_volume(volume, RAMP)
    assert get_flag_codes(volume) == ["uneven_slices"]


@pytest.mark.parametrize("seed", range(5))
def test_random_steps_keep_each_value_at_its_position(tmp_path, seed):
    depths = np.cumsum(np.random.default_rng(seed).uniform(1, 7, 10)).round(1)
    values = np.broadcast_to((10 * depths).round().astype(np.int16), SCAN.shape)
    datasets = make_slices(SCAN.with_voxels(values), "CT")
    for dataset, depth in zip(datasets, depths.tolist(), strict=True):
        dataset.ImagePositionPatient = [0, 0, depth]
    volume = read(save_slices(datasets, tmp_path))
    grid_depths = volume.affine[2, 3] + volume.affine[2, 2] * np.arange(volume.shape[2])
    np.testing.assert_allclose(volume.voxels[0, 0], 10 * grid_depths, atol=0.51)
    np.testing.assert_allclose(grid_depths[[0, -1]], depths[[0, -1]])
