import numpy as np
import pytest
from keras import ops

from spinezoo import Augmentation, Preprocessing
from spinezoo.models.partial_labels import UNKNOWN, convert_to_integer_labels
from spinezoo.models.spec import ModelSpec
from spinezoo.training import sampling
from spinezoo.training.cases import Legend, build_case
from spinezoo.training.sampling import BatchConfig, PatchSampler, Source

SPEC = ModelSpec(preprocessing=Preprocessing((2, 2, 2)), heads=True)
GEOMETRY_ONLY = Augmentation(intensity=0, thick_slices=(0, 0, 0), collapse=0.5, warp_mm=1, scoliosis=0.5)
PATCH_SHAPE = (32, 40, 32)


def make_ball_case(value=1.0):
    x, z, y = np.indices((40, 70, 60))
    ball = np.hypot(np.hypot(2 * (x - 18), z - 30), y - 25) < 11
    legend = Legend.from_class_count(2)
    legend.define(1, [1], is_instance=True, levels=20, is_focus=True)
    return build_case(value * ball[..., None], ball, np.array([2.0, 1, 1]), legend, SPEC)


def draw_arrays(sampler, step):
    images, targets = sampler.draw_batch(step)
    return ops.convert_to_numpy(images)[..., 0], {k: ops.convert_to_numpy(v) for k, v in targets.items()}


@pytest.fixture(scope="module")
def sampler():
    return PatchSampler([BatchConfig([Source([make_ball_case()], 1, GEOMETRY_ONLY, 1)], PATCH_SHAPE)], SPEC)


@pytest.mark.parametrize("step", range(6))
def test_targets_stay_aligned_with_augmented_image(sampler, step):
    images, targets = draw_arrays(sampler, step)
    for image, soft_labels, offsets, levels in zip(
        images, targets["classes"], targets["offset_mm"], targets["level"], strict=True
    ):
        labels = convert_to_integer_labels(soft_labels)
        is_bright, is_ball = (image > 0.5) & (labels != UNKNOWN), labels == 1
        assert 2 * np.sum(is_bright & is_ball) > 0.9 * (is_bright.sum() + is_ball.sum())
        assert np.any((soft_labels[..., 1] > 0.1) & (soft_labels[..., 1] < 0.9))
        is_instance = offsets[..., 3] > 0
        votes_mm = 2 * np.argwhere(is_instance) + offsets[is_instance, :3]
        assert np.ptp(votes_mm, axis=0).max() < 1e-3
        np.testing.assert_allclose(votes_mm[0], 2 * np.argwhere(is_instance).mean(0), atol=2.5)
        assert set(np.unique(levels)) == {-1, 20}


def test_batch_depends_only_on_step(sampler):
    first, second, repeated = (draw_arrays(sampler, step)[0] for step in (3, 4, 3))
    np.testing.assert_array_equal(first, repeated)
    assert not np.array_equal(first, second)


def test_data_set_larger_than_buffer_is_loaded_in_subsets(monkeypatch):
    cases = [make_ball_case(value) for value in (0.5, 1, 2)]
    monkeypatch.setattr(sampling, "_CPU_BUFFER_VOXELS", cases[0].codes.size)
    monkeypatch.setattr(sampling, "_STEPS_PER_SUBSET", 1)
    sampler = PatchSampler([BatchConfig([Source(cases, 1, GEOMETRY_ONLY, 1)], (16, 16, 16))], SPEC)
    maxima = [set(draw_arrays(sampler, step)[0].max((1, 2, 3)).round(1)) for step in range(12)]
    assert all(len(values) == 1 for values in maxima)
    assert set.union(*maxima) == {0.5, 1, 2}
