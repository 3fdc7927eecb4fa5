import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import ndimage
from scipy.spatial.transform import Rotation

from spinezoo import Volume
from spinezoo.analysis.frame import Frame, MaskSampler, find_central_edges, find_outer_edges


@given(st.integers(0, 1000))
def test_sampler_matches_scipy(seed):
    random = np.random.default_rng(seed)
    mask = Volume(random.random(random.integers(1, 7, 3)) < 0.6, np.diag([*random.uniform(0.5, 4, 3), 1]))
    frame = Frame(random.uniform(0, 5, 3), Rotation.random(rng=random).as_matrix())
    positions = [random.uniform(-6, 6, count) for count in (3, 4, 5)]
    points = frame.map_to_patient(np.stack(np.meshgrid(*positions, indexing="ij"), -1)) / mask.spacing
    expected = ndimage.map_coordinates(
        mask.voxels, np.moveaxis(points, -1, 0), float, order=1, mode="nearest"
    )
    assert MaskSampler(mask).sample(frame, *positions) == pytest.approx(expected, abs=1e-4)


def test_aligned_frame_is_orthonormal():
    frame = Frame(np.zeros(3), np.eye(3)).align_superior_axis(np.array([1.0, 2, 2]))
    assert frame.axes[2] == pytest.approx([1 / 3, 2 / 3, 2 / 3])
    assert frame.axes @ frame.axes.T == pytest.approx(np.eye(3))


def test_edges_of_ray_with_two_runs():
    fill, positions = np.array([0, 1, 0, 0, 1, 1, 0.5, 0]), np.arange(-4.0, 4)
    assert find_outer_edges(fill, positions) == (-3.5, 2)
    assert find_central_edges(fill, positions) == (-0.5, 2)


def test_ray_that_ends_in_mask_has_no_edge():
    low, high = find_outer_edges(np.array([0, 1, 1.0]), np.arange(3.0))
    assert low == 0.5
    assert np.isnan(high)
