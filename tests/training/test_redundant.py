import numpy as np
import pytest

from spinezoo import InputError, redundant_labels


def test_ring_thickness_on_anisotropic_grid():
    mask = np.zeros((13, 13, 13))
    mask[6, 6, 6] = 255
    labels = redundant_labels(mask, spacing=(1, 2, 1), thickness_mm=(2, 3))
    assert labels[:, 6, 6].tolist() == [0, 1, 1, 1, 2, 2, 3, 2, 2, 1, 1, 1, 0]
    assert labels[6, :, 6].tolist() == [0, 0, 0, 0, 1, 2, 3, 2, 1, 0, 0, 0, 0]


@pytest.mark.parametrize("dimensions", [2, 3])
def test_default_rings_balance_classes(dimensions):
    ball = np.linalg.norm(np.indices((60,) * dimensions) - 30, axis=0) < 12
    _, outer, inner, spine = np.bincount(redundant_labels(ball).ravel())
    assert spine == ball.sum()
    assert (outer, inner) == pytest.approx((spine, spine), rel=0.08)


def test_empty_mask_has_no_rings():
    assert not redundant_labels(np.zeros((4, 4))).any()


@pytest.mark.parametrize(
    "options", [{"spacing": (1, 1, 1)}, {"thickness_mm": 0}, {"thickness_mm": (1, 2, 3)}]
)
def test_invalid_ring_options_are_refused(options):
    with pytest.raises(InputError, match=next(iter(options))):
        redundant_labels(np.eye(4), **options)
