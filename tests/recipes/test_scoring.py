from collections import Counter

import nibabel
import numpy as np
import pytest

import spinezoo
from references import iter_references
from scoring import iter_cuts, score_instances

AFFINE = np.array([[5.0, 0, 0, 7], [0, 0, -5, 7], [0, -5, 0, 7], [0, 0, 0, 1]])


def write_reference(directory, set_name, labels):
    case_directory = directory / "mri" / set_name / "validation"
    case_directory.mkdir(parents=True)
    for kind in ("image", "label"):
        nibabel.save(nibabel.Nifti1Image(labels, AFFINE), case_directory / f"001_t2_{kind}.nii.gz")


def make_discs(rows):
    labels = np.zeros((4, 60, 4), np.uint8)
    for label, row in enumerate(rows, 1):
        labels[1:3, row : row + 2, 1:3] = label
    return labels


def test_scores_by_instance(tmp_path):
    truth = make_discs([50, 40, 30, 20])
    write_reference(tmp_path, "spider-routine", np.where(truth, truth + 200, 0).astype(np.uint8))
    (reference,) = iter_references(tmp_path, "routine MRI", "validation")
    levels = ("L5-S1", "L3-L4", None, None)
    result = spinezoo.Segmentation(make_discs([50, 41, 30, 5]), reference.scan, "disc", levels)
    score = score_instances(result, reference, "disc")
    assert score.dices == {124: 1, 123: 0.5, 122: 1, 121: 0}
    assert score.names == Counter(right=1, wrong=1, withheld=2)
    assert score.detections == Counter(missed=1, false=1)
    assert score.pooled_dice == pytest.approx(2.5 / 4)
    assert [cut.scan.shape[1] for cut in iter_cuts(reference)] == [30, 30, 30]


def test_ribeirao_ignores_higher_discs(tmp_path):
    write_reference(tmp_path, "ribeirao", make_discs([50, 40]))
    (reference,) = iter_references(tmp_path, "ribeirao", "validation")
    result = spinezoo.Segmentation(make_discs([50, 40, 30]), reference.scan, "disc", (None,) * 3)
    score = score_instances(result, reference, "disc")
    assert score.pooled_dice == 1 and not score.detections.total()
