"""Modality detection, and validation of a scan before inference."""

import numpy as np
import pytest

from spinezoo import InputError, Volume, make_phantom, read
from spinezoo.imaging.checks import check_scan, detect_modality
from spinezoo.imaging.volume import Provenance


def make_scan_without_modality(modality):
    scan = make_phantom(modality, spacing=(4, 2, 2)).scan
    return Volume(scan.voxels.astype(np.float32), scan.affine)


@pytest.fixture(scope="module")
def scans():
    return {modality: make_scan_without_modality(modality) for modality in ("MR", "CT")}


def get_flag_codes(scan, modality, transform=np.asarray):
    return [flag.code for flag in check_scan(scan.with_voxels(transform(scan.voxels)), modality)]


def normalize_range(voxels):
    return (voxels - voxels.min()) / np.ptp(voxels)


def scale_like_spider(voxels):
    return normalize_range(voxels) * 4096 - 1000


def add_outliers(voxels, *values):
    voxels = voxels.copy()
    voxels.flat[::4999] = np.resize(values, voxels.flat[::4999].shape)
    return voxels


@pytest.mark.parametrize(
    ("modality", "transform"),
    [
        ("MR", scale_like_spider),
        ("MR", lambda v: np.pad(scale_like_spider(v), 30)),
        ("MR", lambda v: v * 1e-9),
        ("MR", lambda v: v * 1e9),
        ("MR", lambda v: v - 1000),
        ("MR", lambda v: (v - v.mean()) / v.std()),
        ("MR", lambda v: (normalize_range(v) * 255).astype(np.uint8)),
        ("MR", lambda v: add_outliers(v, np.nan, np.inf, -np.inf, 1e9)),
        ("MR", lambda v: v[9:10]),
        ("CT", lambda v: np.pad(v, 30, constant_values=-2048)),
        ("CT", lambda v: np.pad(v, 30, constant_values=-3024)),
        ("CT", lambda v: np.pad(v, 30)),
        ("CT", lambda v: add_outliers(v, 30000, np.nan)),
        ("CT", lambda v: v[8:22, 50:100, 15:55]),
    ],
)
def test_valid_intensities(scans, modality, transform):
    assert get_flag_codes(scans[modality], modality, transform) == []
    assert detect_modality(scans[modality].with_voxels(transform(scans[modality].voxels))) == modality


@pytest.mark.parametrize(
    ("given", "transform", "expected", "cause"),
    [
        ("CT", normalize_range, "CT", "scaled to 0-1"),
        ("CT", lambda v: normalize_range(v) * 255, "CT", "0-255"),
        ("CT", lambda v: v + 1024, "CT", "offset by 1024"),
        ("CT", lambda v: np.pad(v + 1024, 20, constant_values=-2000), "CT", "offset by 1024"),
        ("CT", np.asarray, "MR", "looks like CT.*segment_spine.*check=False"),
        ("MR", np.asarray, "CT", "looks like MRI.*segment_ivd.*check=False"),
        ("MR", scale_like_spider, "CT", "looks like MRI"),
        ("MR", np.ones_like, "MR", "constant"),
        ("MR", np.zeros_like, None, "constant"),
        ("CT", lambda v: v * np.nan, "CT", "NaN"),
    ],
)
def test_invalid_intensities(scans, given, transform, expected, cause):
    with pytest.raises(InputError, match=cause):
        get_flag_codes(scans[given], expected, transform)


@pytest.mark.parametrize(
    ("given", "transform", "expected", "code"),
    [
        ("CT", lambda v: v + 1024, "MR", "unusual_intensities"),
        ("CT", lambda v: v[8:22, 50:100, 15:55], "MR", "unusual_intensities"),
        ("CT", lambda v: v.clip(-160, 240), "CT", "unusual_intensities"),
        ("MR", lambda v: normalize_range(v) * 600 - 100, "CT", "unusual_intensities"),
        ("MR", lambda v: v > v.mean(), "MR", "few_values"),
        ("MR", lambda v: v[:5, 60:75, 30:45], "MR", "small_field"),
    ],
)
def test_ambiguous_intensities(scans, given, transform, expected, code):
    assert get_flag_codes(scans[given], expected, transform) == [code]


def test_dicom_modality_has_priority(scans):
    ct_like_mri = Volume(scans["CT"].voxels, scans["CT"].affine, Provenance("MR"))
    assert get_flag_codes(ct_like_mri, "MR") == get_flag_codes(ct_like_mri, None) == []
    with pytest.raises(InputError, match="is MRI by its DICOM header"):
        check_scan(ct_like_mri, "CT")


def test_thick_axial_mri(scans):
    assert get_flag_codes(Volume(scans["MR"].voxels, np.diag([0.6, 0.6, 4.4, 1])), "MR") == ["not_sagittal"]


def test_real_scan_modality(data):
    for directory in [*data.glob("ct/*/train"), *data.glob("mri/*/validation")]:
        modality, other_modality = ("CT", "MR") if directory.parts[-3] == "ct" else ("MR", "CT")
        for path in sorted(directory.glob("*_image.nii.gz"))[:2]:
            scan = read(path)
            assert scan.provenance.flags + check_scan(scan, modality) == (), path
            assert detect_modality(scan) == modality, path
            try:
                assert get_flag_codes(scan, other_modality) == ["unusual_intensities"], path
            except InputError as refusal:
                assert "looks like" in str(refusal)


def test_undetermined_modality(scans):
    ct = scans["CT"]
    assert detect_modality(ct.with_voxels(ct.voxels + 1024)) is None
    assert detect_modality(ct.with_voxels(np.ones_like(ct.voxels))) is None
    assert detect_modality(Volume(ct.voxels, ct.affine, Provenance("PT"))) is None
