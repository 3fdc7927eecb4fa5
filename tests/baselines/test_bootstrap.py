import numpy as np
import pytest

from spinezoo import InputError, Volume, bootstrap_labels, make_phantom
from spinezoo.baselines.level_set import find_histogram_peaks, segment_bone_in_slice
from spinezoo.evaluation.metrics import compute_dice

PIXEL_MM = np.ones(2)


@pytest.fixture(scope="module")
def phantom():
    return make_phantom("CT", spacing=(1.5, 5, 1.5), field_of_view=(130, 60, 150), centre="L3")


def test_histogram_peaks():
    rng = np.random.default_rng(0)
    values = np.concatenate([rng.normal(hu, 15, size) for hu, size in [(-50, 900), (60, 3000), (400, 200)]])
    assert find_histogram_peaks(values) == pytest.approx([-50, 60, 400], abs=5)


def test_hole_filling_excludes_canal():
    rows, columns = np.indices((90, 70))
    body, arch = np.hypot(rows - 25, columns - 35), np.hypot(rows - 60, columns - 35)
    bone = (body < 18) | ((arch > 9) & (arch < 14))
    hounsfield = np.select([body < 15, bone], [100, 600], 30) + np.random.default_rng(0).normal(
        0, 20, bone.shape
    )
    hounsfield[5, 5], hounsfield[80, 60] = 30_000, np.nan
    mask = segment_bone_in_slice(hounsfield, PIXEL_MM)
    assert compute_dice(mask, bone) > 0.95
    assert (mask[25, 35], mask[60, 35], mask[5, 5]) == (True, False, False)


@pytest.mark.parametrize("hounsfield", [-3024, 40])
def test_slice_without_bone(hounsfield):
    assert not segment_bone_in_slice(np.full((20, 20), hounsfield), PIXEL_MM).any()


def test_phantom_in_any_axis_order(phantom):
    result = bootstrap_labels(phantom.scan)
    assert (result.structure, result.labels.dtype, result.labels.max()) == ("other", np.uint8, 1)
    assert compute_dice(result.mask, phantom.labels > 0) > 0.8

    reoriented = phantom.scan.reoriented("ALS")
    reoriented_result = bootstrap_labels(reoriented.voxels, affine=reoriented.affine)
    assert np.array_equal(
        Volume(result.labels, result.affine).reoriented("ALS").voxels, reoriented_result.labels
    )


def test_scan_not_in_hounsfield_units(phantom):
    scaled = phantom.scan.with_voxels((phantom.scan.voxels.clip(-1000, 1000) + 1000) / 2000)
    with pytest.raises(InputError):
        bootstrap_labels(scaled)
    assert [flag.code for flag in bootstrap_labels(scaled, check=False).flags] == ["nothing_found"]
