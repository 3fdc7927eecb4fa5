"""Cohorts of phantoms with the released models."""

import re

import nibabel
import numpy as np
import pytest

import spinezoo
from cohort_fakes import edit_mask, read_table
from spinezoo import segment_cohort
from spinezoo.io.writing import write_volume


@pytest.fixture(scope="module")
def mri():
    return spinezoo.make_phantom(spacing=(4.4, 1.2, 1.2), field_of_view=(66, 240, 140)).scan


def test_anatomy_cohort_of_ct_and_mri(mri, tmp_path):
    def remove_highest_vertebra(voxels):
        voxels[voxels == int(vertebrae[-1]["label"])] = 0

    ct = spinezoo.make_phantom("CT", spacing=(2, 2, 2), field_of_view=(110, 220, 140)).scan
    for name, scan in (("ct", ct), ("mri", mri)):
        write_volume(scan, tmp_path / "in" / f"{name}.nii")
    output = tmp_path / "out"
    cohort = segment_cohort("anatomy", tmp_path / "in", output)

    assert [(row["modality"], row["weights"]) for row in read_table(output / "scans.csv")] == [
        ("CT", "spine-ct"),
        ("MR", "ivd-mri"),
    ]
    assert [(row["scan"], row["sequence"]) for row in read_table(output / "alignment.csv")] == [
        ("ct", ""),
        ("mri", "T2"),
    ]
    assert re.search(r'^ *124 .*"L5-S1"$', (output / "labels.txt").read_text(), re.MULTILINE)
    expected = spinezoo.segment_anatomy(tmp_path / "in" / "mri.nii")
    assert np.array_equal(nibabel.load(cohort.scans[1].mask).dataobj, expected.labels)
    discs = [row for row in read_table(output / "discs.csv") if row["scan"] == "mri"]
    assert len(discs) >= 4
    assert [(int(row["label"]), float(row["visible_volume_mm3"])) for row in discs] == [
        (disc.label, round(disc.visible_volume_mm3, 3)) for disc in expected.measurements().discs
    ]
    vertebrae = [row for row in read_table(output / "vertebrae.csv") if row["scan"] == "ct"]
    assert sum(row["core_hu"] != "" for row in vertebrae) >= 3

    edit_mask(cohort.scans[0].mask, remove_highest_vertebra)
    cohort = segment_cohort("anatomy", tmp_path / "in", output)
    assert [(scan.edited, scan.reused) for scan in cohort.scans] == [(True, False), (False, True)]
    remaining = [row for row in read_table(output / "vertebrae.csv") if row["scan"] == "ct"]
    assert [row["label"] for row in remaining] == [row["label"] for row in vertebrae[:-1]]


def test_ivd_cohort_ranks_noise_first_and_measures_edit_in_context(mri, tmp_path):
    def remove_highest_disc(voxels):
        voxels[voxels == voxels.max()] = 0

    noise = np.random.default_rng(0).normal(0, 3 * mri.voxels.std(), mri.shape)
    write_volume(mri, tmp_path / "in" / "clean.nii")
    write_volume(mri.with_voxels(np.abs(mri.voxels + noise)), tmp_path / "in" / "noisy.nii")
    cohort = segment_cohort("ivd", tmp_path / "in", tmp_path / "out")
    assert [scan.name for scan in cohort.ranked] == ["noisy", "clean"]
    generated = cohort.scans[0]
    expected = spinezoo.segment_ivd(tmp_path / "in" / "clean.nii")
    assert np.array_equal(nibabel.load(generated.mask).dataobj, expected.labels)

    edit_mask(generated.mask, remove_highest_disc)
    edited = segment_cohort("ivd", tmp_path / "in", tmp_path / "out").scans[0]
    assert (edited.edited, edited.sequence) == (True, "T2")
    for column in ("label", "level", "height_mm", "slip_mm", "canal_diameter_mm", "relative_signal"):
        values = [row[column] for row in edited.measurements]
        assert values == pytest.approx([row[column] for row in generated.measurements[:-1]], abs=0.02)
    assert any(row["canal_diameter_mm"] for row in edited.measurements)
