from dataclasses import replace

import numpy as np
import pytest

from spinezoo import Volume, make_phantom
from spinezoo.analysis.anatomy_measurements import measure_anatomy
from spinezoo.analysis.grading import select_grade_index
from spinezoo.imaging.volume import Provenance
from spinezoo.inference.grader_engine import run_released_grader


@pytest.fixture(scope="module")
def phantom():
    return make_phantom(spacing=(4.4, 0.8, 0.8), field_of_view=(66, 70, 110), centre="L3")


def grade_discs(scan, labels):
    discs = measure_anatomy(scan.with_voxels(labels), scan, grader=run_released_grader).discs
    return [(disc.pfirrmann_grade, disc.pfirrmann_probability) for disc in discs]


def test_grade_is_nearest_to_spread_expected_value():
    probabilities = np.array([[0.48, 0.52, 0, 0, 0], [0.1, 0.2, 0.4, 0.2, 0.1], [0, 0, 0, 0, 1]])
    assert select_grade_index(probabilities).tolist() == [0, 2, 4]


def test_dark_disc_has_higher_grade(phantom):
    labels, image = phantom.anatomy_labels, phantom.scan.voxels
    darkened = phantom.scan.with_voxels(np.where(labels == 122, np.minimum(image, 70), image))
    (lower, _), (upper, probability) = grade_discs(phantom.scan, labels)
    (dark_lower, _), (unchanged_upper, _) = grade_discs(darkened, labels)
    assert lower <= 2 < 4 <= dark_lower
    assert unchanged_upper == upper
    assert 0.2 < probability < 1


def test_grade_is_invariant_to_scale_offset_and_axis_order(phantom):
    scan = Volume(phantom.scan.voxels * 4.0 - 1000, phantom.scan.affine).reoriented("ASL")
    labels = phantom.scan.with_voxels(phantom.anatomy_labels).reoriented("ASL").voxels
    expected = np.array(grade_discs(phantom.scan, phantom.anatomy_labels))
    assert np.array(grade_discs(scan, labels)) == pytest.approx(expected, abs=1e-3)


@pytest.mark.parametrize(
    "provenance", [Provenance("MR", sequence="T1"), Provenance("MR", sequence="other"), Provenance("CT")]
)
def test_only_t2_is_graded(phantom, provenance):
    assert (
        grade_discs(replace(phantom.scan, provenance=provenance), phantom.anatomy_labels)
        == [(None, None)] * 2
    )


@pytest.mark.parametrize(("value", "is_graded"), [(105, False), (110, False), (116, True), (201, True)])
def test_graded_levels(phantom, value, is_graded):
    labels = np.where(phantom.anatomy_labels == 122, value, phantom.anatomy_labels)
    (grade, _), _ = grade_discs(phantom.scan, labels)
    assert (grade is not None) == is_graded
