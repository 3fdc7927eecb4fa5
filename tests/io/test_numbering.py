import numpy as np
import pytest

from spinezoo import InputError
from spinezoo.io.numbering import (
    convert_to_anatomy_labels,
    detect_numbering,
    map_label_values,
    require_numbering,
)
from stacked_spine import make_spine_labels

LUMBAR = make_spine_labels((20, 21, 22, 23, 24))
NECK = make_spine_labels(range(1, 8), heights_mm=(9, 24, 13.5, 13.5, 13.5, 13.5, 13.5), disc_mm=4.5)
VERTEBRAE, DISCS = range(20, 25), range(120, 125)


def count_from_bottom(values, start=1):
    return {value: start + index for index, value in enumerate(reversed(values))}


def count_from_top(values):
    return {value: 1 + index for index, value in enumerate(values)}


def keep_values(values):
    return {value: value for value in values}


@pytest.mark.parametrize("orientation", ["RAS", "PIL"])
@pytest.mark.parametrize(
    ("labels", "numbering", "mapping"),
    [
        (LUMBAR, "spinezoo", keep_values([*VERTEBRAE, *DISCS, 26, 61])),
        (LUMBAR, "verse", keep_values(VERTEBRAE)),
        (LUMBAR, "verse", keep_values(VERTEBRAE) | {26: 27}),
        (LUMBAR, "spider", count_from_bottom(VERTEBRAE) | count_from_bottom(DISCS, 201) | {61: 100}),
        (LUMBAR, "totalsegmentator", count_from_bottom(VERTEBRAE, 27) | {26: 25}),
        (LUMBAR, "totalsegmentator", {23: 28, 24: 27, 26: 25}),
        (NECK, "verse", keep_values(range(1, 8))),
        (NECK, "spinezoo", keep_values([*range(1, 8), *range(102, 108), 61])),
    ],
)
def test_numbering_is_recognized_and_converted(labels, numbering, mapping, orientation):
    labels = labels.reoriented(orientation)
    renumbered = map_label_values(labels, mapping)
    assert detect_numbering(renumbered) == numbering
    expected = map_label_values(labels, keep_values(mapping))
    np.testing.assert_array_equal(convert_to_anatomy_labels(renumbered, numbering).voxels, expected.voxels)


@pytest.mark.parametrize(("values", "numbering"), [(DISCS, "discs"), (VERTEBRAE, "vertebrae")])
def test_instances_from_bottom_are_not_cervical(values, numbering):
    assert detect_numbering(map_label_values(LUMBAR, count_from_bottom(values))) == numbering


@pytest.mark.parametrize(
    ("labels", "mapping", "cause"),
    [
        (LUMBAR, dict.fromkeys(VERTEBRAE, 1), "too long for one"),
        (LUMBAR, dict.fromkeys(VERTEBRAE, 255), "value 255 has no meaning"),
        (LUMBAR, {24: 1}, "may be a class"),
        (LUMBAR, dict.fromkeys(VERTEBRAE, 1) | dict.fromkeys(DISCS, 3) | {61: 2}, "too long for one"),
        (LUMBAR, count_from_top(VERTEBRAE), "usual distance apart"),
        (NECK, count_from_top(range(3, 8)), "no dens"),
        (NECK, count_from_top(range(102, 108)), "as thin as discs"),
        (LUMBAR, count_from_bottom(VERTEBRAE, 18), "should lie above"),
        (LUMBAR, keep_values(VERTEBRAE) | {21: 22, 22: 21}, "value 21 should lie above value 22"),
        (LUMBAR, keep_values(VERTEBRAE) | {22: 77}, "value 77 has no meaning but lies in the spine"),
        (LUMBAR, keep_values(VERTEBRAE) | {disc: disc + 100 for disc in DISCS}, "end plates"),
    ],
)
def test_ambiguous_numbering_is_rejected_with_cause(labels, mapping, cause):
    with pytest.raises(InputError, match=f"{cause}.*numbering="):
        require_numbering(map_label_values(labels, mapping), "mask.nii")


def test_stray_voxels_do_not_change_numbering():
    voxels = LUMBAR.voxels.copy()
    voxels[0, 0, 0], voxels[10, 40, 40] = 20, 77
    assert detect_numbering(LUMBAR.with_voxels(voxels)) == "spinezoo"


def test_invalid_numbering_name():
    with pytest.raises(InputError, match=r"numbering='vers'.*verse"):
        convert_to_anatomy_labels(LUMBAR, "vers")
