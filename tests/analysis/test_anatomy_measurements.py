import json
from dataclasses import asdict, replace

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from spinezoo import Alignment, Flag, Volume, make_phantom
from spinezoo.analysis.anatomy_measurements import measure_anatomy
from spinezoo.analysis.height_loss import compute_height_loss
from spinezoo.imaging.volume import Provenance

HEIGHTS = ("anterior_height_mm", "middle_height_mm", "posterior_height_mm")
LUMBAR_LEVELS = ("L5", "L4", "L3", "L2", "L1")


def measure_phantom(phantom, labels=None, scan=None, flags=()):
    scan = scan or phantom.scan
    return measure_anatomy(
        scan.with_voxels(phantom.anatomy_labels if labels is None else labels), scan, flags
    )


def index_by_level(records):
    return {record.level: record for record in records}


def measure_blocks(labels):
    """Measure `labels`, whose 0.5 mm voxels have axes right, anterior and superior, over a blank scan."""
    volume = Volume(labels, np.diag([2, 0.5, 0.5, 1]))
    return measure_anatomy(volume, volume.with_voxels(np.zeros(labels.shape)))


def make_block_spine():
    """Return bodies of 44 x 32 x 26 mm (L3 to L1), discs 8 mm high, and a canal of 20 x 12 mm."""
    labels = np.zeros((40, 160, 230), np.uint8)
    for index in range(3):
        bottom = 20 + 68 * index
        labels[9:31, 70:134, bottom : bottom + 52] = 22 - index
        if index:
            labels[9:31, 70:134, bottom - 16 : bottom] = 122 - index
    labels[15:25, 40:64] = 61
    return labels


@pytest.fixture(scope="module")
def mri():
    return make_phantom(
        spacing=(4.4, 0.8, 0.8),
        field_of_view=(110, 230, 130),
        centre="L3",
        tilt=(7, -6, 4),
        fractures={"L2": 0.35},
        slips={"L4-L5": 6},
        canal_scales={"L3-L4": 0.5},
        scoliosis_degrees=14,
    )


@pytest.fixture(scope="module")
def measured_mri(mri):
    return measure_phantom(mri)


@pytest.fixture(scope="module")
def ct():
    return make_phantom(
        "CT",
        spacing=(2.5, 1.2, 1.2),
        field_of_view=(110, 460, 150),
        centre="T12",
        tilt=(-4, 8, 3),
        seed=1,
        highest_level="T4",
        slips={"L5-S1": 5},
        scoliosis_degrees=-12,
    )


@pytest.fixture(scope="module")
def measured_ct(ct):
    return measure_phantom(ct)


def test_block_spine_dimensions():
    measured = measure_blocks(make_block_spine())
    assert [record.level for record in measured.vertebrae] == ["L3", "L2", "L1"]
    l2 = measured.vertebrae[1]
    assert [getattr(l2, name) for name in HEIGHTS] == pytest.approx([26] * 3, abs=0.1)
    assert l2.body_centroid_mm == pytest.approx((39, 50.75, 56.75), abs=0.8)
    assert l2.axial_slice_index == pytest.approx(113.5, abs=2)
    assert (l2.height_loss_fraction, l2.genant_grade) == (pytest.approx(0, abs=0.01), 0)
    for disc in measured.discs:
        assert (disc.canal_diameter_mm, disc.slip_mm) == pytest.approx((12, 0), abs=0.1)
        assert disc.canal_area_mm2 == pytest.approx(240, abs=1)
    assert measured.alignment.cobb_degrees == pytest.approx(0, abs=0.1)


def test_block_spine_with_wedge_fracture_and_slip():
    labels = make_block_spine()
    _, y, z = np.indices(labels.shape) + 0.5
    labels[(labels == 21) & (z > 140 - 16 * (y - 70) / 64)] = 0  # 8 mm lower at the anterior wall
    labels[:, :, :72] = np.roll(labels[:, :, :72], -8, axis=1)  # L2 lies 4 mm in front of L3
    measured = measure_blocks(labels)
    l2 = measured.vertebrae[1]
    assert [getattr(l2, name) for name in HEIGHTS] == pytest.approx([18, 22, 26], abs=0.3)
    assert (l2.height_loss_fraction, l2.neighbor_height_loss_fraction) == pytest.approx(
        [8 / 26] * 2, abs=0.015
    )
    assert [record.genant_grade for record in measured.vertebrae] == [0, 2, 0]
    assert measured.discs[0].slip_mm == pytest.approx(4, abs=0.3)


@pytest.mark.parametrize(
    ("heights", "neighbors", "grade"),
    [
        ((21, 25, 25), [], 0),
        ((19.5, 25, 25), [], 1),
        ((25, 17, 25), [], 2),
        ((14, 20, 25), [], 3),
        ((17, 17, 17), [(25, 25, 25)] * 2, 2),  # a crush fracture
        ((28, 24, 21), [(28, 25, 28)], 0),  # a normal L5
    ],
)
def test_genant_grade(heights, neighbors, grade):
    assert compute_height_loss(np.array(heights), np.array(neighbors).tolist()).genant_grade == grade


@pytest.mark.parametrize("name", ["mri", "ct"])
def test_phantom_lengths_and_angles(request, name):
    truth, measured = request.getfixturevalue(name).anatomy_truth, request.getfixturevalue(f"measured_{name}")
    vertebrae, discs = index_by_level(measured.vertebrae), list(measured.discs[:5])
    for level in LUMBAR_LEVELS:
        expected = truth.vertebrae[level]
        assert [getattr(vertebrae[level], name) for name in HEIGHTS] == pytest.approx(expected[:3], abs=0.5)
        assert vertebrae[level].body_centroid_mm == pytest.approx(expected.body_centroid_mm, abs=1)
    assert [disc.level for disc in discs] == list(truth.discs)[:5]
    for disc in discs:
        expected = truth.discs[disc.level]
        assert disc.slip_mm == pytest.approx(expected.slip_mm, abs=0.5)
        assert disc.canal_diameter_mm == pytest.approx(expected.canal_diameter_mm, abs=0.5)
        assert disc.canal_area_mm2 == pytest.approx(expected.canal_area_mm2, rel=0.12)
    for name in ("lumbar_lordosis_degrees", "thoracic_kyphosis_degrees", "cobb_degrees"):
        assert getattr(measured.alignment, name) == pytest.approx(getattr(truth, name), abs=1.5)


def test_only_fractured_vertebra_has_genant_grade(measured_mri):
    assert {v.level: v.genant_grade for v in measured_mri.vertebrae if v.genant_grade} == {"L2": 2}


def test_cobb_end_vertebrae_and_convexity(measured_mri, measured_ct):
    for measured, side in ((measured_mri, "left"), (measured_ct, "right")):
        alignment = measured.alignment
        assert (alignment.cobb_upper_vertebra, alignment.cobb_lower_vertebra) == ("L1", "L4")
        assert alignment.cobb_convexity == side
    offsets = [
        index_by_level(measured_ct.vertebrae)[level].body_centroid_mm[0] for level in ("L5", "L2", "T11")
    ]
    assert offsets[1] > (offsets[0] + offsets[2]) / 2 + 2  # The apex lies to the right.


def test_axial_slice_index_follows_array_axes(mri):
    labels = mri.scan.with_voxels(mri.anatomy_labels).reoriented("SAL")
    l3 = index_by_level(measure_anatomy(labels, mri.scan.reoriented("SAL")).vertebrae)["L3"]
    areas = (labels.voxels == 22).sum((1, 2))
    assert np.flatnonzero(areas > areas.max() / 2).mean() == pytest.approx(l3.axial_slice_index, abs=3)


def test_annotations_match_records(measured_mri):
    records = {record.label: record for record in (*measured_mri.vertebrae, *measured_mri.discs)}
    for annotation in measured_mri.annotations:
        owner = records[annotation.labels[0]] if annotation.kind == "length" else measured_mri.alignment
        assert annotation.value == getattr(owner, annotation.name)
        if annotation.kind == "length":
            assert np.linalg.norm(np.subtract(*annotation.segments[0])) == pytest.approx(
                abs(annotation.value)
            )
    expected = {*HEIGHTS, "slip_mm", "canal_diameter_mm", "lumbar_lordosis_degrees", "cobb_degrees"}
    assert {annotation.name for annotation in measured_mri.annotations} == expected
    assert sum(annotation.labels == (123,) for annotation in measured_mri.annotations) == 5
    json.dumps(asdict(measured_mri), allow_nan=False)


def test_lordosis_without_sacrum_uses_lowest_disc(mri, measured_mri):
    measured = measure_phantom(mri, np.where(mri.anatomy_labels == 26, 0, mri.anatomy_labels))
    assert measured.alignment == measured_mri.alignment
    assert [disc.slip_mm is None for disc in measured.discs[:2]] == [True, False]


def test_label_map_with_only_vertebrae(ct, measured_ct):
    measured = measure_phantom(ct, np.where(ct.anatomy_labels < 26, ct.anatomy_labels, 0))
    assert (measured.vertebrae, measured.discs) == (measured_ct.vertebrae, ())
    assert measured.alignment == replace(measured_ct.alignment, lumbar_lordosis_degrees=None)


def test_withheld_levels_keep_lengths_and_cobb_angle(mri, measured_mri):
    table = np.arange(256, dtype=np.uint8)
    table[24:14:-1], table[124:114:-1] = range(151, 161), range(201, 211)
    measured = measure_phantom(mri, table[mri.anatomy_labels])
    assert [disc.slip_mm for disc in measured.discs] == [disc.slip_mm for disc in measured_mri.discs]
    expected = Alignment(cobb_degrees=measured_mri.alignment.cobb_degrees, cobb_convexity="left")
    assert measured.alignment == expected


def test_missing_vertebra_is_not_bridged(mri):
    measured = measure_phantom(mri, np.where(mri.anatomy_labels == 23, 0, mri.anatomy_labels))
    assert index_by_level(measured.vertebrae)["L5"].neighbor_height_loss_fraction is None
    assert [disc.slip_mm is None for disc in measured.discs[:4]] == [False, True, True, False]


@pytest.mark.parametrize("unlabelled_row_count", [0, 2])
def test_truncated_body_is_not_graded(unlabelled_row_count):
    labels = make_block_spine()[:, :, :195]
    labels[:, :, labels.shape[2] - unlabelled_row_count :] = 0
    l1 = measure_blocks(labels).vertebrae[-1]
    assert (l1.level, l1.middle_height_mm, l1.genant_grade, l1.body_centroid_mm) == ("L1", None, None, None)


def test_slab_has_sagittal_lengths_only():
    measured = measure_blocks(make_block_spine()[17:23])
    assert measured.vertebrae[1].middle_height_mm == pytest.approx(26, abs=0.1)
    disc = measured.discs[0]
    assert (disc.canal_diameter_mm, disc.canal_area_mm2) == (pytest.approx(12, abs=0.1), None)
    assert measured.alignment == Alignment()


def test_thick_axial_slices_keep_attenuation_and_slice_index(ct):
    affine = ct.scan.affine @ np.diag([1, 4, 1, 1])
    scan = replace(ct.scan, voxels=ct.scan.voxels[:, ::4], affine=affine)
    measured = measure_phantom(ct, ct.anatomy_labels[:, ::4], scan)
    l3 = index_by_level(measured.vertebrae)["L3"]
    expected_index = np.linalg.solve(affine, [*ct.anatomy_truth.vertebrae["L3"].body_centroid_mm, 1])[1]
    assert l3.axial_slice_index == pytest.approx(expected_index, abs=0.8)
    assert (l3.core_hu, l3.anterior_height_mm, l3.genant_grade) == (pytest.approx(160, abs=10), None, None)
    assert measured.alignment == Alignment()


def test_rows_carry_flags_of_structures_they_use(mri):
    flags = [Flag("whole_scan", ""), Flag("on_l4", "", (23,)), Flag("on_disc", "", (121,))]
    measured = measure_phantom(mri, flags=flags)
    records = (*measured.vertebrae, *measured.discs)
    assert all("whole_scan" in record.flags for record in records)
    assert {record.level for record in records if "on_l4" in record.flags} == {
        "L5",
        "L4",
        "L3",
        "L4-L5",
        "L3-L4",
    }
    assert {record.level for record in records if "on_disc" in record.flags} == {"L2-L3"}
    assert measured.alignment.flags == ("whole_scan", "on_l4")


def test_wrong_orientation_withholds_signed_values(mri, measured_mri):
    measured = measure_phantom(mri, flags=[Flag("wrong_orientation", "")])
    disc, vertebra = measured.discs[1], measured.vertebrae[1]
    assert disc.height_mm == measured_mri.discs[1].height_mm
    assert (disc.wedge_degrees, disc.anterior_height_mm, disc.slip_mm) == (None,) * 3
    assert (vertebra.anterior_height_mm, vertebra.genant_grade) == (None, None)
    assert (measured.alignment, measured.annotations) == (Alignment(flags=("wrong_orientation",)), ())


def test_relative_signal_is_invariant_to_scale_offset_and_padding(mri, measured_mri):
    padding = ((0, 0), (0, 0), (20, 20))
    scan = Volume(np.pad(mri.scan.voxels * 3.0 - 1000, padding), mri.scan.affine)
    measured = measure_phantom(mri, np.pad(mri.anatomy_labels, padding), scan)
    expected = [disc.relative_signal for disc in measured_mri.discs]
    assert all(0.1 < value < 0.4 for value in expected)
    assert [disc.relative_signal for disc in measured.discs] == pytest.approx(expected, abs=1e-6)
    assert measured.sequence == "T2"
    assert measured.fluid_signal == pytest.approx(measured_mri.fluid_signal * 3 - 1000)


@pytest.mark.parametrize(("canal", "marrow"), [(150, 400), (330, 200)], ids=["fatty marrow", "dark marrow"])
def test_t1_is_detected_from_image(mri, canal, marrow):
    labels = mri.anatomy_labels
    image = np.select([labels == 61, labels > 100, labels > 0], [canal, 220, marrow], mri.scan.voxels)
    measured = measure_phantom(mri, scan=Volume(image, mri.scan.affine))
    assert (measured.sequence, measured.fluid_signal) == ("T1", None)
    assert {disc.relative_signal for disc in measured.discs} == {None}


def test_header_sequence_takes_precedence(mri):
    measured = measure_phantom(mri, scan=replace(mri.scan, provenance=Provenance("MR", sequence="T1")))
    assert (measured.sequence, measured.discs[0].relative_signal) == ("T1", None)


def test_ct_has_no_sequence_or_relative_signal(measured_ct):
    assert (measured_ct.sequence, measured_ct.discs[0].relative_signal) == (None, None)


@settings(max_examples=15)
@given(st.integers(0, 1000))
@pytest.mark.filterwarnings("error")
def test_random_crop_gives_finite_values_or_none(mri, seed):
    random = np.random.default_rng(seed)
    box = tuple(slice(*np.sort(random.choice(size + 1, 2, replace=False))) for size in mri.scan.shape)
    labels = mri.anatomy_labels[box] * (random.random(mri.scan.voxels[box].shape) < random.choice([0.7, 1]))
    measured = measure_phantom(mri, labels, mri.scan.cropped(box))
    assert len(measured.vertebrae) + len(measured.discs) == len(set(labels.flat) - {0, 26, 61})
    json.dumps(asdict(measured), allow_nan=False)
