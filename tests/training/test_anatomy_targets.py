from dataclasses import replace

import numpy as np
import pytest
from scipy import ndimage

from spinezoo.training.anatomy_targets import encode_numbered_mask, encode_structure_mask
from spinezoo.training.cases import NO_LEVEL
from training_data import ANATOMY_SPEC, CANAL, DISCS, SACRUM, VERTEBRAE, make_box_anatomy, relabel_anatomy

ANATOMY = make_box_anatomy()
LABELS = ANATOMY.voxels
CT_CLASSES = ("background", "outer ring", "inner ring", "vertebra", "sacrum", "disc", "canal")
CT_SPEC = replace(ANATOMY_SPEC, classes=CT_CLASSES, foreground=("vertebra",), structure="vertebra")


def describe_region(target, region, spec=ANATOMY_SPEC):
    """Return the allowed classes, instance flag and level of the one code in `region`."""
    codes, legend = target
    (code,) = np.unique(codes[region])
    return (
        list(np.array(spec.classes)[legend.allowed_classes[code]]),
        legend.is_instance[code],
        legend.levels[code],
    )


def test_numbered_mask_sets_levels_and_keeps_predicted_sacrum():
    mask = relabel_anatomy(vertebrae=VERTEBRAE, discs=DISCS, canal=CANAL)
    shifted = relabel_anatomy(vertebrae=range(23, 19, -1), discs=range(123, 119, -1), sacrum=SACRUM)
    target = encode_numbered_mask(mask, shifted.voxels, ANATOMY_SPEC, is_complete=False)
    assert describe_region(target, LABELS == 24) == (["vertebra"], True, 23)
    assert describe_region(target, LABELS == 121) == (["disc"], True, 20)
    assert describe_region(target, LABELS == CANAL) == (["canal"], False, NO_LEVEL)
    assert describe_region(target, LABELS == SACRUM) == (["sacrum"], False, NO_LEVEL)
    assert describe_region(target, LABELS == 0) == (["background"], False, NO_LEVEL)


@pytest.mark.parametrize("is_complete", [False, True])
def test_unlabelled_vertebra_beyond_the_column(is_complete):
    mask = relabel_anatomy(vertebrae=[24, 23, 22, 0])
    target = encode_numbered_mask(mask, LABELS, ANATOMY_SPEC, is_complete)
    assert ("vertebra" in describe_region(target, LABELS == 21)[0]) != is_complete


@pytest.mark.parametrize("values", [1, range(1, 5), range(9, 5, -1)])
def test_disc_mask_takes_levels_and_other_classes_from_prediction(values):
    discs = relabel_anatomy(discs=values)
    mask = discs.with_voxels(ndimage.maximum_filter(discs.voxels, (1, 1, 3)))
    target = encode_structure_mask(mask, LABELS, ANATOMY_SPEC)
    assert describe_region(target, ndimage.maximum_filter(LABELS == 123, (1, 1, 3))) == (["disc"], True, 22)
    assert describe_region(target, LABELS == 22) == (["vertebra"], True, 21)
    assert describe_region(target, LABELS == CANAL)[0] == ["canal"]


@pytest.mark.parametrize("values", [[1, 1, 1, 0], [1, 2, 3, 0]])
def test_mask_overrides_prediction_of_its_structure(values):
    target = encode_structure_mask(relabel_anatomy(discs=values), LABELS * (LABELS != 123), ANATOMY_SPEC)
    assert describe_region(target, LABELS == 123) == (["disc"], True, NO_LEVEL)
    assert "disc" not in describe_region(target, LABELS == 121)[0]


def test_failed_prediction_gives_partial_labels():
    target = encode_structure_mask(relabel_anatomy(discs=1), np.zeros_like(LABELS), ANATOMY_SPEC)
    assert describe_region(target, LABELS == 22)[0] == ["background", "vertebra", "canal", "sacrum"]
    assert len(np.unique(target[0][np.isin(LABELS, DISCS)])) == 4


def test_binary_ct_mask_is_split_into_vertebrae_with_rings():
    mask = relabel_anatomy(vertebrae=1)
    fine = type(mask)(mask.voxels, mask.affine @ np.diag([0.375, 0.375, 0.375, 1]))
    target = encode_structure_mask(fine, LABELS, CT_SPEC)
    assert describe_region(target, LABELS == 23, CT_SPEC) == (["vertebra"], True, 22)
    assert describe_region(target, LABELS == 123, CT_SPEC)[0] == ["disc"]
    rings = [describe_region(target, np.s_[3, 32, column], CT_SPEC)[0] for column in (1, 2)]
    assert rings == [["outer ring"], ["inner ring"]]
