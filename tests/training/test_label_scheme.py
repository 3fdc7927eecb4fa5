from dataclasses import replace

import numpy as np
import pytest

import spinezoo
from spinezoo.models.spec import ModelSpec
from spinezoo.training.inspection import inspect_pairs
from spinezoo.training.label_scheme import LabelScheme, list_candidate_schemes, parse_label_scheme
from spinezoo.training.pairs import find_pairs
from training_data import (
    ANATOMY_SPEC,
    VERTEBRAE,
    make_box_anatomy,
    make_box_scan,
    make_spider_mask,
    relabel_anatomy,
)

SCAN = make_box_scan()
THREE_CLASSES = relabel_anatomy(vertebrae=1, canal=2, discs=3)


def list_candidates(mask, spec=ANATOMY_SPEC, **options):
    scheme = parse_label_scheme(spec, **options)
    return list_candidate_schemes(scheme, inspect_pairs(find_pairs(SCAN, mask), spec, scheme.values), spec)


@pytest.mark.parametrize(
    "mask",
    [relabel_anatomy(discs=255), relabel_anatomy(discs=range(1, 5)), relabel_anatomy(discs=range(201, 205))],
)
def test_own_instances_are_foreground(mask):
    assert [candidate.scheme for candidate in list_candidates(mask)] == [LabelScheme()]


@pytest.mark.parametrize(
    ("mask", "spec"),
    [
        (THREE_CLASSES, ANATOMY_SPEC),
        (THREE_CLASSES, ModelSpec()),
        (relabel_anatomy(vertebrae=range(1, 5)), ANATOMY_SPEC),
        (relabel_anatomy(discs=range(1, 5), canal=5), ANATOMY_SPEC),
        (make_spider_mask(), replace(ANATOMY_SPEC, heads=False)),
        (relabel_anatomy(vertebrae=VERTEBRAE, sacrum=26), ModelSpec(structure="vertebra")),
    ],
)
def test_other_multi_valued_masks_are_refused(mask, spec):
    with pytest.raises(spinezoo.InputError, match=r"holds the values \d+-\d.*label=.*classes="):
        list_candidates(mask, spec)


@pytest.mark.parametrize(
    ("mask", "numbering"),
    [
        (make_spider_mask(), "spider"),
        (make_box_anatomy(), "spinezoo"),
        (relabel_anatomy(vertebrae=VERTEBRAE), "verse"),
        (relabel_anatomy(vertebrae=range(27, 31), sacrum=25), "totalsegmentator"),
    ],
)
def test_numbering_is_detected_and_converted(mask, numbering):
    scheme = list_candidates(mask)[0].scheme
    assert scheme.numbering == numbering
    converted = scheme.load_pair(find_pairs(SCAN, mask)[0], None)[1].voxels
    np.testing.assert_array_equal(converted, make_box_anatomy().voxels * (mask.voxels > 0))


def test_classes_keep_their_order():
    mask = make_spider_mask()
    ((scheme, _),) = list_candidates(mask, classes={"disc": range(201, 226), "background": 0, "canal": 100})
    converted = scheme.load_pair(find_pairs(SCAN, mask)[0], None)[1].voxels
    np.testing.assert_array_equal(converted, relabel_anatomy(discs=1, canal=2).voxels)


def test_mask_values_are_the_classes_of_a_multi_class_model():
    spec = ModelSpec(classes=("background", "a", "b", "c"), foreground=("a", "b", "c"))
    assert list_candidates(THREE_CLASSES, spec)[0].scheme.classes == {"a": (1,), "b": (2,), "c": (3,)}
    with pytest.raises(spinezoo.InputError, match="the model has 3 classes"):
        list_candidates(make_spider_mask(), spec)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"label": 1, "classes": {"a": 1}}, "label and classes"),
        ({"classes": {"a": [1, 2], "b": 2}}, "value 2 to 'a' and 'b'"),
        ({"classes": {"a": 1, "b": 9}}, "No mask holds the class 'b'"),
        ({"classes": {}}, "other classes"),
        ({"classes": ["a"]}, "Map each class name"),
        ({"classes": {"a": "1"}}, r"classes\['a'\]"),
        ({"numbering": "sct"}, "spider, verse"),
        ({"numbering": "verse"}, "do not follow it"),
    ],
)
def test_invalid_options_are_refused(options, message):
    with pytest.raises(spinezoo.InputError, match=message):
        list_candidates(make_spider_mask(), **options)
