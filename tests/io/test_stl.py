import numpy as np
import pytest
from hypothesis import given
from hypothesis.extra.numpy import arrays
from nibabel.affines import apply_affine

from spinezoo import InputError
from stacked_spine import make_anatomy, make_segmentation, reorient_result

# scikit-image assigns to ndarray.shape.
pytestmark = pytest.mark.filterwarnings("ignore:Setting the shape on a NumPy array:DeprecationWarning")
RECORD = [("normal", "<f4", 3), ("vertices", "<f4", (3, 3)), ("attribute", "<u2")]


def read_records(path):
    content = path.read_bytes()
    records = np.frombuffer(content, RECORD, offset=84)
    assert len(records) == int.from_bytes(content[80:84], "little")
    return records


def assert_closed_surface(triangles):
    """Assert that every edge is used exactly once in each direction."""
    faces = np.unique(triangles.reshape(-1, 3), axis=0, return_inverse=True)[1].reshape(-1, 3)
    edges = list(zip(faces.flat, np.roll(faces, 1, 1).flat, strict=True))
    assert len(set(edges)) == len(edges)
    assert set(edges) == {(b, a) for a, b in edges}


def assert_encloses_mask(triangles, mask, scan):
    volumes = np.linalg.det(triangles.astype(float)) / 6
    assert volumes.sum() == pytest.approx(mask.sum() * scan.voxel_mm3, rel=0.04)
    centroid_lps = apply_affine(scan.affine, np.argwhere(mask).mean(0)) * [-1, -1, 1]
    assert np.average(triangles.sum(1) / 4, 0, volumes) == pytest.approx(centroid_lps, abs=0.2)


@pytest.mark.parametrize("orientation", ["RIP", "LIP"])
def test_surface_encloses_labels_in_lps(tmp_path, orientation):
    discs = reorient_result(make_anatomy(), orientation).discs
    discs.save(tmp_path / "discs.stl")
    assert b"SPACE=LPS" in (tmp_path / "discs.stl").read_bytes()[:80]
    triangles = read_records(tmp_path / "discs.stl")["vertices"]
    assert_closed_surface(triangles)
    assert_encloses_mask(triangles, discs.mask, discs.scan)


def test_one_file_per_structure(tmp_path):
    anatomy = make_anatomy()
    paths = anatomy.save_surfaces(tmp_path / "surfaces")
    assert sorted(paths) == sorted((tmp_path / "surfaces").iterdir())
    assert [path.stem for path in paths] == list(anatomy.label_names.values())
    for path, segment in zip(paths, anatomy.segments, strict=True):
        records = read_records(path)
        assert_encloses_mask(records["vertices"], anatomy.get_mask(path.stem), anatomy.scan)
        color = [(int(records["attribute"][0]) >> shift & 31) * 255 / 31 for shift in (0, 5, 10)]
        assert color == pytest.approx(segment.color, abs=8)


def test_empty_result_is_rejected(tmp_path):
    empty = make_segmentation(np.zeros((3, 3, 3)))
    for write_surfaces in (empty.save, empty.save_surfaces):
        with pytest.raises(InputError, match="Nothing was segmented"):
            write_surfaces(tmp_path / "a.stl")
    assert not list(tmp_path.iterdir())


@given(arrays(bool, (4, 4, 4)).filter(np.any))
def test_any_mask_gives_closed_surface(tmp_path_factory, mask):
    path = tmp_path_factory.mktemp("stl") / "a.stl"
    make_segmentation(mask).save(path)
    assert_closed_surface(read_records(path)["vertices"])
