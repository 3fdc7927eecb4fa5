from unittest import mock

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from nibabel.affines import apply_affine
from scipy.spatial.transform import Rotation

from spinezoo import InputError
from spinezoo.imaging import separable
from spinezoo.imaging.preprocessing import Preprocessing
from spinezoo.imaging.resampling import compute_model_grid, resample_labels, resample_volume
from spinezoo.imaging.volume import Volume

orientations = st.permutations(["LR", "AP", "SI"]).flatmap(
    lambda axes: st.tuples(*map(st.sampled_from, axes)).map("".join)
)
spacings = st.tuples(*[st.floats(0.8, 3)] * 3)
origins = st.tuples(*[st.floats(-300, 300)] * 3)


def make_ramp(shape, affine):
    """Return values that are linear in patient space, which interpolation reproduces on any grid."""
    return apply_affine(affine, np.moveaxis(np.indices(shape), 0, -1)) @ [1.0, -0.6, 0.8]


@given(orientations, spacings, origins, st.sampled_from([0, 8, 35]))
def test_resampling_round_trip(orientation, spacing, origin, tilt):
    affine = np.eye(4)
    affine[:3, :3] = Rotation.from_euler("x", tilt, degrees=True).as_matrix() * spacing
    affine[:3, 3] = origin
    scan = Volume(make_ramp((26, 27, 28), affine), affine).reoriented(orientation)
    on_grid = resample_volume(scan, compute_model_grid(scan, (2, 1.25, 1.25)))
    assert on_grid.orientation == "RIP"
    np.testing.assert_allclose(on_grid.spacing, (2, 1.25, 1.25), rtol=1e-3)
    middle = np.s_[9:-9, 9:-9, 9:-9]
    np.testing.assert_allclose(resample_volume(on_grid, scan).voxels[middle], scan.voxels[middle], atol=0.4)


@given(orientations, spacings)
def test_resampling_is_independent_of_axis_order(orientation, spacing):
    scan = Volume(np.random.default_rng(0).integers(0, 900, (9, 14, 11)), np.diag([*spacing, 1]))
    other = scan.reoriented(orientation)
    other = other.with_voxels(other.voxels.copy())
    first, second = (resample_volume(v, compute_model_grid(v, (2, 1.25, 1.25))).voxels for v in (scan, other))
    np.testing.assert_array_equal(first, second)
    np.testing.assert_array_equal(resample_labels(other, scan).voxels, scan.voxels)


def test_downsampling_is_anti_aliased():
    stripes = Volume(np.indices((8, 8, 64))[2] % 2, np.diag([0.5, 0.5, 0.5, 1]))
    shrunk = resample_volume(stripes, compute_model_grid(stripes, (1.5, 1.5, 1.5))).voxels
    assert np.abs(shrunk[:, 1:-1] - 0.5).max() < 0.06


def test_relative_window_invariance():
    voxels = np.random.default_rng(0).random((6, 20, 20))

    def apply_window(values):
        content, window = Preprocessing().prepare_scan(Volume(values, np.eye(4)))
        return window(content.voxels)

    np.testing.assert_allclose(apply_window(np.pad(voxels * 4096 - 1000, 9)), apply_window(voxels), atol=1e-9)


def test_constant_scan():
    with pytest.raises(InputError, match="constant"):
        Preprocessing().prepare_scan(Volume(np.ones((4, 4, 4)), np.eye(4)))


def test_relative_window_ignores_padding():
    body = np.random.default_rng(0).normal(-1000, 10, (60, 4, 60))
    body[20:40, :, 20:40] += 1000
    filled = body.copy()
    filled[:12, :, :12] = -3024
    plain, padded = (Preprocessing().prepare_scan(Volume(v, np.eye(4)))[1] for v in (body, filled))
    assert (padded.low, padded.unit) == pytest.approx((plain.low, plain.unit), rel=0.01)


@pytest.mark.parametrize("padded_axis", range(3))
def test_zero_padding_of_scan_with_blank_margin_below_zero(padded_axis):
    voxels = np.pad(np.random.default_rng(0).integers(-1000, 3096, (6, 20, 20)), 3, constant_values=-1000)
    padded = np.pad(voxels, [(80, 80) if axis == padded_axis else (0, 0) for axis in range(3)])
    expected, expected_window = Preprocessing().prepare_scan(Volume(voxels, np.eye(4)))
    content, window = Preprocessing().prepare_scan(Volume(padded, np.eye(4)))
    np.testing.assert_array_equal(content.voxels, expected.voxels)
    assert window == expected_window


@given(steps=st.tuples(*[st.sampled_from([-2.7, -1, 0.3, 1, 1.5, 6])] * 3), order=st.sampled_from("CF"))
def test_separable_resampling_equals_dense_matrices(steps, order):
    voxels = np.asarray(np.random.default_rng(0).normal(size=(37, 20, 45)), order=order)[::-1]
    positions = [
        np.arange(-1.2, n + 1, abs(step))[:: int(np.sign(step))]
        for n, step in zip(voxels.shape, steps, strict=True)
    ]
    expected = voxels
    for axis_positions, size, step in zip(positions, voxels.shape, steps, strict=True):
        distances = np.abs(np.arange(size) - axis_positions.clip(0, size - 1)[:, None])
        weights = np.maximum(1 - distances / max(abs(step), 1), 0)
        expected = np.tensordot(expected, weights / weights.sum(1, keepdims=True), (0, 1))
    with mock.patch.multiple(separable, _BUFFER_VOXELS=5000, _SLAB_VOXELS=2000):
        np.testing.assert_allclose(
            separable.resample_separable(voxels, positions, np.asarray), expected, atol=1e-6
        )
