"""The released weights on real training and validation scans, where they are available."""

import numpy as np
import pytest
from scipy import ndimage

import spinezoo
from references import read_packed_reference
from scoring import HELD_OUT_HIPS, score_instances


def test_routine_mri(data):
    reference = read_packed_reference(data / "packed/mri/validation/spider-008_t2.npz")
    anatomy = spinezoo.segment_anatomy(reference.scan)
    for structure, result in (("disc", anatomy.discs), ("vertebra", anatomy.vertebrae)):
        score = score_instances(result, reference, structure)
        assert np.mean(list(score.dices.values())) > 0.85
        assert score.names == {"right": 8} and not score.detections.total()


def test_cervical_mri_gets_no_wrong_name(data):
    reference = read_packed_reference(data / "packed/mri/train/cervical-sg-amu01_t2.npz")
    score = score_instances(spinezoo.segment_ivd(reference.scan), reference, "disc")
    assert score.pooled_dice > 0.6 and not score.names["wrong"]


@pytest.mark.parametrize("case", HELD_OUT_HIPS)
def test_hip_is_empty_and_flagged(data, case):
    result = spinezoo.segment_spine(data / f"ct/hips/unlabelled/STS_{case}_image.nii.gz")
    assert not result.mask.any()
    assert "nothing_found" in [flag.code for flag in result.flags]


def test_unlabelled_abdomen_has_one_continuous_column(data):
    spine = spinezoo.segment_spine(data / "ct/tcia/unlabelled/HCC_007_image.nii.gz")
    assert spine.mask.any((0, 1)).all()
    assert ndimage.label(ndimage.binary_dilation(spine.mask, iterations=3))[1] == 1
    assert spine.mask.any((1, 2)).sum() * spine.scan.spacing[0] < 120
