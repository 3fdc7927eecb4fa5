from itertools import pairwise

import pytest

from spinezoo.core.levels import DISC_SEQUENCE, VERTEBRA_SEQUENCE
from spinezoo.core.segments import ANATOMY_STRUCTURES, describe_anatomy_labels, get_level_name
from spinezoo.core.terminology import ANATOMICAL_STRUCTURE, get_snomed_code


def test_usual_level_names():
    present = [*range(1, 25), *range(102, 125)]
    assert tuple(get_level_name(label, present) for label in range(24, 0, -1)) == VERTEBRA_SEQUENCE
    assert tuple(get_level_name(label, present) for label in range(124, 101, -1)) == DISC_SEQUENCE


@pytest.mark.parametrize(
    ("label", "present", "expected"),
    [
        (124, [25], "L5-L6"),
        (124, [125], "L5-L6"),
        (125, [], "L6-S1"),
        (119, [28], "T12-T13"),
        (128, [], "T13-L1"),
        (118, [18, 20], "T11-L1"),
        (118, [18], "T11-T12"),
        (151, [], None),
        (61, [], None),
    ],
)
def test_variant_level_names(label, present, expected):
    assert get_level_name(label, present) == expected


def test_segment_names_are_unique():
    assert len({segment.name for segment in describe_anatomy_labels(ANATOMY_STRUCTURES)}) == len(
        ANATOMY_STRUCTURES
    )


@pytest.mark.parametrize("vertebrae", [[*range(2, 26)], [18, 19, 28, 20, 21]])
def test_adjacent_levels_have_different_colors(vertebrae):
    for offset in (0, 100):
        colors = {s.label: s.color for s in describe_anatomy_labels(label + offset for label in vertebrae)}
        assert all(colors[a + offset] != colors[b + offset] for a, b in pairwise(vertebrae))


def test_snomed_codes_match_pydicom_dictionary():
    from pydicom.sr.codedict import codes

    ordinals = ["First", "Second", "Third", "Fourth", "Fifth", "Sixth", "Seventh", "Eighth", "Ninth"]
    ordinals += ["Tenth", "Eleventh", "Twelfth"]
    regions = {"C": "Cervical", "T": "Thoracic", "L": "Lumbar"}
    for segment in describe_anatomy_labels([*range(1, 25), *range(103, 125)]):
        upper = segment.level.split("-")[0]
        disc_keyword = f"IntervertebralDiscStructureOf{ordinals[int(upper[1:]) - 1]}{regions[upper[0]]}"
        keyword = f"{upper if segment.structure == 'vertebra' else disc_keyword}Vertebra"
        assert get_snomed_code(segment)[0] == getattr(codes.SCT, keyword).value
    assert ANATOMICAL_STRUCTURE[0] == codes.SCT.AnatomicalStructure.value
    assert [get_snomed_code(s)[1] for s in describe_anatomy_labels([25, 151])] == ["Vertebra", "Vertebra"]
