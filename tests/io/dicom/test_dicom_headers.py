"""Non-conformant and malformed header values."""

import numpy as np
import pytest

from dicom_cases import SAGITTAL, SCAN, set_raw_decimal
from scan_files import (
    assert_same_volume,
    make_mri_study,
    make_slices,
    rescale_slice,
    save_slices,
    zip_directory,
)
from spinezoo import InputError, Volume, read

# The segmentation tests leave in-memory databases to the garbage collector.
pytestmark = pytest.mark.filterwarnings("error", "ignore:unclosed database:ResourceWarning")


def test_invalid_uid_emits_no_warning(tmp_path):
    for path in save_slices(make_slices(SCAN), tmp_path).iterdir():
        path.write_bytes(path.read_bytes().replace(b"1.2.3.1", b"1.02.x1"))
    assert_same_volume(read(tmp_path), SCAN)


def test_missing_orientation(tmp_path):
    save_slices(make_slices(SCAN, ImageOrientationPatient=None)[::-1], tmp_path)
    with pytest.raises(InputError, match="orientation="):
        read(tmp_path)
    assert_same_volume(read(tmp_path, orientation="RAS"), Volume(SCAN.voxels, np.diag([1.5, 1.25, 4, 1])))


@pytest.mark.parametrize(
    ("tags", "cause"),
    [
        ({"SamplesPerPixel": 3}, "RGB"),
        ({"Rows": 60000, "Columns": 60000}, "too large"),
        ({"NumberOfFrames": 5}, "no position"),
    ],
)
def test_unsupported_header(tmp_path, tags, cause):
    datasets = make_slices(SCAN)
    for dataset in datasets:
        dataset.update(tags)
    with pytest.raises(InputError, match=cause):
        read(zip_directory(save_slices(datasets, tmp_path / "study")))


def test_decimal_commas(tmp_path):
    datasets = [rescale_slice(dataset, 0.5, -1.5) for dataset in make_slices(SCAN, EchoTime=101.5)]
    for dataset in datasets:
        for element in [element for element in dataset if element.VR == "DS"]:
            values = element.value if element.VM > 1 else [element.value]
            set_raw_decimal(dataset, element.keyword, "\\".join(map(str, values)).replace(".", ","))
    volume = read(save_slices(datasets, tmp_path))
    assert b"1,25\\1,5" in (tmp_path / "000.dcm").read_bytes()
    assert_same_volume(volume, SCAN)
    assert volume.provenance.sequence == "T2"


@pytest.mark.parametrize(
    ("keyword", "text"),
    [
        ("EchoTime", "n/a"),
        ("EchoTime", "1.2.3"),
        ("SliceThickness", "4 mm"),
        ("SpacingBetweenSlices", "NaN"),
        ("PixelSpacing", "1.25,1.5"),
    ],
)
def test_recoverable_decimal_string(tmp_path, keyword, text):
    datasets = [set_raw_decimal(dataset, keyword, text) for dataset in make_slices(SCAN)]
    assert_same_volume(read(save_slices(datasets, tmp_path)), SCAN)


@pytest.mark.parametrize("edited_count", [1, 6])
@pytest.mark.parametrize(
    ("keyword", "text"),
    [
        ("PixelSpacing", "1,25,1,5"),
        ("ImagePositionPatient", "1\\x\\3"),
        ("ImageOrientationPatient", "0\\1\\0\\0\\0"),
        ("RescaleIntercept", "-1,024"),
    ],
)
def test_malformed_required_element_is_named(tmp_path, keyword, text, edited_count):
    datasets = make_mri_study(SAGITTAL)
    for dataset in [dataset for dataset in datasets if dataset.SeriesNumber == 3][:edited_count]:
        set_raw_decimal(dataset, keyword, text)
    with pytest.raises(InputError, match=keyword):
        read(save_slices(datasets, tmp_path))
    assert "t1_tse_sag" in read(tmp_path, series=2).provenance.series
