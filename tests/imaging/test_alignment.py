import itertools

import numpy as np
import pytest
from scipy.spatial.transform import Rotation

from spinezoo import InputError
from spinezoo.imaging.alignment import align_to_grid
from spinezoo.imaging.volume import Volume


def make_oblique_volume(degrees=45):
    affine = np.diag([0.6, 0.9, 4.0, 1.0])
    affine[:3] = Rotation.from_euler("z", degrees, degrees=True).as_matrix() @ affine[:3]
    affine[:3, 3] = 100.1, -20.2, 3.3
    return Volume(np.arange(20 * 30 * 4).reshape(20, 30, 4), affine)


def test_all_48_orientations():
    like = make_oblique_volume()
    for axes in itertools.permutations(["LR", "AP", "SI"]):
        for orientation in itertools.product(*axes):
            reoriented = like.reoriented("".join(orientation))
            saved = Volume(reoriented.voxels, reoriented.affine.astype(np.float32))
            restored = align_to_grid(saved, like, "mask")
            assert np.array_equal(restored.voxels, like.voxels)
            assert np.array_equal(restored.affine, like.affine)


def test_grid_mismatch():
    like = make_oblique_volume()
    shift = np.eye(4)
    shift[0, 3] = 0.5
    for other, message in [
        (like.cropped(np.s_[:19, :, :]), "19x30x4 voxels"),
        (Volume(like.voxels, like.affine @ np.diag([1, 1, 2, 1])), "0.6x0.9x8 mm"),
        (Volume(like.voxels, like.affine @ shift), "0.30 mm"),
        (make_oblique_volume(47), "origin or direction"),
    ]:
        with pytest.raises(InputError, match=f"case7.nii is on another grid.*{message}"):
            align_to_grid(other, like, "case7.nii")
