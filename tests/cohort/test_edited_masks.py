"""Edited masks are kept, marked and measured."""

import shutil
from pathlib import Path

import numpy as np
import pytest

import spinezoo
from cohort_fakes import edit_mask, save_disc_model, save_numbered_scan, segment_by_threshold
from scan_files import save_scan
from spinezoo.cohort import job


def halve_lowest_disc(voxels):
    voxels[:, :, 7:9] = 0


@pytest.fixture
def mask(fake):
    """The generated mask of the only scan, which has a flag."""
    save_numbered_scan(fake.input / "a.nii", 60)
    return fake.run_cohort().scans[0].mask


def test_edited_mask_is_measured_once(fake, mask):
    content = edit_mask(mask, halve_lowest_disc)
    for is_reused in (False, True):
        (scan,) = fake.run_cohort().scans
        assert (scan.edited, scan.reused, scan.status) == (True, is_reused, "flagged")
        rows = fake.read_rows("measurements.csv")
        assert [(row["level"], row["volume_mm3"], row["edited"]) for row in rows] == [
            ("L5-S1", "3840.0", "True"),
            ("", "7680.0", "True"),
        ]
        assert (fake.read_rows()[0]["edited"], mask.read_bytes()) == ("True", content)


def test_edited_mask_survives_other_weights_and_options(fake, mask):
    content = edit_mask(mask, halve_lowest_disc)
    save_disc_model(fake.weights, seed=1)
    assert fake.run_cohort().scans[0].edited
    assert fake.run_cohort(check=False).scans[0].edited
    shutil.rmtree(fake.output / "records")
    assert fake.run_cohort().scans[0].edited
    assert mask.read_bytes() == content


@pytest.mark.parametrize(
    ("change_input", "status", "message"),
    [
        (lambda path: path.write_bytes(b""), "failed", "empty"),
        (lambda path: (path.unlink(), path.symlink_to("unmounted")), "failed", "cannot be read"),
        (lambda path: save_numbered_scan(path, 61), "failed", "has changed since"),
        (lambda path: path.rename(path.with_name("b.nii")), "skipped", "no longer in the input directory"),
    ],
)
def test_edited_mask_survives_input_change(fake, mask, change_input, status, message):
    content = edit_mask(mask, halve_lowest_disc)
    change_input(fake.input / "a.nii")
    for _ in range(2):
        fake.run_cohort()
        row = fake.read_rows()[0]
        assert [row[column] for column in ("status", "edited", "mask")] == [status, "True", "masks/a.nii.gz"]
        assert message in row["error"] + row["skip_reason"]
        assert mask.read_bytes() == content


def test_edited_mask_applies_to_recompressed_scan(fake, mask):
    edit_mask(mask, halve_lowest_disc)
    (fake.input / "a.nii").unlink()
    save_numbered_scan(fake.input / "a.nii.gz", 60)
    (scan,) = fake.run_cohort().scans
    assert (scan.edited, scan.measurements[0]["volume_mm3"]) == (True, 3840)


def test_edit_during_inference_is_kept(fake, mask, monkeypatch):
    def edit_and_segment(*arguments, **options):
        contents.append(edit_mask(mask, halve_lowest_disc))
        return segment_by_threshold(*arguments, **options)

    contents = []
    monkeypatch.setattr(job, "segment", edit_and_segment)
    (scan,) = fake.run_cohort(check=False).scans
    assert (scan.edited, scan.measurements[0]["volume_mm3"], [mask.read_bytes()]) == (True, 3840, contents)


def test_interrupt_before_mask_rename_leaves_mask_generated(fake, mask, monkeypatch):
    def replace_unless_mask(path, target):
        if target == mask:
            raise KeyboardInterrupt
        return replace(path, target)

    def segment_one_disc(scan, *arguments, **options):
        result = segment_by_threshold(scan, *arguments, **options)
        result.labels[result.labels == 2] = 0
        return result

    replace = Path.replace
    monkeypatch.setattr(job, "segment", segment_one_disc)
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(Path, "replace", replace_unless_mask)
        fake.run_cohort(check=False)
    (scan,) = fake.run_cohort(check=False).scans
    assert (scan.edited, scan.reused, spinezoo.read(mask).voxels.max()) == (False, False, 1)


def test_deleting_or_restoring_mask_undoes_edit(fake, mask):
    original = mask.read_bytes()
    for undo in (mask.unlink, lambda: mask.write_bytes(original)):
        edit_mask(mask, halve_lowest_disc)
        fake.run_cohort()
        undo()
        (scan,) = fake.run_cohort().scans
        assert (scan.edited, scan.measurements[0]["volume_mm3"], mask.read_bytes()) == (False, 7680, original)


def test_edited_mask_in_other_format_and_axis_order(fake, mask):
    labels = spinezoo.read(mask)
    halve_lowest_disc(voxels := np.array(labels.voxels))
    corrected = save_scan(labels.with_voxels(voxels).reoriented("LIP"), mask.with_name("a.seg.nrrd"))
    (scan,) = fake.run_cohort().scans
    assert (scan.mask, scan.measurements[0]["volume_mm3"]) == (corrected, 3840)
    edit_mask(mask, halve_lowest_disc)
    assert "several edited masks" in fake.run_cohort().scans[0].error


@pytest.mark.parametrize("content", [b"not an image", None])
def test_unusable_edited_mask_fails_its_scan(fake, mask, content):
    if content:
        mask.write_bytes(content)
    else:
        save_scan(spinezoo.read(mask).cropped(np.s_[:8, :, :]).reoriented("LPS"), mask)
    content = mask.read_bytes()
    assert "masks/a.nii.gz cannot be measured" in fake.run_cohort().scans[0].error
    assert mask.read_bytes() == content


def test_added_lowest_disc_withholds_levels_until_overridden(fake, mask):
    def add_lowest_disc(voxels):
        voxels[3:13, 6:18, 1:3] = 3

    edit_mask(mask, add_lowest_disc)
    rows = fake.run_cohort().scans[0].measurements
    assert {(row["level"], row["flags"]) for row in rows} == {(None, "unnamed_after_edit")}
    (fake.output / "overrides.csv").write_text("scan,lowest_level\na,L5-S1")
    (scan,) = fake.run_cohort().scans
    assert {row["label"]: row["level"] for row in scan.measurements} == {3: "L5-S1", 1: "L4-L5", 2: "L3-L4"}
    assert scan.status == "ok"
