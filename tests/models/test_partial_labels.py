import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from spinezoo.models.partial_labels import (
    LOWEST_LABEL,
    UNKNOWN,
    build_allowed_class_table,
    convert_to_integer_labels,
    convert_to_soft_labels,
)

CLASSES = set(range(7))
ALLOWED = build_allowed_class_table(len(CLASSES))


def encode_excluded_classes(classes):
    return ~sum(1 << index for index in classes)


@given(st.sets(st.integers(0, 6), max_size=6))
def test_partial_label_allows_exactly_the_other_classes(excluded):
    assert (
        set(np.flatnonzero(ALLOWED[encode_excluded_classes(excluded) - LOWEST_LABEL])) == CLASSES - excluded
    )


@given(st.sets(st.integers(0, 6), max_size=6))
def test_soft_label_round_trip(excluded):
    allowed = ALLOWED[[encode_excluded_classes(excluded) - LOWEST_LABEL]]
    labels = convert_to_integer_labels(convert_to_soft_labels(allowed))
    np.testing.assert_array_equal(ALLOWED[labels - LOWEST_LABEL], allowed)


def test_partial_volume_label_becomes_its_majority_class():
    soft_labels = np.float32([[0.3, 0.7, 0, 1], [0.2, 0.1, 0, 0.3]])
    assert convert_to_integer_labels(soft_labels).tolist() == [1, UNKNOWN]
