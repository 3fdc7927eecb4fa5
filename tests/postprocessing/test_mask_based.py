"""Instances and level names for models without heads, on synthetic probabilities."""

from dataclasses import replace

import numpy as np
import pytest

from spinezoo import InputError
from spinezoo.imaging.components import extract_components_from_bottom
from spinezoo.imaging.resampling import compute_model_grid
from spinezoo.imaging.volume import Volume
from spinezoo.models.spec import ModelSpec
from spinezoo.postprocessing.column import extract_spinal_column, separate_discs
from spinezoo.postprocessing.counting import name_levels, validate_lowest_level
from spinezoo.postprocessing.probabilities import Probabilities
from spinezoo.postprocessing.upsampling import upsample_labels
from spinezoo.postprocessing.watershed import separate_vertebrae

AFFINE = np.array([[2.0, 0, 0, 0], [0, 0, -2, 0], [0, -2, 0, 0], [0, 0, 0, 1]])
DISC_CLASSES = ("background", "disc", "lumbosacral disc", "vertebra")
DISCS = ModelSpec(classes=DISC_CLASSES, foreground=DISC_CLASSES[1:3], structure="disc")
BONE_CLASSES = ("background", "vertebra", "border", "sacrum")
VERTEBRAE = ModelSpec(classes=BONE_CLASSES, foreground=BONE_CLASSES[1:3], structure="vertebra")


def make_one_hot(classes, spec):
    return Probabilities(np.eye(4, dtype=np.float32)[classes], AFFINE, spec)


def make_column(rows=(92, 74, 56, 38, 20), lowest=2):
    classes = np.zeros((30, 120, 90), int)
    classes[5:25, 5:110, 20:38] = 3
    for row in rows:
        classes[5:25, row : row + 5, 20:38] = lowest if row == rows[0] else 1
    return classes


def compute_levels(classes, lowest_level=None):
    probabilities = make_one_hot(classes, DISCS)
    names, flags = name_levels(
        extract_components_from_bottom(separate_discs(probabilities)), probabilities, lowest_level
    )
    return names, [flag.code for flag in flags]


def test_stray_components_are_removed_and_holes_filled():
    classes = make_column()
    expected = separate_discs(make_one_hot(classes, DISCS)).voxels
    assert expected[15, [94, 76, 58, 40, 22], 30].tolist() == [1, 2, 3, 4, 5]
    classes[15, 58, 30] = 0
    classes[15, 48, 30] = 1
    classes[8:20, 55:75, 70:82] = 3
    classes[8:20, 62:67, 70:82] = 1
    classes[8:20, 113:119, 60:75] = 1
    np.testing.assert_array_equal(separate_discs(make_one_hot(classes, DISCS)).voxels, expected)


def test_levels_are_counted_from_sacrum():
    assert compute_levels(make_column()) == (["L5-S1", "L4-L5", "L3-L4", "L2-L3", "L1-L2"], [])


def test_missing_sacrum_requires_lowest_level():
    assert compute_levels(make_column(lowest=1)) == ([None] * 5, ["no_sacrum"])
    assert compute_levels(make_column(lowest=1), "L2-L3")[0] == [
        "L2-L3",
        "L1-L2",
        "T12-L1",
        "T11-T12",
        "T10-T11",
    ]
    assert compute_levels(make_column()[:, :100]) == ([None] * 5, ["no_sacrum"])


def test_missed_disc_withholds_names():
    with_gap = make_column((92, 74, 38, 20))
    assert compute_levels(with_gap) == ([None] * 4, ["gap_in_column"])
    assert compute_levels(with_gap, "L5-S1") == (["L5-S1", "L4-L5", None, None], ["gap_in_column"])


def test_invalid_lowest_level():
    with pytest.raises(InputError, match="L5-S1, L4-L5"):
        validate_lowest_level("L5", "disc")


def test_small_contact_merges_no_vertebrae():
    classes = np.zeros((40, 90, 60), int)
    classes[8:32, 10:58, 10:32] = 1
    classes[8:32, [25, 26, 41, 42], 10:32] = 2
    classes[20, 25:27, 20] = 1
    classes[8:32, 60:80, 10:32] = 3
    classes[2:8, 2:8, 50:56] = 1
    probabilities = make_one_hot(classes, VERTEBRAE)
    vertebrae = separate_vertebrae(probabilities)
    assert vertebrae.voxels[20, [50, 34, 16], 20].tolist() == [1, 2, 3]
    assert (vertebrae.voxels > 0).sum() == 24 * 48 * 22
    assert name_levels(extract_components_from_bottom(vertebrae), probabilities, None) == (
        ["L5", "L4", "L3"],
        [],
    )


@pytest.mark.parametrize(("locator", "expected_count"), [("spine-ct-locator", 2), (None, 0)])
def test_uncertain_column_is_kept_only_where_locator_found_spine(locator, expected_count):
    values = np.tile(np.float32([1, 0, 0, 0]), (40, 50, 40, 1))
    values[8:32, 4:18, 10:32] = values[8:32, 22:36, 10:32] = [0.25, 0.75, 0, 0]
    probabilities = Probabilities(values, AFFINE, replace(VERTEBRAE, locator=locator))
    assert separate_vertebrae(probabilities).voxels.max() == expected_count


def test_sacral_fragment_is_dropped():
    classes = np.zeros((40, 70, 40), int)
    classes[8:32, 4:18, 10:32] = classes[8:32, 22:36, 10:32] = 1
    expected = separate_vertebrae(make_one_hot(classes, VERTEBRAE)).voxels
    classes[16:24, 42:50, 16:24] = 1
    np.testing.assert_array_equal(separate_vertebrae(make_one_hot(classes, VERTEBRAE)).voxels, expected)


def test_osteophyte_merges_nothing_and_thin_pedicle_connects_arch():
    classes = np.zeros((40, 50, 60), int)
    for top in (8, 26):
        classes[8:32, top : top + 15, 8:28] = 1
        classes[8:11, top + 3 : top + 7, 28:36] = 1
        classes[8:32, top + 3 : top + 14, 36:42] = 1
    classes[18:22, 23:26, 8:11] = 1
    vertebrae = separate_vertebrae(make_one_hot(classes, VERTEBRAE)).voxels
    assert vertebrae[20, [33, 33, 15, 15], [18, 39, 18, 39]].tolist() == [1, 1, 2, 2]


@pytest.mark.parametrize("slope", [-0.5, 0, 0.5])
def test_detached_arches_in_tilted_column(slope):
    classes = np.zeros((30, 90, 90), int)
    bodies = [(20 + 8 * level, round(40 + 8 * slope * (level - 3))) for level in range(6)]
    arches = [(round(z - 10 * slope), y + 10) for z, y in bodies]
    for (z, y), (arch_z, arch_y) in zip(bodies, arches, strict=True):
        classes[10:20, z - 3 : z + 3, y - 4 : y + 4] = 1
        classes[7:23, arch_z - 2 : arch_z + 2, arch_y - 2 : arch_y + 3] = 1
    vertebrae = separate_vertebrae(make_one_hot(classes, VERTEBRAE)).voxels[15]
    assert [vertebrae[at] for at in bodies] == [vertebrae[at] for at in arches] == [6, 5, 4, 3, 2, 1]


def test_column_continues_across_gap_but_not_sideways():
    column = np.zeros((70, 400, 40), np.float32)
    column[10:30, :340, 10:30] = column[12:32, 360:, 10:30] = 1
    with_blob = column.copy()
    with_blob[38:52, :20, 10:30] = 1
    np.testing.assert_array_equal(extract_spinal_column(Volume(with_blob, AFFINE)), column)


def test_boundary_is_interpolated_from_probabilities():
    scan = Volume(np.zeros((8, 80, 8)), AFFINE @ np.diag([1, 0.25, 1, 1]))
    grid = compute_model_grid(scan, (2, 2, 2))
    probability = np.zeros(grid.shape, np.float32)
    probability[:, 7:13] = np.array([0.45, 1, 1, 1, 1, 0.45])[:, None]
    foreground = Volume(probability, grid.affine)
    labels, kept = upsample_labels(
        foreground.with_voxels(np.uint8(probability > 0.5)), foreground, scan, scan
    )
    assert kept == [1]
    assert labels[4, :, 4].sum() == 20  # the four coarse voxels alone would give 16
