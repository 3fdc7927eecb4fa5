"""Labels that can allow several classes. It does not import Keras.

An integer label of 0 or more is a class. A negative label excludes classes: class `c` is excluded when
bit `c` of `~label` is set. So -1 excludes none and means "unknown".

A soft label has one column for each class and a last one for its weight. An allowed class has the value 1,
and an unknown label is all zeros. Interpolating soft labels gives partial-volume fractions.
"""

import numpy as np

from spinezoo.imaging.volume import Array

UNKNOWN = -1
LOWEST_LABEL = -128
_EXCLUDABLE_CLASS_COUNT = 7


def build_allowed_class_table(class_count: int) -> Array:
    """Return a table whose row `label - LOWEST_LABEL` is true for each class that `label` allows."""
    excluded = ~np.arange(LOWEST_LABEL, 0)[:, None] >> np.arange(class_count).clip(max=8) & 1
    return np.concatenate([excluded == 0, np.eye(class_count, dtype=bool)])


def convert_to_soft_labels(allowed_classes: Array) -> Array:
    """Convert boolean rows, with a column for each class, to float32 soft labels."""
    is_labelled = ~allowed_classes.all(-1, keepdims=True)
    return np.concatenate([allowed_classes & is_labelled, is_labelled], -1).astype(np.float32)


def convert_to_integer_labels(soft_labels: Array) -> Array:
    """Convert soft labels to the nearest int32 labels."""
    fractions, weights = soft_labels[..., :-1], soft_labels[..., -1]
    labels = fractions.argmax(-1).astype(np.int32)
    is_allowed = fractions > weights[..., None] / 2
    is_partial = is_allowed.sum(-1) > 1
    is_excluded = ~is_allowed[is_partial][:, :_EXCLUDABLE_CLASS_COUNT]
    labels[is_partial] = ~(is_excluded @ (1 << np.arange(is_excluded.shape[1])))
    labels[weights < 0.5] = UNKNOWN
    return labels
