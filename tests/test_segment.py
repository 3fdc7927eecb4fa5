"""The public segmentation functions, with the released weights on phantoms."""

import pickle

import numpy as np
import pytest
from scipy import ndimage

import spinezoo
from spinezoo.evaluation.metrics import compute_dice, match_instances


@pytest.fixture(scope="module")
def mri():
    return spinezoo.make_phantom(spacing=(4, 1, 1), field_of_view=(64, 280, 130))


@pytest.fixture(scope="module")
def discs(mri):
    return spinezoo.segment_ivd(mri.scan, probability=True)


@pytest.fixture(scope="module")
def ct():
    return spinezoo.make_phantom("CT", spacing=(1.5, 1.5, 1.5), field_of_view=(130, 260, 140))


def get_codes(result):
    return [flag.code for flag in result.flags]


def assert_lumbar_names(result, phantom, labels=None):
    """The five lowest instances of `phantom` are each one instance of `result`, with the right name."""
    labels = phantom.labels if labels is None else labels
    matches = match_instances(result.labels, result.scan.with_voxels(labels)).found
    names = {match.reference: result.levels[match.prediction - 1] for match in matches}
    assert [names.get(label) for label in range(1, 6)] == list(phantom.levels[:5])


def test_discs_are_found_and_named(mri, discs):
    matching = match_instances(discs.labels, mri.scan.with_voxels(mri.labels))
    assert not matching.missed and not matching.false
    assert all(match.reference == match.prediction for match in matching.found)
    assert compute_dice(discs.mask, mri.labels) > 0.8
    assert_lumbar_names(discs, mri)
    assert all(0.5 < confidence <= 1 for confidence in discs.level_confidences[:5])


def test_result_is_on_input_grid(mri, discs):
    assert discs.mask.dtype == discs.labels.dtype == np.uint8
    np.testing.assert_array_equal(discs, discs.labels > 0)
    np.testing.assert_array_equal(discs.affine, mri.scan.affine)
    assert compute_dice(discs.probability > 0.5, discs.mask) > 0.97
    assert compute_dice(discs.class_labels == discs.class_names.index("disc"), discs.mask) > 0.97


def test_segment_ivd_equals_anatomy_discs(mri, discs):
    anatomy = spinezoo.segment_anatomy(mri.scan)
    assert anatomy.modality == "MR"
    assert {"L4", "L4-L5", "canal"} <= set(anatomy.label_names.values())
    np.testing.assert_array_equal(anatomy.discs.labels, discs.labels)
    assert (anatomy.discs.levels, anatomy.discs.flags) == (discs.levels, discs.flags)
    assert anatomy.discs.measurements() == pickle.loads(pickle.dumps(discs)).measurements()


def test_lowest_level_overrides_names(mri):
    assert spinezoo.segment_ivd(mri.scan, lowest_level="L4-L5").levels[:2] == ("L4-L5", "L3-L4")


def test_explicit_tiling_agrees_with_default(mri, discs):
    tiled = spinezoo.segment_ivd(mri.scan, tile=(16, 256, 128), overlap=0.25)
    assert compute_dice(tiled.mask, discs.mask) > 0.95


def test_keras_model_agrees_with_released_name(mri, discs):
    result = spinezoo.segment_ivd(mri.scan, weights=spinezoo.dsms_fcn("ivd-mri"))
    assert compute_dice(result.mask, discs.mask) > 0.995
    assert result.levels == discs.levels and result.probability is None


def test_single_sagittal_slice(mri):
    box = np.s_[8:9, :, :]
    assert_lumbar_names(spinezoo.segment_ivd(mri.scan.cropped(box)), mri, mri.labels[box])


def test_corrupted_scans_have_higher_doubt(mri, discs):
    voxels = mri.scan.voxels
    noisy = np.abs(voxels + np.random.default_rng(0).normal(0, 2.5 * voxels.std(), voxels.shape))
    for corrupted in (noisy, voxels.swapaxes(1, 2), voxels[:, :, :25]):
        assert spinezoo.segment_ivd(mri.scan.with_voxels(corrupted), check=False).doubt > discs.doubt


@pytest.mark.parametrize(
    "options",
    [
        {"tile": (16, 256)},
        {"overlap": 0.5},
        {"tile": (8, 8, 8), "overlap": 1},
        {"stride": 1},
        {"lowest_level": "L9"},
    ],
)
def test_invalid_option(mri, options):
    with pytest.raises(spinezoo.InputError, match=list(options)[-1]):
        spinezoo.segment_ivd(mri.scan, **options)


@pytest.mark.parametrize(
    "options", [{"modality": "PET"}, {"modality": "CT"}, {"weights": "ivd-mri", "modality": "CT"}]
)
def test_anatomy_with_wrong_modality(mri, options):
    with pytest.raises(spinezoo.InputError, match="CT"):
        spinezoo.segment_anatomy(mri.scan, **options)


def test_anatomy_requires_heads(mri, v1_directory):
    with pytest.raises(spinezoo.WeightsError, match="heads"):
        spinezoo.segment_anatomy(mri.scan, v1_directory / "ivd-mri")


def test_vertebrae_are_found_and_named(ct):
    anatomy = spinezoo.segment_anatomy(ct.scan)
    assert anatomy.modality == "CT" and anatomy.get_mask("sacrum").any()
    assert compute_dice(anatomy.vertebrae.mask, ct.labels) > 0.85
    assert not match_instances(anatomy.vertebrae.labels, ct.scan.with_voxels(ct.labels)).false
    assert_lumbar_names(anatomy.vertebrae, ct)


def test_pedicle_screws_shift_no_name(ct):
    voxels = ct.scan.voxels.copy()
    for label in (2, 3):
        x, z, y = np.rint(ndimage.center_of_mass(ct.labels == label)).astype(int)
        for side in (-10, 10):
            voxels[x + side - 2 : x + side + 2, z - 4 : z, y - 14 : y + 24] = 8000
    assert_lumbar_names(spinezoo.segment_spine(ct.scan.with_voxels(voxels)), ct)


def test_thick_slices_shift_no_name():
    thick = spinezoo.make_phantom("CT", spacing=(1.5, 10, 1.5), field_of_view=(130, 260, 140))
    result = spinezoo.segment_spine(thick.scan)
    matches = match_instances(result.labels, thick.scan.with_voxels(thick.labels)).found
    assert len(matches) >= 4
    for match in matches:
        assert result.levels[match.prediction - 1] in (None, thick.levels[match.reference - 1])


@pytest.mark.parametrize("axis", [1, 2], ids=["head to foot", "front to back"])
@pytest.mark.parametrize(("phantom_name", "weights"), [("ct", "spine-ct"), ("mri", "ivd-mri")])
def test_flipped_header_is_flagged(request, phantom_name, weights, axis):
    scan = request.getfixturevalue(phantom_name).scan
    result = spinezoo.segment(scan.with_voxels(np.flip(scan.voxels, axis)), weights)
    assert "wrong_orientation" in get_codes(result)
    assert not any(result.levels)


def test_strided_patch_scan_agrees_with_dense(ct):
    middle = int(np.nonzero(ct.labels == 3)[1].mean())
    box = np.s_[:, middle - 2 : middle + 2, :]
    fast, slow = (spinezoo.segment_spine(ct.scan.cropped(box), "spine-ct-patch", stride=s) for s in (None, 1))
    assert compute_dice(fast.mask, slow.mask) >= 0.98
    assert compute_dice(fast.mask, ct.labels[box]) > 0.75


def test_many_keras_models_log_nothing(caplog):
    scan = spinezoo.make_phantom(spacing=(5, 2, 2), field_of_view=(20, 60, 60)).scan
    for seed in range(7):
        spinezoo.segment(scan, spinezoo.dsms_fcn(widths=(2, 2, 2), seed=seed))
    assert not caplog.records
