"""Resuming in the output directory of format version 1."""

import json
import shutil

import pytest

import spinezoo
from cohort_fakes import edit_mask, save_numbered_study
from scan_files import zip_directory
from spinezoo import InputError
from spinezoo.cohort import job


def segment_as_empty(scan, weights, **options):
    return spinezoo.Segmentation(scan.voxels.astype("uint8") * 0, scan, "disc")


@pytest.fixture
def version_1(fake, v1_cohorts, monkeypatch):
    fake.input, fake.output = v1_cohorts / "ivd-input", v1_cohorts / "ivd-output"
    monkeypatch.setattr(job, "segment", segment_as_empty)
    return fake


def test_every_replaced_file_is_backed_up(version_1):
    before = version_1.read_outputs()
    cohort = version_1.run_cohort()
    after = version_1.read_outputs()
    assert [(scan.edited, scan.measurements) for scan in cohort.scans] == [(False, ())] * 2
    replaced = {content for name, content in before.items() if after.get(name) != content}
    assert len(replaced) == len(before) - 1  # All but the marker.
    assert {path.read_bytes() for path in cohort.backups} == replaced
    for name in ("scans.csv", "measurements.csv"):
        assert after[name].startswith(before[name].splitlines()[0])
    assert version_1.run_cohort().backups == ()


def test_edited_mask_is_detected_without_digest(version_1):
    def remove_one_voxel(voxels):
        voxels.flat[voxels.argmax()] = 0

    content = edit_mask(version_1.output / "masks/p1.nii.gz", remove_one_voxel)
    for _ in range(2):
        edited, replaced = version_1.run_cohort().scans
        assert (edited.edited, len(edited.measurements), replaced.edited) == (True, 5, False)
        assert edited.mask.read_bytes() == content


def test_mask_of_failing_scan_is_backed_up(version_1):
    content = (version_1.output / "masks/p1.nii.gz").read_bytes()
    (version_1.input / "p1.nii.gz").write_bytes(b"")
    assert version_1.run_cohort().scans[0].error
    assert content in version_1.read_outputs().values()


def test_other_input_directory_is_refused(version_1, v1_cohorts):
    before = version_1.read_outputs()
    version_1.input = v1_cohorts / "spine-input"
    with pytest.raises(InputError, match="another input directory"):
        version_1.run_cohort()
    assert version_1.read_outputs() == before


def convert_to_version_1(output, version_1_names):
    """Give an output the files, names and record keys that version 1 wrote."""
    keys = ("name", "settings", "input", "series", "flags", "doubt", "measurements")
    for name, old_name in version_1_names.items():
        (output / f"masks/{name}.nii.gz").rename(output / f"masks/{old_name}.nii.gz")
        record = json.loads((output / f"records/{name}.json").read_text()) | {"name": old_name}
        record["settings"]["record_format"] = 1
        for path in output.glob(f"records/{name}.*"):
            path.unlink()
        (output / f"records/{old_name}.json").write_text(json.dumps({key: record[key] for key in keys}))
    for path in output.glob(".spinezoo-*.json"):
        path.unlink()


def test_numbered_studies_keep_names_when_patient_is_added(fake):
    save_numbered_study(fake.input, 1, "m")
    save_numbered_study(fake.input, 2, "n")
    names = {scan.name: f"study-{round(100 * scan.doubt)}" for scan in fake.run_cohort().scans}
    convert_to_version_1(fake.output, names)
    save_numbered_study(fake.input, 3, "a")  # First in file order.
    for _ in range(2):
        numbers = {scan.name: round(100 * scan.doubt) for scan in fake.run_cohort().scans}
        assert (numbers["study-1"], numbers["study-2"], len(numbers)) == (1, 2, 3)


def test_numbered_studies_of_archive_keep_names(fake, tmp_path):
    for number, prefix in enumerate("mno", 1):
        save_numbered_study(tmp_path / "cd", number, prefix)
    fake.input.mkdir()
    shutil.move(zip_directory(tmp_path / "cd"), fake.input)
    names = {scan.name: f"cd-{round(100 * scan.doubt)}" for scan in fake.run_cohort().scans}
    convert_to_version_1(fake.output, names)
    for path in fake.output.glob("*/cd-1.*"):  # Version 1 kept nothing of a failed study.
        path.unlink()
    numbers = {scan.name: round(100 * scan.doubt) for scan in fake.run_cohort().scans}
    assert (numbers["cd-2"], numbers["cd-3"], len(numbers)) == (2, 3, 3)
