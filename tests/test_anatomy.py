import pickle
from dataclasses import replace
from functools import partial

import numpy as np
import pytest

from scan_files import make_slices, save_slices
from spinezoo import Flag, InputError, read
from spinezoo.analysis import anatomy_measurements
from spinezoo.anatomy import select_structure
from spinezoo.io.numbering import map_label_values
from stacked_spine import make_anatomy, make_spine_labels, reorient_result

FLAGS = (Flag("whole_scan", "A."), Flag("on_disc", "B.", (122,)), Flag("on_vertebra", "C.", (24,)))


@pytest.fixture
def anatomy():
    return make_anatomy(flags=FLAGS, doubt=0.25, level_confidences={124: 0.99, 123: 0.95})


@pytest.fixture
def measure_calls(monkeypatch):
    calls, measure_anatomy = [], anatomy_measurements.measure_anatomy

    def record_call(*args, **kwargs):
        calls.append(args)
        return measure_anatomy(*args, **kwargs)

    monkeypatch.setattr(anatomy_measurements, "measure_anatomy", record_call)
    return calls


def test_label_names(anatomy):
    assert anatomy.label_names == {
        **{22: "L3", 23: "L4", 24: "L5", 26: "sacrum", 61: "canal"},
        **{122: "L3-L4", 123: "L4-L5", 124: "L5-S1"},
    }


@pytest.mark.parametrize(("name", "label"), [("L4", 23), ("l4-l5", 123), ("canal", 61), ("sacrum", 26)])
def test_get_mask(anatomy, name, label):
    np.testing.assert_array_equal(
        anatomy.get_mask(name), (anatomy.labels == label).astype(np.uint8), strict=True
    )


def test_get_mask_of_absent_level(anatomy):
    with pytest.raises(InputError, match=r"name='L1'.*L3, L4, L5"):
        anatomy.get_mask("L1")


@pytest.mark.parametrize("orientation", ["RAS", "ILP"])
def test_discs_are_relabelled_from_bottom(anatomy, orientation):
    anatomy = reorient_result(anatomy, orientation)
    discs = anatomy.discs
    expected = map_label_values(anatomy.label_volume, {124: 1, 123: 2, 122: 3}).voxels
    np.testing.assert_array_equal(discs.labels, expected, strict=True)
    assert (discs.structure, discs.levels) == ("disc", ("L5-S1", "L4-L5", "L3-L4"))
    assert (discs.doubt, discs.level_confidences) == (0.25, (0.99, 0.95, None))
    assert [(flag.code, flag.labels) for flag in discs.flags] == [("whole_scan", ()), ("on_disc", (3,))]


def test_withheld_levels_and_absent_structure():
    anatomy = make_anatomy(map_label_values(make_spine_labels(), {24: 151, 23: 23, 22: 152}))
    assert anatomy.vertebrae.levels == (None, "L4", None)
    assert anatomy.label_names == {23: "L4", 151: "vertebra 1", 152: "vertebra 2"}
    assert anatomy.discs is None


def test_empty_anatomy(tmp_path):
    anatomy = make_anatomy(map_label_values(make_spine_labels(), {}))
    assert (anatomy.label_names, anatomy.vertebrae, anatomy.discs) == ({}, None, None)
    assert anatomy.compute_alignment().cobb_degrees is None
    assert anatomy.plot(measurements=True).height > 0
    assert anatomy.save(tmp_path / "empty.seg.nrrd")[0].is_file()


def test_measurements_are_computed_once(anatomy, measure_calls):
    discs, vertebrae = anatomy.discs.measurements(), anatomy.vertebrae.measurements()
    assert anatomy.compute_alignment() is anatomy.measurements().alignment
    assert len(measure_calls) == 1
    assert [(disc.label, disc.level) for disc in discs] == [(1, "L5-S1"), (2, "L4-L5"), (3, "L3-L4")]
    assert [disc.height_mm for disc in discs] == pytest.approx([9] * 3, abs=0.5)
    assert [record.level for record in vertebrae] == ["L5", "L4", "L3"]
    assert ["on_disc" in disc.flags for disc in discs] == [False, False, True]


def test_lazy_label_map_gives_same_measurements_after_pickling(anatomy):
    only_discs = replace(anatomy, labels=anatomy.labels * (anatomy.labels > 100))
    discs = select_structure(only_discs, "disc", partial(np.copy, anatomy.labels))
    assert "labels" not in vars(discs._selection.source)
    expected = pickle.loads(pickle.dumps(anatomy)).discs.measurements()
    assert pickle.loads(pickle.dumps(discs)).measurements() == expected
    assert all(disc.canal_diameter_mm for disc in expected)


def test_edited_disc_labels_are_measured_again(anatomy):
    discs = anatomy.discs
    assert len(discs.measurements()) == 3
    discs.labels[discs.labels == 3] = 0
    assert [disc.level for disc in discs.measurements()] == ["L5-S1", "L4-L5"]


def test_dicom_segments_have_coded_levels(anatomy, tmp_path):
    highdicom = pytest.importorskip("highdicom")
    scan = read(save_slices(make_slices(anatomy.scan), tmp_path / "series"))
    labels = anatomy.label_volume.reoriented(scan.orientation).voxels
    replace(anatomy, labels=labels, scan=scan).save(tmp_path / "spine.dcm")
    segments = highdicom.seg.segread(tmp_path / "spine.dcm").SegmentSequence
    codes = {item.SegmentLabel: item.SegmentedPropertyTypeCodeSequence[0].CodeValue for item in segments}
    assert list(codes) == list(anatomy.label_names.values())
    assert (codes["L4"], codes["L4-L5"], codes["canal"]) == ("11994002", "84020006", "61853006")
