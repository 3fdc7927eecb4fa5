from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from spinezoo import InputError
from spinezoo.training.patients import group_by_patient, select_validation_patients


def group_names(names, dicom_keys=None):
    paths = [Path("/data/images", name) for name in names.split()]
    return group_by_patient(paths, dicom_keys or [None] * len(paths))


@pytest.mark.parametrize(
    "names",
    [
        "1_t1.mha 1_t2_SPACE.mha 12_t1.mha 12_t2.mha",
        "a/t1.nii a/T2.nii.gz b/t1.nii b/t2.nii",
        "sub-1_ses-1_T2w.nii sub-1_ses-2_T2w.nii sub-2_T1w.nii sub-2_T2w.nii",
        "sub-01/ses-1/anat/t2.nii.gz sub-01/ses-2/anat/t2.nii.gz sub-02/ses-1/anat/t2.nii sub-02/t2.nii",
        "sub-ab/x.nii sub-ab/y.nii sub-cd/x.nii sub-cd/y.nii",
        "p1/t1_tse_sag_1.nii.gz p1/t2_tse_sag_2.nii.gz p2/t1_tse_sag_1.nii.gz p2/t2_tse_sag_2.nii.gz",
        "smith/t1_tse_sag_1.nii smith/t2_tse_sag_2.nii jones/t1_tse_sag_1.nii jones/t2_tse_sag_2.nii",
        "t1/p1.nii.gz t2/p1.nii.gz t1/p2.nii.gz t2/p02.nii.gz",
        "t1/7.nii T2w/7.nii t1/8.nii T2w/8.nii",
        "t1_smith.nii t2_smith.nii t1_jones.nii t2_jones.nii",
        "haste/patient_1.nii trufi/patient_1.nii haste/patient_2.nii trufi/patient_2.nii",
        "visit1/001.nii visit2/001.nii visit1/002.nii visit2/002.nii",
        "train/case1_pre.nii test/case1_post.nii train/case2_pre.nii test/case2_post.nii",
        "001_haste.nii 001_trufi.nii 002_haste.nii 002_trufi.nii",
        "001a.nii 001b.nii 002a.nii 002b.nii",
        "001/1.nii 001/2.nii 002/1.nii 002/2.nii",
        "001_p1.nii 001_p2.nii 002_p1.nii 002_p2.nii",
        "7t1.nii 7t2.nii 8t1.nii 8t2.nii",
        "lee/2020-01-31/t2.nii lee/2021-02-01/t2.nii kim/2020-01-31/t2.nii kim/20220303/t2.nii",
        "john_smith_t1.nii john_smith_t2.nii mary_jones_t1.nii mary_jones_t2.nii",
        "ct_1_a.nii ct_1_b.nii ct_2_a.nii ct_2_b.nii",
        "0_t1_0000.nii 0_t2_0000.nii 1_t1_0000.nii 1_t2_0000.nii",
        "sub-verse400_split-verse090.nii sub-verse400_split-verse155_ct.nii sub-gl003_ct.nii sub-gl003.nii",
    ],
)
def test_two_scans_per_patient(names):
    assert group_names(names) == [0, 0, 1, 1]


@pytest.mark.parametrize(
    "names",
    [
        "ct_1.nii ct_2.nii ct_3.nii",
        "scan0.nii scan1.nii scan2.nii",
        "spine_t2_1.nii spine_t2_2.nii spine_t2_3.nii",
        "spine_001_0000.nii spine_002_0000.nii spine_003_0000.nii",
        "case_0000.nii case_0001.nii case_0002.nii",
        "0000.nii 0001.nii 0002.nii",
        "img_0000.nii img_0001.nii img_0002.nii",
        "s0001/ct.nii.gz s0002/ct.nii.gz s0003/ct.nii.gz",
        "HCC_007.nii HCC_008.nii LIDC_0001.nii",
        "spider-slabs-1_image.nii spider-slabs-2_image.nii spider-slabs-3_image.nii",
        "1.2.840.1.nii 1.2.840.2.nii 1.2.841.1.nii",
        "a3f9c2.nii 77b0e1.nii c0ffee.nii",
        "20200101.nii 20200102.nii 20200103.nii",
        "Müller.nii Möller.nii 山田.nii",
    ],
)
def test_one_scan_per_patient(names):
    assert group_names(names) == [0, 1, 2]


@pytest.mark.parametrize(
    "names",
    [
        "north/001.nii south/001.nii north/002.nii",
        "smith_1.nii smith_2.nii jones_1.nii",
        "smith/001.nii smith/002.nii jones/003.nii",
        "1/001.nii 2/001.nii 1/002.nii",
        "1_1.nii 2_1.nii 1_2.nii",
        "smith/haste.nii smith/trufi.nii jones/haste.nii",
    ],
)
def test_ambiguous_paths_are_refused(names):
    with pytest.raises(InputError, match=r"whether .*nii and .*nii are scans of one patient.*patients="):
        group_names(names)


@pytest.mark.parametrize(
    "names", ["p1/t1_tse_sag_1.nii p1/t1_tse_sag_2.nii", "12_t1.nii 12_t2.nii", "12.nii 12_b.nii"]
)
def test_single_patient(names):
    assert group_names(names) == [0, 0]


@pytest.mark.parametrize("names", ["a b c d", "north/1 south/1 north/2 south/2", "t1 t2 stir ct"])
def test_dicom_ids_group_scans(names):
    assert group_names(names, ["x", "y", "y", "x"]) == [0, 1, 1, 0]


def test_paths_join_per_study_dicom_ids():
    assert group_names("p1/visit1 p1/visit2 p2/visit1 p2/t2.nii", ["x", "y", "z", None]) == [0, 0, 1, 1]


def test_scans_in_memory_are_separate_patients():
    assert group_by_patient([None] * 3, [None] * 3) == [0, 1, 2]


@given(st.integers(2, 50), st.floats(0.01, 0.99), st.integers(0, 9))
def test_both_splits_have_a_patient(patient_count, validation_share, seed):
    selected = select_validation_patients(patient_count, validation_share, seed)
    assert selected and selected < set(range(patient_count))
