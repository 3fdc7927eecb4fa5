import numpy as np
import pytest
from scipy import ndimage

from spinezoo import InputError, make_phantom

SMALL = {"spacing": (2, 1.5, 1.5), "field_of_view": (64, 60, 90)}


def test_default_view_has_seven_whole_discs():
    phantom = make_phantom(spacing=(2.4, 2, 2))
    assert phantom.levels == ("L5-S1", "L4-L5", "L3-L4", "L2-L3", "L1-L2", "T12-L1", "T11-T12")
    assert (phantom.scan.orientation, phantom.scan.provenance.modality) == ("RIP", "MR")
    assert phantom.labels.dtype == np.uint8
    assert np.count_nonzero(phantom.labels[1:-1, 1:-1, 1:-1]) == np.count_nonzero(phantom.labels)
    heights = [shape.centroid_mm[2] for shape in phantom.truth]
    assert (np.diff(heights) > 25).all()
    assert heights[0] > -150 + 60
    assert phantom.truth[0].anterior_height_mm > phantom.truth[0].posterior_height_mm + 3


def test_seed_determines_phantom():
    state = np.random.get_state()[1].copy()
    first, again, other = (make_phantom(seed=seed, **SMALL) for seed in (1, 1, 2))
    assert np.array_equal(first.scan.voxels, again.scan.voxels)
    assert first.truth[0].volume_mm3 != other.truth[0].volume_mm3
    assert np.array_equal(np.random.get_state()[1], state)


def test_labels_start_at_lowest_visible_structure():
    phantom = make_phantom(centre="L2", **SMALL)
    assert phantom.levels == ("L2-L3", "L1-L2")
    assert np.unique(phantom.labels).tolist() == [0, 1, 2]


def test_t2_tissue_contrast():
    phantom = make_phantom(spacing=(2, 0.7, 0.7), field_of_view=(2, 20, 100))
    image, disc = phantom.scan.voxels[0], phantom.labels[0] == 1
    front, back = np.flatnonzero(disc.any(0))[[0, -1]]
    row = image[len(image) // 2 + 2]
    nucleus, annulus, fluid = row[(front + back) // 2], row[front + 3], row[back + 6 : back + 12].max()
    assert 2 * annulus < nucleus < fluid / 1.5


def test_ct_is_in_hounsfield_units():
    phantom = make_phantom("CT", spacing=(1.5, 1.5, 1.5), field_of_view=(60, 40, 200), centre="L3")
    bone, image = phantom.labels > 0, phantom.scan.voxels
    marrow = ndimage.binary_erosion(bone, iterations=4)
    assert 120 < image[marrow].mean() < 200
    assert np.percentile(image[bone & ~marrow], 90) > 450
    assert image[:, :, -1].mean() == pytest.approx(-1000, abs=5)


@pytest.mark.parametrize(("tilt", "axis", "sign"), [((20, 0, 0), 1, -1), ((0, 0, 20), 0, 1)])
def test_tilt_direction(tilt, axis, sign):
    lower, upper = make_phantom(centre="L3", tilt=tilt, **SMALL).truth
    assert sign * (upper.centroid_mm[axis] - lower.centroid_mm[axis]) > 10


def test_anatomy_labels_contain_all_structures():
    phantom = make_phantom(centre="L5", **SMALL)
    values = phantom.anatomy_labels
    assert set(np.unique(values)) == {0, 23, 24, 26, 61, 123, 124}
    assert np.array_equal(np.where(values > 100, 125 - values, 0), phantom.labels)
    assert np.median(phantom.scan.voxels[values == 61]) > 2 * np.median(phantom.scan.voxels[values == 24])


def test_deformity_options_change_ground_truth():
    view = {"field_of_view": (4, 4, 4)}
    options = {"fractures": {"L1": 0.4}, "slips": {"L4-L5": 6}, "canal_scales": {"L2-L3": 0.5}}
    normal, deformed = (make_phantom(**view, **extra).anatomy_truth for extra in ({}, options))
    ratios = np.divide(deformed.vertebrae["L1"][:3], normal.vertebrae["L1"][:3])
    assert ratios == pytest.approx([0.6, 0.8, 1], abs=0.05)
    assert deformed.discs["L4-L5"].slip_mm - normal.discs["L4-L5"].slip_mm == pytest.approx(6, abs=0.3)
    ratios = np.divide(deformed.discs["L2-L3"][:2], normal.discs["L2-L3"][:2])
    assert ratios == pytest.approx([0.5, 0.25], abs=0.03)
    assert deformed.lumbar_lordosis_degrees < normal.lumbar_lordosis_degrees - 10


def test_thick_slice_is_mean_of_thin_slices():
    view = {"field_of_view": (54, 30, 60)}
    thin, thick = (make_phantom("CT", spacing=(step, 1, 1), **view) for step in (2, 6))
    assert np.array_equal(thick.labels, thin.labels[1::3])
    assert np.abs(thick.scan.voxels - thin.scan.voxels.reshape(9, 3, 30, 60).mean(1)).mean() < 20  # noise


@pytest.mark.parametrize(
    "options",
    [
        {"modality": "PET"},
        {"spacing": (1, 1)},
        {"spacing": (1, 0, 1)},
        {"field_of_view": (-5, 10, 10)},
        {"tilt": (0, np.nan, 0)},
        {"centre": "C3"},
        {"highest_level": "L3"},
        {"fractures": {"T5": 0.3}},
        {"fractures": {"L1": 30}},
        {"slips": {"L4": 5}},
        {"canal_scales": {"L4-L5": 0}},
        {"scoliosis_degrees": np.nan},
        {"lordosis_scale": -1},
    ],
)
def test_invalid_option_is_named_in_error(options):
    with pytest.raises(InputError, match=next(iter(options))):
        make_phantom(**options)
