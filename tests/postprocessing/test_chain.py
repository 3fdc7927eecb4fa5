"""Level decoding, on synthetic instances."""

from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from spinezoo import InputError
from spinezoo.core.levels import L5, LEVEL_COUNT
from spinezoo.core.segments import get_level_name
from spinezoo.postprocessing.chain import decode_chain
from spinezoo.postprocessing.instances import Instance
from spinezoo.postprocessing.naming import (
    collect_level_flags,
    count_levels,
    fill_unnamed_labels,
    find_level,
    select_confident_levels,
)


def make_level_output(level):
    """A fractional `level` is shared between its two neighbours; None is uniform."""
    if level is None:
        return np.full(LEVEL_COUNT, 1 / LEVEL_COUNT)
    return 0.98 * np.maximum(1 - abs(np.arange(1, LEVEL_COUNT + 1) - level), 0) + 0.02 / LEVEL_COUNT


def make_column(levels, has_discs=True, has_sacrum=False):
    """One vertebra, and the disc below it, for each of the level head's `levels`, from the top."""
    instances, height_mm = [], 0.0
    for index, level in enumerate(levels):
        step_mm = np.interp(level or 20, (6, 24), (17, 36))
        for structure in ("vertebra", "disc") if has_discs and level != 1 else ("vertebra",):
            position_mm = np.array([0, height_mm + step_mm / 2 * (structure == "disc"), 0])
            sacrum_below = float(has_sacrum and index == len(levels) - 1)
            output = make_level_output(level)
            instances.append(Instance(structure, position_mm, position_mm, 2e4, output, False, sacrum_below))
        height_mm += step_mm
    return instances


def decode_names(instances, structure="vertebra", lowest_level=None, has_discs=True):
    chain = decode_chain(instances, has_discs)
    levels = count_levels(chain, lowest_level) if lowest_level else select_confident_levels(chain)
    labels = fill_unnamed_labels(chain, [label for label, _ in levels])
    pairs = zip(chain, labels, strict=True)
    names = [get_level_name(label, labels) for item, label in pairs if item.instance.structure == structure]
    return names, [flag.code for flag in collect_level_flags(chain, labels, has_sacrum=False)]


@given(st.integers(1, 20), st.integers(4, 24), st.booleans())
def test_any_field_of_view_is_named(first, count, has_discs):
    levels = range(first, min(first + count, L5 + 1))
    instances = make_column(levels, has_discs)
    assert decode_names(instances, has_discs=has_discs) == ([get_level_name(n) for n in levels], [])


def test_one_misclassified_instance_is_corrected():
    assert decode_names(make_column([20, 21, 19, 23, 24]))[0] == ["L1", "L2", "L3", "L4", "L5"]


def test_ambiguous_levels_are_withheld():
    assert decode_names(make_column([12.5, 13.5, 14.5, 15.5])) == ([None] * 4, ["no_sacrum"])


def test_sacrum_resolves_ambiguous_levels():
    levels = [20.5, 21.5, 22.5, 23.5]
    assert decode_names(make_column(levels))[0] == [None] * 4
    assert decode_names(make_column(levels, has_sacrum=True))[0] == ["L2", "L3", "L4", "L5"]


def test_end_of_column_in_view_resolves_ambiguous_levels():
    instances = make_column([1.5, 2.5, 3.5, 4.5], has_discs=False)
    lowered = [replace(item, position_mm=item.position_mm + np.array([0, 40, 0])) for item in instances]
    assert decode_names(instances, has_discs=False)[0] == [None] * 4
    assert decode_names(lowered, has_discs=False)[0] == ["C1", "C2", "C3", "C4"]


def test_missed_disc_shifts_no_name():
    instances = make_column(range(20, 25))
    del instances[5]
    assert decode_names(instances, "disc") == (["L1-L2", "L2-L3", "L4-L5", "L5-S1"], [])


def test_missed_level_is_flagged_and_shifts_no_name():
    instances = make_column(range(19, 25))
    del instances[6:8]
    assert decode_names(instances) == (["T12", "L1", "L2", "L4", "L5"], ["gap_in_column"])


@pytest.mark.parametrize(
    ("offset_mm", "volume_mm3"), [((0, 9, 5), 2e4), ((0, 15, 40), 2e3), ((90, 15, 0), 2e4)]
)
def test_false_vertebra_is_dropped(offset_mm, volume_mm3):
    instances = make_column(range(20, 25))
    position_mm = instances[4].position_mm + offset_mm
    instances.append(
        replace(instances[4], centroid_mm=position_mm, position_mm=position_mm, volume_mm3=volume_mm3)
    )
    assert decode_names(instances) == (["L1", "L2", "L3", "L4", "L5"], [])


def test_sacral_disc_remnant_is_dropped():
    instances = make_column(range(20, 25), has_sacrum=True)
    position_mm = instances[-1].position_mm + np.array([0, 25, 20])
    instances.append(replace(instances[-1], centroid_mm=position_mm, position_mm=position_mm, volume_mm3=3e3))
    assert decode_names(instances, "disc")[0] == ["L1-L2", "L2-L3", "L3-L4", "L4-L5", "L5-S1"]


def test_sliver_changes_no_other_name():
    instances = make_column(range(19, 25))
    instances[0] = replace(
        instances[0], volume_mm3=400, is_truncated=True, level_probabilities=make_level_output(9)
    )
    names, codes = decode_names(instances)
    assert names[-5:] == ["L1", "L2", "L3", "L4", "L5"] and names[:-5] in ([], [None], ["T12"])
    assert not codes


def test_sixth_lumbar_vertebra():
    instances = make_column([*range(14, 20), *np.linspace(20, 24, 6)], has_sacrum=True)
    assert decode_names(instances)[0][-7:] == ["T12", "L1", "L2", "L3", "L4", "L5", "L6"]
    assert decode_names(instances, "disc")[0][-2:] == ["L5-L6", "L6-S1"]


def test_thirteenth_thoracic_vertebra():
    instances = make_column([*range(4, 8), *np.linspace(8, 19, 13), *range(20, 25)], has_sacrum=True)
    assert decode_names(instances)[0][-8:] == ["T11", "T12", "T13", "L1", "L2", "L3", "L4", "L5"]


def test_truncated_instance_is_not_named_alone():
    *upper, lowest = decode_chain(make_column([22, 23, 24], has_discs=False), has_discs=False)
    lowest = replace(lowest, instance=replace(lowest.instance, is_truncated=True), confidence=0.99)
    for confidence, expected in ((0.99, [22, 23, 24]), (0.8, [0, 0, 0])):
        chain = [*(replace(item, confidence=confidence) for item in upper), lowest]
        assert [label for label, _ in select_confident_levels(chain)] == expected


@pytest.mark.parametrize(("is_ct", "expected"), [(True, [14, 15, 16]), (False, [0, 0, 0])])
def test_unanchored_chain_needs_higher_confidence_outside_ct(is_ct, expected):
    chain = decode_chain(make_column([14, 15, 16], has_discs=False), has_discs=False)
    chain = [replace(item, confidence=0.9) for item in chain]
    assert [label for label, _ in select_confident_levels(chain, is_ct)] == expected


def test_lowest_level_overrides_level_head():
    instances = make_column(range(21, 25))
    assert decode_names(instances, "vertebra", "L3-L4")[0] == ["T12", "L1", "L2", "L3"]
    assert decode_names(instances, "disc", "L6")[0] == ["L3-L4", "L4-L5", "L5-L6", "L6-S1"]


def test_counting_from_lowest_level_stops_at_gap():
    instances = make_column(range(20, 25))
    del instances[4:6]
    assert decode_names(instances, lowest_level="L5")[0] == [None, None, "L4", "L5"]


@pytest.mark.parametrize("name", ["L5", "C1-C2", "L9-S1", ""])
def test_invalid_disc_level(name):
    with pytest.raises(InputError, match="L5-S1, L4-L5"):
        find_level(name, ["disc"])


@given(st.integers(0, 1000), st.integers(1, 120))
def test_random_instances_get_unique_labels(seed, count):
    rng = np.random.default_rng(seed)
    instances = [
        Instance(
            str(rng.choice(["vertebra", "disc"])),
            point,
            point,
            rng.uniform(100, 3e4),
            make_level_output(level),
        )
        for point, level in zip(rng.uniform(0, 600, (count, 3)), rng.integers(1, 25, count), strict=True)
    ]
    chain = decode_chain(instances, has_discs=True)
    labels = fill_unnamed_labels(chain, [label for label, _ in select_confident_levels(chain)])
    assert chain and len(set(labels)) == len(labels)
    assert all(0 <= item.confidence <= 1 for item in chain)
