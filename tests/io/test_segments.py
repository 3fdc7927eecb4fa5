import shlex
from dataclasses import replace

import numpy as np
import pytest
import SimpleITK
from hypothesis import given
from hypothesis import strategies as st

from spinezoo import read
from spinezoo.core.segments import ANATOMY_STRUCTURES, describe_anatomy_labels
from spinezoo.io.segment_names import parse_segment_name
from spinezoo.io.segments import build_segment_paths, compute_label_checksum
from spinezoo.io.writing import to_sitk
from stacked_spine import make_anatomy, make_segmentation


@pytest.fixture(scope="module")
def anatomy():
    return make_anatomy()


def read_label_table(path):
    rows = [shlex.split(line) for line in path.read_text().splitlines() if not line.startswith("#")]
    assert all(len(row) == 8 for row in rows)
    return {int(row[0]): (row[7], tuple(map(int, row[1:4]))) for row in rows[1:]}


@pytest.mark.parametrize("has_reversed_axes", [False, True])
def test_slicer_segment_fields(anatomy, tmp_path, has_reversed_axes):
    if has_reversed_axes:
        anatomy = replace(anatomy, labels=anatomy.labels.T, scan=read(to_sitk(anatomy.scan)))
    anatomy.save(tmp_path / "spine.seg.nrrd")
    image = SimpleITK.ReadImage(tmp_path / "spine.seg.nrrd")
    voxels = SimpleITK.GetArrayFromImage(image).T
    for index, segment in enumerate(anatomy.segments):
        name, value, color, extent = (
            image.GetMetaData(f"Segment{index}_{key}") for key in ("Name", "LabelValue", "Color", "Extent")
        )
        assert (name, int(value)) == (segment.name, segment.label)
        assert np.array(color.split(), float) * 255 == pytest.approx(segment.color, abs=0.01)
        indices = np.argwhere(voxels == segment.label)
        assert (
            list(map(int, extent.split()))
            == np.column_stack([indices.min(0), indices.max(0)]).ravel().tolist()
        )
    terminology = image.GetMetaData("Segment0_Tags").removeprefix("TerminologyEntry:").split("~")
    assert (len(terminology), terminology[2]) == (7, "SCT^36470004^L3 vertebra")


def test_checksum_depends_on_position_but_not_axis_order(anatomy):
    labels = anatomy.label_volume
    expected = compute_label_checksum(labels)
    assert {compute_label_checksum(labels.reoriented(codes)) for codes in ("LPS", "IAL", "PSR")} == {expected}
    assert compute_label_checksum(labels.with_voxels(np.roll(labels.voxels, 1, 2))) != expected


def test_label_table_is_written_beside_volume(anatomy, tmp_path):
    table_path = tmp_path / "spine.labels.txt"
    assert anatomy.save(tmp_path / "spine.nii.gz") == [tmp_path / "spine.nii.gz", table_path]
    assert read_label_table(table_path) == {s.label: (s.name, s.color) for s in anatomy.segments}

    without_canal = replace(anatomy, labels=anatomy.labels * (anatomy.labels != 61))
    without_canal.save(tmp_path / "spine.nii.gz")
    assert 61 not in read_label_table(table_path)
    assert anatomy.save(tmp_path / "other.nii", label_table=False) == [tmp_path / "other.nii"]


@pytest.mark.parametrize(
    "edit_text", [lambda _: "notes", lambda _: "", lambda text: text.replace("L3", "L3?")]
)
def test_unrelated_or_edited_label_table_is_kept(anatomy, tmp_path, edit_text):
    path, table_path = anatomy.save(tmp_path / "spine.nii")
    table_path.write_text(expected := edit_text(table_path.read_text()))
    with pytest.warns(UserWarning, match="was kept"):
        assert anatomy.save(path) == [path]
    assert table_path.read_text() == expected


def test_class_names_cannot_break_line_based_formats(tmp_path):
    labels = np.arange(27).reshape(3, 3, 3) % 3
    names = ("background", 'a "b"\nsizes: 1', "ü")
    result = make_segmentation(
        labels, class_names=names, is_multiclass=True, _class_labels=labels.astype("u1")
    )
    result.save(tmp_path / "a.nrrd")
    result.save_label_table(tmp_path / "a.txt")
    assert SimpleITK.ReadImage(tmp_path / "a.nrrd").GetMetaData("Segment0_Name") == 'a "b" sizes: 1'
    assert [name for name, _ in read_label_table(tmp_path / "a.txt").values()] == ["a 'b' sizes: 1", "ü"]


@given(st.lists(st.text(max_size=6) | st.sampled_from(["../a", "A", "a", "/"]), max_size=6))
def test_segment_paths_are_distinct_and_inside_directory(names):
    paths = build_segment_paths("output", names, ".stl")
    assert len({str(path).casefold() for path in paths}) == len(names)
    assert all(path.parts == ("output", f"{path.stem}.stl") for path in paths)


@pytest.mark.parametrize("labels", [ANATOMY_STRUCTURES, [119, 124], [118, 20]])
def test_own_segment_names_round_trip(labels):
    assert all(parse_segment_name(s.name) == s.label for s in describe_anatomy_labels(labels))


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("vertebrae_L1", 20),
        ("Th12 vertebra", 19),
        (" l5 ", 24),
        ("L4/5", 123),
        ("L5S1", 124),
        ("IVD_L5_S1", 124),
        ("T12\u2013L1 intervertebral disc", 119),
        ("Spinal canal", 61),
        ("vertebrae_S1", 26),
        ("spinal_cord", None),
        ("L4 disc", None),
        ("L1_2", None),
        ("L2-L4", None),
        ("C1-C2", None),
        ("L7", None),
        ("Segment_20", None),
        ("vertebra", None),
    ],
)
def test_third_party_segment_names(name, expected):
    assert parse_segment_name(name) == expected
