import pickle
from dataclasses import replace
from functools import partial

import nibabel
import numpy as np
import pytest
import SimpleITK

from spinezoo import Flag, InputError, Segmentation, make_phantom, read
from stacked_spine import make_segmentation


@pytest.fixture(scope="module")
def discs():
    phantom = make_phantom(spacing=(2.4, 1, 1), field_of_view=(72, 70, 120), centre="L5")
    flags = (Flag("unusual_size", "Label 2 is small.", (2,)),)
    return Segmentation(phantom.labels, phantom.scan, "disc", phantom.levels, flags, fluid_signal=1000)


def test_measurements_have_levels_signal_and_flags(discs):
    records = discs.measurements()
    assert [(disc.label, disc.level) for disc in records] == [(1, "L5-S1"), (2, "L4-L5")]
    assert all(0.1 < disc.relative_signal < 0.5 for disc in records)
    assert ["unusual_size" in disc.flags for disc in records] == [False, True]


def test_default_classes_and_segment_names(discs):
    assert discs.class_names == ("background", "disc")
    np.testing.assert_array_equal(discs.class_labels, discs.mask)
    assert discs.class_probabilities is None
    assert [segment.name for segment in replace(discs, levels=("L5-S1", None)).segments] == [
        "L5-S1",
        "disc 2",
    ]


def test_multiclass_result_saves_class_labels(tmp_path):
    classes = np.zeros((6, 6, 6), np.uint8)
    classes[1:3], classes[3:5] = 2, 1
    result = make_segmentation(
        classes > 0,
        (2, 2, 2),
        class_names=("background", "bone", "disc"),
        is_multiclass=True,
        _class_labels=partial(np.copy, classes),
    )
    result = pickle.loads(pickle.dumps(result))
    result.save(tmp_path / "classes.nii")
    np.testing.assert_array_equal(nibabel.load(tmp_path / "classes.nii").dataobj, classes)
    assert [(segment.label, segment.name) for segment in result.segments] == [(1, "bone"), (2, "disc")]


@pytest.mark.parametrize("name", ["discs.nii.gz", "discs.nrrd", "discs.seg.nrrd", "discs.mha"])
def test_saved_labels_round_trip(discs, tmp_path, name):
    discs.save(tmp_path / name)
    saved = read(tmp_path / name)
    assert np.array_equal(saved.voxels, discs.labels)
    assert np.allclose(saved.affine, discs.affine, atol=1e-4)
    assert [path.name for path in tmp_path.iterdir()] == [name]


def test_conversion_to_library_images(discs):
    assert np.array_equal(discs.to_nibabel().dataobj, discs.labels)
    assert np.array_equal(SimpleITK.GetArrayFromImage(discs.to_sitk()).T, discs.labels)


def test_input_is_not_overwritten(discs, tmp_path):
    path = tmp_path / "scan.nii"
    nibabel.save(nibabel.Nifti1Image(discs.scan.voxels, discs.affine), path)
    expected, result = path.read_bytes(), replace(discs, scan=read(path))
    for write_output in (result.save, result.save_label_table):
        with pytest.raises(InputError, match="overwrite"):
            write_output(path)
    assert path.read_bytes() == expected


@pytest.mark.parametrize(("name", "message"), [("a.png", r"\.stl.*plot\(\)"), ("a.dcm", "DICOM series")])
def test_unsupported_output_leaves_no_file(discs, tmp_path, name, message):
    with pytest.raises(InputError, match=message):
        discs.save(tmp_path / name)
    assert not list(tmp_path.iterdir())


@pytest.mark.filterwarnings("error")
def test_sheared_grid_is_flagged_for_nifti_only(discs, tmp_path):
    discs.save(tmp_path / "orthogonal.nii.gz")
    shear = np.eye(4)
    shear[1, 2] = np.tan(np.radians(18.5))
    tilted = replace(discs, scan=replace(discs.scan, affine=shear @ discs.affine))
    with pytest.warns(UserWarning, match=r"shear.*\.nrrd"):
        tilted.save(tmp_path / "tilted.nii.gz")
    tilted.save(tmp_path / "tilted.nrrd")
    assert SimpleITK.ReadImage(tmp_path / "tilted.nrrd").GetSize() == discs.labels.shape
