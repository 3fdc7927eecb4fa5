"""Reading label maps onto a scan's grid, and recognising them by content."""

import numpy as np
import pytest

from scan_files import make_noise_volume, save_scan
from spinezoo import InputError, Volume, evaluate, make_phantom
from spinezoo.imaging.label_map import is_label_map
from spinezoo.io.masks import is_label_map_file, read_label_map

SCAN = make_noise_volume((8, 12, 14))
LABELS = np.zeros(SCAN.shape, np.uint8)
LABELS[2:5, 3:9, 2:5], LABELS[2:6, 3:9, 5:8], LABELS[3:6, 4:8, 8:11] = 1, 2, 3
BOX = np.s_[2:6, 3:9, 2:11]


def write_slicer_file(path, layers, segments=(), box=BOX, shift=0):
    """Write `box` of `layers` as 3D Slicer does. `segments` are (name, layer, value) tuples."""
    lps_affine = np.diag([-1.0, -1, 1, 1]) @ SCAN.cropped(box).affine
    lps_affine[:, 3] += shift * lps_affine[:, 0]
    *directions, origin = (f"({','.join(map(str, column))})" for column in lps_affine[:3].T.tolist())
    voxels = np.stack([layer[box] for layer in layers]).astype(np.uint8)
    fields = [
        "NRRD0004\ntype: unsigned char\ndimension: 4\nspace: left-posterior-superior",
        f"sizes: {' '.join(map(str, voxels.shape))}\nspace directions: none {' '.join(directions)}",
        f"kinds: list domain domain domain\nencoding: raw\nspace origin: {origin}",
    ]
    for index, values in enumerate(segments):
        pairs = zip(("Name", "Layer", "LabelValue"), values, strict=False)
        fields += [f"Segment{index}_{key}:={value}" for key, value in pairs]
    path.write_bytes("\n".join([*fields, "\n"]).encode() + voxels.tobytes("F"))
    return path


def test_mask_sources(tmp_path):
    mask = SCAN.with_voxels(LABELS + np.float32(0.001)).reoriented("PIL")
    for source in (LABELS.astype(int), mask, save_scan(mask, tmp_path / "mask.nii")):
        volume = read_label_map(source, SCAN)
        np.testing.assert_array_equal(volume.voxels, LABELS, strict=True)
    assert np.unique(read_label_map(LABELS, SCAN, values=[3, 300]).voxels).tolist() == [0, 3]


@pytest.mark.parametrize(
    ("source", "cause"),
    [
        (LABELS.T, "has the shape"),
        (LABELS / 2, "fractions"),
        (SCAN, "looks like a scan"),
        (SCAN.with_voxels(LABELS).cropped(BOX), "another grid"),
    ],
)
def test_invalid_masks(source, cause):
    with pytest.raises(InputError, match=cause):
        read_label_map(source, SCAN)


@pytest.mark.parametrize(
    ("layers", "segments"),
    [
        ([LABELS], [("L5", 0, 1), ("L4", 0, 2), ("L3", 0, 3)]),
        ([LABELS * (LABELS < 3), LABELS == 3], [("L5", 0, 1), ("L4", 0, 2), ("L3", 1, 1)]),
        ([np.equal(LABELS, value) for value in (1, 2, 3)], [("L5",), ("L4",), ("L3",)]),
    ],
)
def test_slicer_layers_and_cropped_extent(tmp_path, layers, segments):
    path = write_slicer_file(tmp_path / "case.seg.nrrd", layers, segments)
    scan = SCAN.reoriented("PIL")
    volume = read_label_map(path, scan)
    np.testing.assert_array_equal(volume.voxels, SCAN.with_voxels(LABELS).reoriented("PIL").voxels)
    assert volume.provenance.segment_names == {1: "L5", 2: "L4", 3: "L3"}
    assert is_label_map_file(path)


def test_overlapping_segments(tmp_path):
    layers, segments = [LABELS == 2, LABELS > 0], [("L4", 0, 1), ("spine", 1, 1)]
    path = write_slicer_file(tmp_path / "case.nrrd", layers, segments)
    merged = read_label_map(path, SCAN)
    np.testing.assert_array_equal(merged.voxels, np.select(layers, [1, 2]))
    assert [flag.code for flag in merged.provenance.flags] == ["overlapping_segments"]
    np.testing.assert_array_equal(read_label_map(path, SCAN, values=[2]).voxels > 0, LABELS > 0)


@pytest.mark.parametrize(("shift", "cause"), [(0.5, "origin"), (3, "outside")])
def test_misplaced_slicer_file(tmp_path, shift, cause):
    with pytest.raises(InputError, match=cause):
        read_label_map(write_slicer_file(tmp_path / "case.seg.nrrd", [LABELS], shift=shift), SCAN)


def test_evaluate_cropped_files(tmp_path):
    whole = write_slicer_file(tmp_path / "whole.seg.nrrd", [LABELS])
    lowest = write_slicer_file(tmp_path / "lowest.seg.nrrd", [LABELS], box=np.s_[2:5, 3:9, 2:5])
    expected = evaluate(LABELS, LABELS == 1, spacing=SCAN.spacing).dice
    for pair in [(whole, lowest), (lowest, whole), (SCAN.with_voxels(LABELS), lowest)]:
        assert evaluate(*pair).dice == expected


@pytest.mark.parametrize("modality", ["MR", "CT"])
def test_label_map_content(tmp_path, modality):
    phantom = make_phantom(modality, spacing=(4, 2, 2), field_of_view=(60, 140, 120))
    voxels = phantom.scan.voxels.astype(float)
    eight_bit = ((voxels - voxels.min()) / np.ptp(voxels) * 255).astype(np.uint8)
    for mask in (phantom.labels, (phantom.labels > 0) * 255.0):
        assert is_label_map(mask)
    for image in (voxels, eight_bit, eight_bit.repeat(2, 1).repeat(2, 2), eight_bit * 0, eight_bit / 255):
        assert not is_label_map(image)
    assert is_label_map_file(save_scan(Volume(phantom.labels, np.eye(4)), tmp_path / "p1.nii"))
