"""Grouping frames into stacks: varying attributes, passes and stations."""

import numpy as np
import pytest
from pydicom import uid
from scipy.spatial.transform import Rotation

from dicom_cases import SAGITTAL, SCAN, SIGNED, get_flag_codes, renumber_slices, translate_slice
from scan_files import assert_same_volume, make_mri_study, make_noise_volume, make_slices, save_slices
from spinezoo import InputError, read
from spinezoo.io.dicom.series import list_series
from spinezoo.io.dicom.storage import Storage

# The segmentation tests leave in-memory databases to the garbage collector.
pytestmark = pytest.mark.filterwarnings("error", "ignore:unclosed database:ResourceWarning")


def test_two_phases_under_one_uid(tmp_path):
    save_slices(
        make_slices(SCAN, "CT", AcquisitionNumber=1) + make_slices(SIGNED, "CT", AcquisitionNumber=2),
        tmp_path,
    )
    with pytest.raises(InputError, match="2 series that suit equally"):
        read(tmp_path)
    assert_same_volume(read(tmp_path, series="1.2"), SIGNED)


VARYING_ATTRIBUTES = {
    "ImageType": lambda value: ["ORIGINAL", "PRIMARY", "AXIAL", *["ADD"] * value],
    "SeriesDescription": lambda value: f"spine {value}",
    "EchoTime": lambda value: 80 + 20 * value,
    "AcquisitionNumber": lambda value: value,
    "ConvolutionKernel": lambda value: f"B3{value}f",
    "SliceThickness": lambda value: 4 + value / 10,
    "SeriesNumber": lambda value: value + 1,
}


@pytest.mark.parametrize("keyword", VARYING_ATTRIBUTES)
@pytest.mark.parametrize("values", [[0] * 4 + [1] * 6, [0, 1] * 5, range(10)])
def test_attribute_varies_within_a_stack(tmp_path, keyword, values):
    datasets = make_slices(SCAN, "CT")
    for dataset, value in zip(datasets, values, strict=True):
        setattr(dataset, keyword, VARYING_ATTRIBUTES[keyword](value))
    for name, files in {"unique": datasets, "duplicate": [*datasets, datasets[3]]}.items():
        volume = read(save_slices(files, tmp_path / name))
        assert_same_volume(volume, SCAN)
        assert get_flag_codes(volume) == []
    with pytest.raises(InputError, match="missing a slice"):
        read(save_slices([datasets[0], *datasets[2:]], tmp_path / "missing"))


def test_attribute_varies_within_one_of_two_reconstructions(tmp_path):
    soft = make_slices(SCAN, "CT", ConvolutionKernel="STANDARD")
    for dataset in soft[:4]:
        dataset.ImageType = ["ORIGINAL", "PRIMARY", "OTHER", "ADD"]
    volume = read(save_slices(make_slices(SIGNED, "CT", ConvolutionKernel="BONE") + soft, tmp_path))
    assert_same_volume(volume, SCAN)
    assert get_flag_codes(volume) == []


def test_series_uid_differs_in_every_file(tmp_path):
    datasets = make_mri_study(SAGITTAL)
    for dataset in datasets:
        dataset.SeriesInstanceUID = uid.generate_uid()
    assert_same_volume(read(save_slices(datasets, tmp_path)), SAGITTAL)


@pytest.mark.parametrize("offset_mm", [0.7, 2])
def test_interleaved_sequences_under_one_uid(tmp_path, offset_mm):
    t1 = [translate_slice(dataset, [0, 0, offset_mm]) for dataset in make_slices(SIGNED, EchoTime=10)]
    volume = read(save_slices(t1 + make_slices(SCAN, EchoTime=100), tmp_path))
    assert_same_volume(volume, SCAN)


@pytest.mark.parametrize("offset_mm", [0, 1.2, 2])
@pytest.mark.parametrize(("acquisition_number", "first_number"), [(2, 101), (2, 1), (1, 13), (1, 1)])
def test_overlapping_passes_are_joined(tmp_path, offset_mm, acquisition_number, first_number):
    scan = make_noise_volume((6, 5, 20), (1.5, 1.25, 4))
    ramp = np.broadcast_to(40 * np.arange(20, dtype=np.int16), scan.shape)
    lower = make_slices(scan.with_voxels(ramp), "CT", AcquisitionNumber=1)[:12]
    upper = make_slices(
        scan.with_voxels(ramp + round(10 * offset_mm)), "CT", AcquisitionNumber=acquisition_number
    )
    upper = [translate_slice(dataset, [0, 0, offset_mm]) for dataset in upper[9:]]
    volume = read(save_slices(lower + renumber_slices(upper, first_number), tmp_path))
    depths = volume.spacing[2] * np.arange(volume.shape[2])
    assert depths[-1] == pytest.approx(76 + offset_mm)
    np.testing.assert_allclose(volume.voxels[0, 0], 10 * depths, atol=0.51)
    assert "overlapping_passes" in get_flag_codes(volume)


@pytest.mark.parametrize(
    "edit_slice",
    [
        lambda dataset: translate_slice(dataset, [9, 0, -12]),
        lambda dataset: translate_slice(dataset, [0, 0, 100]),
        lambda dataset: dataset.update({"PixelSpacing": [1.1, 1.1]}),
    ],
)
def test_pass_that_cannot_be_joined_is_flagged(tmp_path, edit_slice):
    datasets = make_slices(make_noise_volume((6, 5, 14), (1.5, 1.25, 4)), "CT")
    for dataset in datasets[10:]:
        edit_slice(dataset)
    volume = read(save_slices(datasets, tmp_path))
    assert (volume.shape[2], get_flag_codes(volume)) == (10, ["partial_series"])
    assert {read(tmp_path, series=label).shape[2] for label in ("1.1", "1.2")} == {4, 10}


@pytest.mark.parametrize("offset_mm", [[0, 0, -10], [1.3, 0, -10], [2, 3, -10], [0, 0, -30]])
@pytest.mark.parametrize("first_number", [1, 7])
def test_sagittal_stations_are_listed(tmp_path, offset_mm, first_number):
    volumes = [make_noise_volume(seed=seed).reoriented("PIR") for seed in (0, 1)]
    upper, lower = (make_slices(volume, EchoTime=100) for volume in volumes)
    lower = renumber_slices([translate_slice(dataset, offset_mm) for dataset in lower], first_number)
    with pytest.raises(InputError, match=r"(?s)1\.1: .* z \d+ to \d+ mm.*1\.2: "):
        read(save_slices(upper + lower, tmp_path))
    stations = [read(tmp_path, series=label) for label in ("1.1", "1.2")]
    assert {station.voxels.tobytes() for station in stations} == {
        volume.voxels.tobytes() for volume in volumes
    }
    assert [get_flag_codes(station) for station in stations] == [["partial_series"]] * 2


def test_renumbered_copy_is_dropped(tmp_path):
    volume = read(save_slices(renumber_slices(make_slices(SCAN) + make_slices(SCAN)), tmp_path))
    assert_same_volume(volume, SCAN)
    assert get_flag_codes(volume) == []


def test_interleaved_sequences_without_echo_times(tmp_path):
    t1 = [translate_slice(dataset, [0, 0, 2]) for dataset in make_slices(SIGNED, SeriesDescription="T1")]
    assert_same_volume(read(save_slices(t1 + make_slices(SCAN, SeriesDescription="T2"), tmp_path)), SCAN)


@pytest.mark.parametrize("tilt_degrees", [0, 20])
def test_three_descending_passes_with_varying_image_type(tmp_path, tilt_degrees):
    scan = make_noise_volume((6, 5, 26), (1.5, 1.25, 4))
    scan.affine[:3, 1] = Rotation.from_euler("x", tilt_degrees, degrees=True).apply(scan.affine[:3, 1])
    datasets = [
        *make_slices(scan, "CT", ImageType=["ORIGINAL", "PRIMARY", "AXIAL", "ADD"])[16:][::-1],
        *make_slices(scan, "CT")[8:18][::-1],
        *make_slices(scan, "CT")[:10][::-1],
    ]
    volume = read(save_slices(renumber_slices(datasets), tmp_path))
    assert_same_volume(volume, scan)
    assert get_flag_codes(volume) == ["overlapping_passes"]


def test_two_contrasts_at_two_stations_under_one_uid(tmp_path):
    scan = SAGITTAL.reoriented("PIR")
    datasets = [
        translate_slice(dataset, offset_mm)
        for echo_ms in (10, 100)
        for offset_mm in ([0, 0, 0], [1.3, 0, -10])
        for dataset in make_slices(scan, EchoTime=echo_ms)
    ]
    all_series = list_series(Storage.from_path(save_slices(renumber_slices(datasets), tmp_path)))
    assert [(series.contrast.echo_ms, len(series.slices)) for series in all_series] == [(10, 6)] * 2 + [
        (100, 6)
    ] * 2


def test_missing_slice_with_one_acquisition_per_slice(tmp_path):
    datasets = make_slices(SCAN, "CT")
    for dataset in datasets:
        dataset.AcquisitionNumber = dataset.InstanceNumber
    for name, indices in {"one": [0, 1, 2, 3, 5, 6, 7, 8, 9], "many": [0, 2, 4, 6, 8, 9]}.items():
        with pytest.raises(InputError, match="missing a slice"):
            read(save_slices([datasets[index] for index in indices], tmp_path / name))
