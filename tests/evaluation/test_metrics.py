import math
from dataclasses import asdict

import numpy as np
import pytest
import SimpleITK as sitk
from medpy.metric import binary as medpy
from scipy import ndimage

from spinezoo.evaluation.metrics import Match, compare_masks, compute_dice, match_instances
from spinezoo.imaging.volume import Volume


def make_affine(*spacing):
    return np.diag([*spacing, 1.0])


def make_mask(shape, *boxes):
    """Label 1 in the first box, 2 in the second, and so on."""
    labels = np.zeros(shape, np.uint8)
    for label, box in enumerate(boxes, 1):
        labels[box] = label
    return labels


def make_random_pair(seed):
    rng = np.random.default_rng(seed)
    common = rng.normal(size=rng.integers(8, 20, 3))
    fields = [ndimage.gaussian_filter(common + 0.7 * rng.normal(size=common.shape), 2) for _ in range(2)]
    return *(field > np.quantile(field, rng.uniform(0.4, 0.8)) for field in fields), rng.uniform(0.4, 4, 3)


def test_known_values():
    # Two rods in 100 voxels, 2 mm apart along their length: S covers 2-7 and G covers 0-3.
    prediction, reference = (make_mask((10, 5, 2), np.s_[a:b, 2, 0]) > 0 for a, b in [(2, 8), (0, 4)])
    # TP 2, FP 4, FN 2, TN 92. From S: 0, 0, 2, 4, 6, 8 mm. From G: 4, 2, 0, 0 mm.
    assert asdict(
        compare_masks(prediction, reference, make_affine(2, 1, 1), tolerance_mm=2)
    ) == pytest.approx(
        {
            "dice": 4 / 10,
            "jaccard": 2 / 8,
            "precision": 2 / 6,
            "recall": 2 / 4,
            "specificity": 92 / 96,
            "accuracy": 94 / 100,
            "volumetric_similarity": 1 - 2 / 10,
            "over_segmentation": 80,
            "under_segmentation": 40,
            "mcc": 176 / math.sqrt(6 * 4 * 96 * 94),
            "gce": 0.02 * (8 / 6 + 184 / 94),
            "assd": 26 / 10,
            "msd": 20 / 6,
            "hausdorff": 8,
            "hd95": 6 + 0.55 * 2,
            "surface_dice": 6 / 10,
        }
    )


def test_surface_connectivity():
    cube = make_mask((5, 5, 5), np.s_[1:4, 1:4, 1:4]) > 0
    chipped = cube.copy()
    chipped[1, 1, 1] = False
    # The missing corner exposes the centre, which is 1 mm from the cube's surface.
    assert compare_masks(chipped, cube, make_affine(1, 1, 1)).msd == pytest.approx(1 / 26)


def test_distances_on_sheared_grid():
    affine = make_affine(1, 1, 4)
    affine[1, 2] = 3
    prediction, reference = (make_mask((3, 3, 3), np.s_[1, 1, k]) > 0 for k in (0, 1))
    assert compare_masks(prediction, reference, affine).hausdorff == pytest.approx(5)


def test_tolerance_with_float32_spacing():
    prediction, reference = (make_mask((3, 3, 3), np.s_[1, 1, k]) > 0 for k in (0, 1))
    assert compare_masks(prediction, reference, make_affine(1, 1, np.float32(0.6)), 0.6).surface_dice == 1


@pytest.mark.parametrize("value", [False, True])
def test_identical_empty_or_full_masks(value):
    mask = np.full((3, 4, 5), value)
    metrics = asdict(compare_masks(mask, mask, make_affine(1, 1, 1)))
    errors = {"over_segmentation", "under_segmentation", "gce", "assd", "msd", "hausdorff", "hd95"}
    assert metrics == {name: 0 if name in errors else 1 for name in metrics}
    assert compute_dice(mask, mask) == 1


@pytest.mark.parametrize("order", [1, -1])
def test_one_empty_mask(order):
    masks = [np.zeros((4, 4, 4), bool), make_mask((4, 4, 4), np.s_[:2, :2, :2]) > 0][::order]
    metrics = compare_masks(*masks, make_affine(1, 1, 1))
    assert metrics.dice == metrics.precision == metrics.recall == metrics.mcc == metrics.surface_dice == 0
    assert metrics.assd == metrics.msd == metrics.hausdorff == metrics.hd95 == math.inf
    assert not any(map(math.isnan, asdict(metrics).values()))


@pytest.mark.parametrize("seed", range(8))
def test_agrees_with_medpy(seed):
    prediction, reference, spacing = make_random_pair(seed)
    ours = compare_masks(prediction, reference, make_affine(*spacing))
    overlaps = {"dice": "dc", "jaccard": "jc"} | {
        name: name for name in ["precision", "recall", "sensitivity", "specificity"]
    }
    for name, theirs in overlaps.items():
        assert getattr(ours, name) == pytest.approx(getattr(medpy, theirs)(prediction, reference), abs=1e-6)
    for name, theirs in {"assd": "assd", "msd": "asd", "hausdorff": "hd", "hd95": "hd95"}.items():
        expected = getattr(medpy, theirs)(prediction, reference, spacing, connectivity=3)
        assert getattr(ours, name) == pytest.approx(expected, abs=1e-6)
    assert compute_dice(prediction, reference) == ours.dice
    as_read = compare_masks(
        np.asfortranarray(prediction), np.asfortranarray(reference), make_affine(*spacing)
    )
    assert asdict(as_read) == pytest.approx(asdict(ours))
    assert ours.mcc == pytest.approx(np.corrcoef(prediction.ravel(), reference.ravel())[0, 1], abs=1e-6)


@pytest.mark.parametrize("seed", range(3))
def test_agrees_with_simpleitk(seed):
    prediction, reference, spacing = make_random_pair(seed)
    ours = compare_masks(prediction, reference, make_affine(*spacing))
    theirs = sitk.LabelOverlapMeasuresImageFilter()
    theirs.Execute(*(sitk.GetImageFromArray(mask.view(np.uint8)) for mask in (prediction, reference)))
    assert ours.dice == pytest.approx(theirs.GetDiceCoefficient(), abs=1e-6)
    assert ours.jaccard == pytest.approx(theirs.GetJaccardCoefficient(), abs=1e-6)
    assert ours.volumetric_similarity == pytest.approx(1 - abs(theirs.GetVolumeSimilarity()) / 2, abs=1e-6)


def test_single_slice_contour():
    prediction, reference, spacing = make_random_pair(0)
    ours = compare_masks(prediction[:, 4:5], reference[:, 4:5], make_affine(*spacing))
    assert ours.assd == pytest.approx(medpy.assd(prediction[:, 4], reference[:, 4], spacing[::2], 2))


def test_large_mask_does_not_overflow():
    prediction, reference = (make_mask((60, 100, 100), np.s_[a:b]) > 0 for a, b in [(0, 30), (0, 20)])
    assert compare_masks(prediction, reference, make_affine(1, 1, 1)).mcc == pytest.approx(math.sqrt(0.5))


def make_instances(*spans):
    return make_mask((40, 3, 3), *(np.s_[a:b, 1, 1] for a, b in spans))


def test_matching_ignores_label_values():
    reference = Volume(make_instances((1, 5), (10, 14), (20, 24)), make_affine(1, 1, 1))
    matching = match_instances(make_instances((30, 34), (23, 27), (12, 16), (1, 5)), reference)
    assert matching.found == (Match(1, 4, 1.0), Match(2, 3, 0.5))
    assert (matching.missed, matching.false, matching.ignored) == ((3,), (1, 2), ())


def test_merged_instances():
    two, one = make_instances((1, 6), (6, 10)), make_instances((1, 10))
    assert match_instances(one, Volume(two, make_affine(1, 1, 1))).missed == (2,)
    assert match_instances(two, Volume(one, make_affine(1, 1, 1))).false == (2,)


def test_small_boundary_instances_are_ignored():
    # At 125 mm3 a voxel, the first is 0.875 mL and the last 1.125 mL.
    reference = Volume(make_instances((0, 7), (15, 17), (31, 40)), make_affine(5, 5, 5))
    matching = match_instances(make_instances((0, 7)), reference)
    assert (matching.found, matching.missed, matching.false, matching.ignored) == ((), (2, 3), (), (1,))


def test_matching_empty_masks():
    assert match_instances(make_instances(), Volume(make_instances((1, 5)), make_affine(1, 1, 1))).missed == (
        1,
    )
    assert match_instances(make_instances((1, 5)), Volume(make_instances(), make_affine(1, 1, 1))).false == (
        1,
    )
    assert match_instances(make_instances(), Volume(make_instances(), make_affine(1, 1, 1))).found == ()
