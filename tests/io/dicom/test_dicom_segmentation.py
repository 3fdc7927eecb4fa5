"""DICOM-SEG output."""

import highdicom
import nibabel
import numpy as np
import pydicom
import pytest
from pydicom.sr.codedict import codes

from dicom_cases import SCAN, set_raw_decimal, translate_slice
from scan_files import (
    LPS,
    PATIENT_ID,
    assert_same_volume,
    make_enhanced_file,
    make_slices,
    save_slices,
    zip_directory,
)
from spinezoo import InputError, Volume, read
from spinezoo.core.segments import describe_anatomy_labels, describe_instances
from spinezoo.io.dicom.segmentation import write_dicom_segmentation
from spinezoo.io.writing import check_output

# highdicom never closes its in-memory database.
pytestmark = pytest.mark.filterwarnings("error", "ignore:unclosed database:ResourceWarning")


def write_test_segmentation(source, path):
    """Return labels thresholded from the scan, and their segmentation as highdicom reads it."""
    scan = read(source)
    labels = scan.with_voxels(np.digitize(scan.voxels, np.percentile(scan.voxels, [60, 80])).astype(np.uint8))
    write_dicom_segmentation(labels, describe_instances(2, "disc", ["L5-S1", "L4-L5"]), path)
    return labels, highdicom.seg.segread(path)


def assert_frames_match(segmentation, labels):
    to_index = np.linalg.inv(LPS @ labels.affine)
    for frame, group in zip(
        segmentation.pixel_array, segmentation.PerFrameFunctionalGroupsSequence, strict=True
    ):
        index = nibabel.affines.apply_affine(to_index, group.PlanePositionSequence[0].ImagePositionPatient)
        number = group.SegmentIdentificationSequence[0].ReferencedSegmentNumber
        np.testing.assert_array_equal(frame.T, labels.voxels[..., round(index[2])] == number)


@pytest.mark.parametrize("pack_slices", [list, make_enhanced_file])
def test_segmentation_matches_source(tmp_path, pack_slices):
    datasets = pack_slices(make_slices(SCAN.reoriented("PIR"))[::-1])
    labels, segmentation = write_test_segmentation(
        zip_directory(save_slices(datasets, tmp_path / "study")), tmp_path / "seg.dcm"
    )
    stored = segmentation.get_volume(combine_segments=True)
    assert_same_volume(Volume(stored.array, LPS @ stored.affine), labels)
    assert [segment.SegmentLabel for segment in segmentation.SegmentSequence] == ["L5-S1", "L4-L5"]
    assert (segmentation.PatientID, segmentation.StudyInstanceUID) == (PATIENT_ID, "1.2.3")
    assert {uids[2] for uids in segmentation.get_source_image_uids()} == {d.SOPInstanceUID for d in datasets}


def test_uneven_jittered_source(tmp_path):
    datasets = [
        translate_slice(make_slices(SCAN, InstanceNumber=n)[k], 1e-3 * (n % 2))
        for n, k in enumerate([0, 1, 2, 3, 5, 7, 9])
    ]
    labels, segmentation = write_test_segmentation(
        save_slices(datasets, tmp_path / "study"), tmp_path / "seg.dcm"
    )
    assert segmentation.NumberOfFrames == 14
    assert_frames_match(segmentation, labels)


@pytest.mark.parametrize("name", ["ct-gantry-tilt", "mr-enhanced"])
def test_real_source(data, tmp_path, name):
    labels, segmentation = write_test_segmentation(data / "dicom" / name, tmp_path / "seg.dcm")
    assert segmentation.pixel_array.sum() == np.count_nonzero(labels.voxels)
    assert_frames_match(segmentation, labels)


def test_empty_segmentation_inside_study(tmp_path):
    for _ in range(2):
        check_output(tmp_path / "seg.dcm", save_slices(make_slices(SCAN), tmp_path))
        scan = read(tmp_path)
        write_dicom_segmentation(scan.with_voxels(np.zeros(scan.shape, np.uint8)), [], tmp_path / "seg.dcm")
    assert not pydicom.dcmread(tmp_path / "seg.dcm").pixel_array.any()


def test_invalid_source_or_path(tmp_path):
    directory = save_slices(make_slices(SCAN), tmp_path / "study")
    for labels, name, cause in (
        (SCAN, "seg.dcm", "not read from one"),
        (read(directory, orientation="PIL"), "seg.dcm", "do not lie on the DICOM slices"),
    ):
        with pytest.raises(InputError, match=cause):
            write_dicom_segmentation(labels, describe_instances(1, "vertebra", ["L5"]), tmp_path / name)
    for source in (directory, read(directory)):
        with pytest.raises(InputError, match="overwrite the input"):
            check_output(directory / "003.dcm", source)


@pytest.mark.parametrize("pack_slices", [list, make_enhanced_file])
@pytest.mark.parametrize(
    "tags",
    [
        {"SpacingBetweenSlices": -4},
        {"SpacingBetweenSlices": 3, "SliceThickness": 9},
        {"SliceThickness": None},
    ],
)
def test_pixel_measures_come_from_positions(tmp_path, pack_slices, tags):
    source = save_slices(pack_slices(make_slices(SCAN, **tags)), tmp_path / "study")
    labels, segmentation = write_test_segmentation(source, tmp_path / "seg.dcm")
    measures = segmentation.SharedFunctionalGroupsSequence[0].PixelMeasuresSequence[0]
    assert (measures.SpacingBetweenSlices, measures.SliceThickness) == (4, 4)
    assert measures.PixelSpacing == [1.25, 1.5]
    assert_frames_match(segmentation, labels)


def test_source_with_decimal_commas(tmp_path):
    datasets = [set_raw_decimal(dataset, "PixelSpacing", "1,25\\1,5") for dataset in make_slices(SCAN)]
    labels, segmentation = write_test_segmentation(
        save_slices(datasets, tmp_path / "study"), tmp_path / "seg.dcm"
    )
    assert_frames_match(segmentation, labels)


def test_sparse_labels_with_coded_levels_and_colors(tmp_path):
    scan = read(save_slices(make_slices(SCAN), tmp_path / "study"))
    labels = scan.with_voxels(np.array([0, 20, 61, 124, 250], np.uint8)[scan.voxels % 5])
    segments = describe_anatomy_labels([20, 61, 124])
    write_dicom_segmentation(labels, segments, tmp_path / "seg.dcm")
    segmentation = highdicom.seg.segread(tmp_path / "seg.dcm")
    stored = segmentation.get_volume(combine_segments=True)
    expected = scan.with_voxels(np.array([0, 1, 2, 3, 0])[scan.voxels % 5])
    assert_same_volume(Volume(stored.array, LPS @ stored.affine), expected)
    items = segmentation.SegmentSequence
    assert [item.SegmentLabel for item in items] == ["L1", "canal", "L5-S1"]
    assert items[0].SegmentedPropertyTypeCodeSequence[0].CodeValue == codes.SCT.L1Vertebra.value
    for item, segment in zip(items, segments, strict=True):
        color = highdicom.color.CIELabColor.from_dicom_value(item.RecommendedDisplayCIELabValue)
        np.testing.assert_allclose(color.to_rgb(clip=True), segment.color, atol=1)
