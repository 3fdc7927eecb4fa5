import json
from dataclasses import asdict, replace

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays

from spinezoo import InputError, Volume, make_phantom, read
from spinezoo.analysis.measurements import measure
from spinezoo.imaging.volume import Provenance

HEIGHTS = ("height_mm", "anterior_height_mm", "middle_height_mm", "posterior_height_mm")


def measure_blank_scan(labels, spacing=(1, 1, 1), structure="disc"):
    """Measure `labels`, whose axes are right, anterior and superior, over a blank scan."""
    return measure(labels, Volume(np.zeros(labels.shape), np.diag([*spacing, 1.0])), structure)


def make_block():
    labels = np.zeros((60, 40, 20), np.uint8)
    labels[5:53, 4:36, 6:14] = 1
    return labels


@pytest.fixture(scope="module")
def two_discs():
    return make_phantom(spacing=(2.4, 0.7, 0.7), field_of_view=(72, 70, 120), centre="L5", tilt=(4, 7, -5))


@pytest.fixture(scope="module")
def ct():
    return make_phantom(
        "CT", spacing=(1.2, 2, 1.2), field_of_view=(110, 90, 120), centre="L3", tilt=(8, 5, 0)
    )


def test_block_dimensions():
    (disc,) = measure_blank_scan(make_block())
    assert disc.centroid_mm == (28.5, 19.5, 9.5)
    assert disc.volume_mm3 == disc.visible_volume_mm3 == 48 * 32 * 8
    assert [getattr(disc, name) for name in HEIGHTS] == pytest.approx([8] * 4, abs=0.01)
    assert (disc.width_mm, disc.depth_mm, disc.wedge_degrees) == pytest.approx((48, 32, 0), abs=0.4)
    assert (disc.truncated, disc.level, disc.relative_signal) == (False, None, None)
    assert json.loads(json.dumps(asdict(disc)))["label"] == 1


def test_end_plate_notch_is_preserved():
    labels = make_block()
    labels[:, 16:24, 11:] = 0
    (disc,) = measure_blank_scan(labels)
    assert disc.middle_height_mm == pytest.approx(8 - 3 * 8 / (0.8 * 32 / 3), abs=0.4)
    assert disc.anterior_height_mm == pytest.approx(8, abs=0.3)


@pytest.mark.parametrize(
    ("spacing", "tilt", "seed"),
    [
        ((2.4, 0.7, 0.7), (0, 0, 0), 0),
        ((2.4, 0.7, 0.7), (-10, 12, 8), 1),
        ((4.4, 0.6, 0.6), (0, 0, 0), 2),
        ((4.4, 0.6, 0.6), (15, -8, 5), 3),
    ],
)
def test_phantom_disc_geometry(spacing, tilt, seed):
    phantom = make_phantom(
        spacing=spacing, tilt=tilt, seed=seed, field_of_view=(80, 120, 130), centre="L4-L5"
    )
    pairs = [
        p
        for p in zip(measure(phantom.labels, phantom.scan), phantom.truth, strict=True)
        if not p[0].truncated
    ]
    assert len(pairs) >= 3
    for disc, truth in pairs:
        for name in HEIGHTS:
            assert getattr(disc, name) == pytest.approx(getattr(truth, name), abs=0.3)
        assert disc.volume_mm3 == pytest.approx(truth.volume_mm3, rel=0.03)
        assert disc.wedge_degrees == pytest.approx(truth.wedge_degrees, abs=1)
        assert disc.depth_mm == pytest.approx(truth.depth_mm, abs=1)
        assert disc.width_mm == pytest.approx(truth.width_mm, abs=spacing[0])
        assert disc.centroid_mm == pytest.approx(truth.centroid_mm, abs=0.6)


@pytest.mark.parametrize("width_mm", [2, 12, 26])
def test_slab_has_heights_but_no_width_or_volume(width_mm):
    phantom = make_phantom(spacing=(2, 0.6, 0.6), field_of_view=(width_mm, 70, 120), centre="L5")
    for disc, truth in zip(measure(phantom.labels, phantom.scan), phantom.truth, strict=True):
        assert (disc.truncated, disc.width_mm, disc.volume_mm3) == (True, None, None)
        assert disc.height_mm == pytest.approx(truth.height_mm, abs=0.3)
        assert disc.wedge_degrees == pytest.approx(truth.wedge_degrees, abs=1)


@pytest.mark.parametrize(
    "view", [np.s_[:, :, :10], np.s_[:, 20:], np.s_[:, :, 9:10], np.s_[:, 20:21], np.s_[45:]], ids=str
)
def test_truncated_midline_has_no_heights(view):
    (disc,) = measure_blank_scan(make_block()[view])
    assert disc.truncated
    assert (disc.height_mm, disc.depth_mm, disc.wedge_degrees, disc.volume_mm3) == (None,) * 4
    assert disc.visible_volume_mm3 == make_block()[view].sum()


def test_blank_padding_counts_as_scan_boundary(two_discs):
    slab, padding = np.s_[11:19], ((5, 5), (0, 0), (0, 0))
    scan = two_discs.scan.with_voxels(np.pad(two_discs.scan.voxels[slab], padding))
    discs = measure(np.pad(two_discs.labels[slab], padding), scan)
    assert [(disc.truncated, disc.width_mm) for disc in discs] == [(True, None)] * 2


def test_thick_axial_slices_withhold_heights():
    (two_mm,), (four_mm,) = (measure_blank_scan(make_block()[:, :, ::n], (1, 1, n)) for n in (2, 4))
    assert two_mm.height_mm == pytest.approx(8, abs=0.05)
    assert (two_mm.anterior_height_mm, two_mm.wedge_degrees, four_mm.height_mm) == (None,) * 3


@settings(max_examples=4)
@given(st.permutations(["RL", "AP", "SI"]), st.tuples(*[st.integers(0, 1)] * 3))
def test_axis_order_invariance(two_discs, ct, axes, flips):
    orientation = "".join(pair[flip] for pair, flip in zip(axes, flips, strict=True))
    for phantom in (two_discs, ct):
        labels = phantom.scan.with_voxels(phantom.labels).reoriented(orientation).voxels.copy()
        reoriented = measure(labels, phantom.scan.reoriented(orientation), phantom.structure)
        for record, expected in zip(
            reoriented, measure(phantom.labels, phantom.scan, phantom.structure), strict=True
        ):
            for name, value in asdict(expected).items():
                if name != "axial_slice_index":
                    assert getattr(record, name) == pytest.approx(value, abs=1e-3)


@pytest.mark.parametrize(("scale", "offset"), [(1, 0), (4, -1000), (0.001, 50)])
def test_relative_signal_is_invariant_to_scale_and_offset(scale, offset):
    labels = make_block()
    image = np.where(labels, 200.0, np.random.default_rng(0).integers(2, size=labels.shape))
    image[20, 20, 10] = np.nan
    scan = Volume(image * scale + offset, np.eye(4))
    (disc,) = measure(labels, scan, levels=["L4-L5"], fluid_signal=800 * scale + offset)
    assert (disc.relative_signal, disc.level) == (pytest.approx(0.25), "L4-L5")


def test_relative_signal_is_none_for_t1_header(two_discs):
    scan = replace(two_discs.scan, provenance=Provenance("MR", sequence="T1"))
    assert [disc.relative_signal for disc in measure(two_discs.labels, scan, fluid_signal=900)] == [None] * 2


@pytest.mark.parametrize("orientation", ["RIA", "RSP", "LSA", "PIR"])
def test_volume_with_other_axis_directions_is_aligned(two_discs, orientation):
    labels = two_discs.scan.with_voxels(two_discs.labels).reoriented(orientation)
    discs = measure(labels, two_discs.scan)
    assert discs == measure(two_discs.labels, two_discs.scan)
    assert discs[0].anterior_height_mm > discs[0].posterior_height_mm + 3


@pytest.mark.parametrize(("axis", "message"), [(1, "head-foot axis"), (2, "front-back axis")])
def test_flipped_array_is_rejected(two_discs, ct, axis, message):
    for phantom in (two_discs, ct):
        with pytest.raises(InputError, match=message):
            measure(np.flip(phantom.labels, axis), phantom.scan, phantom.structure)


def test_volume_on_another_grid_is_rejected(two_discs):
    labels = Volume(two_discs.labels, two_discs.scan.affine + np.eye(4, k=3) * 10)
    with pytest.raises(InputError, match="another grid"):
        measure(labels, two_discs.scan)


def test_vertebra_volume_and_core_attenuation(ct):
    l3 = ct.levels.index("L3")
    vertebra = measure(ct.labels, ct.scan, "vertebra")[l3]
    assert vertebra.volume_mm3 == pytest.approx(ct.truth[l3].volume_mm3, rel=0.03)
    assert vertebra.centroid_mm == pytest.approx(ct.truth[l3].centroid_mm, abs=0.5)
    assert (vertebra.core_hu, vertebra.core_median_hu) == pytest.approx((160, 160), abs=10)
    assert vertebra.core_sd_hu == pytest.approx(np.hypot(15, 0.08 * 160), abs=3)  # noise and texture


@pytest.mark.parametrize(
    ("attenuation", "radius", "is_labelled"), [(3000, 2, True), (3000, 2, False), (1200, 5, True)]
)
def test_metal_or_cement_withholds_core_attenuation(ct, attenuation, radius, is_labelled):
    label = ct.levels.index("L3") + 1
    centroid = ct.anatomy_truth.vertebrae["L3"].body_centroid_mm
    centre = np.linalg.solve(ct.scan.affine, [*centroid, 1])[:3].round().astype(int)
    implant = tuple(slice(index - radius, index + radius) for index in centre)
    image, labels = ct.scan.voxels.copy(), ct.labels.copy()
    image[implant], labels[implant] = attenuation, label * is_labelled
    records = measure(labels, ct.scan.with_voxels(image), "vertebra")
    vertebra = records[label - 1]
    assert (vertebra.core_hu, vertebra.core_median_hu, vertebra.core_sd_hu) == (None,) * 3
    assert [record.label for record in records if "metal_or_cement" in record.flags] == [label]
    assert records[label].core_hu == pytest.approx(160, abs=10)


def test_arch_without_body_has_no_attenuation_or_heights(ct):
    arches = np.s_[:, :, 50:]
    records = measure(ct.labels[arches], ct.scan.cropped(arches), "vertebra")
    assert {(record.core_hu, record.middle_height_mm) for record in records} == {(None, None)}


def test_core_attenuation_requires_hounsfield_units_without_header(two_discs, ct):
    mri_labels = np.where(two_discs.anatomy_labels < 26, two_discs.anatomy_labels, 0)
    mri_records = measure(mri_labels, replace(two_discs.scan, provenance=Provenance()), "vertebra")
    assert {record.core_hu for record in mri_records} == {None}
    ct_records = measure(ct.labels, replace(ct.scan, provenance=Provenance()), "vertebra")
    assert ct_records[ct.levels.index("L3")].core_hu == pytest.approx(160, abs=10)


def test_float_labels_with_gaps():
    labels = make_block() * 300.0
    assert [record.label for record in measure_blank_scan(labels, structure="other")] == [300]
    assert measure_blank_scan(labels * 0) == []


@given(
    arrays(np.uint8, st.tuples(*[st.integers(1, 7)] * 3), elements=st.integers(0, 2)),
    st.tuples(*[st.sampled_from([0.5, 1.5, 6])] * 3),
    st.sampled_from(["disc", "vertebra"]),
)
@pytest.mark.filterwarnings("error")
def test_random_mask_gives_finite_values_or_none(labels, spacing, structure):
    records = measure_blank_scan(np.pad(labels, ((0, 0), (1, 1), (1, 1))), spacing, structure)
    assert len(records) == len(set(labels.flat) - {0})
    json.dumps([asdict(record) for record in records], allow_nan=False)


@pytest.mark.parametrize(
    ("labels", "structure", "message"),
    [
        (make_block().T, "disc", "shape"),
        (make_block() / 2, "disc", "fractions"),
        (make_block(), "rib", "structure"),
    ],
)
def test_invalid_input_is_rejected(labels, structure, message):
    with pytest.raises(InputError, match=message):
        measure(labels, Volume(make_block(), np.eye(4)), structure)


def test_real_disc_dimensions(data):
    labels = read(data / "mri/spider-disc-shapes/002_label.nii.gz")
    for disc in measure(labels.voxels, labels.with_voxels(np.zeros_like(labels.voxels)))[:5]:
        assert 4 < disc.height_mm < 12
        assert 30 < disc.depth_mm < disc.width_mm < 62
        assert disc.volume_mm3 == pytest.approx(
            np.pi / 4 * disc.width_mm * disc.depth_mm * disc.height_mm, rel=0.25
        )
