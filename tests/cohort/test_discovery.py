"""Every input of a cohort is found, or has a row with the reason."""

import errno
import os
import pickle
import shutil
import tarfile
import zipfile

import numpy as np
import pytest

from cohort_fakes import make_numbered_volume, save_numbered_scan, save_numbered_study
from scan_files import (
    assert_same_volume,
    make_mri_study,
    make_noise_volume,
    make_slices,
    save_scan,
    save_slices,
    zip_directory,
)
from spinezoo import InputError
from spinezoo.cohort.discovery import find_inputs

SCAN = make_noise_volume()


def list_names(directory, modality="MR"):
    return [scan.name for scan in find_inputs(directory, modality).scans]


def get_outcomes(fake):
    fake.run_cohort()
    return {row["scan"]: (row["status"], row["error"] + row["skip_reason"]) for row in fake.read_rows()}


def test_files_studies_and_archives(tmp_path):
    for name in ("a.nii.gz", "site 2/b.1.MHD", "twin.nii", "twin.nrrd"):
        save_scan(SCAN, tmp_path / name)
    for dataset in make_mri_study(SCAN):
        save_slices([dataset], tmp_path / "pacs" / "p1" / f"s{dataset.SeriesNumber}", dataset.SOPInstanceUID)
    zip_directory(save_slices(make_mri_study(SCAN), tmp_path / "p2"))
    with tarfile.open(tmp_path / "p3.tar.gz", "w:gz") as archive:
        archive.add(tmp_path / "p2", "p3")
    shutil.rmtree(tmp_path / "p2")

    inventory = pickle.loads(pickle.dumps(find_inputs(tmp_path, "MR")))
    names = [scan.name for scan in inventory.scans]
    assert (names, inventory.rejected) == (
        ["a", "p2", "p3", "pacs/p1", "site 2/b.1", "twin.nii", "twin.nrrd"],
        [],
    )
    for scan in inventory.scans:
        assert_same_volume(scan.read_volume("MR"), SCAN)
        assert all(file.is_file() for file in scan.files)


def test_patients_in_one_directory_or_archive_are_separate(tmp_path):
    for number in (1, 2, 3):
        save_numbered_study(tmp_path / "flat", number, f"{number}_")
    zip_directory(tmp_path / "flat")
    scans = find_inputs(tmp_path, "MR").scans
    assert len({scan.name for scan in scans}) == 6
    assert sorted(scan.read_volume().voxels[0, 0, 0] for scan in scans) == [1, 1, 2, 2, 3, 3]


def test_copies_of_study_are_separate(tmp_path):
    for directory in ("site/p1", "site/p2", "p3"):
        save_slices(make_mri_study(SCAN), tmp_path / directory)
    assert list_names(tmp_path) == ["p3", "site/p1", "site/p2"]


def test_masks_are_recognized_by_content(fake):
    names = ["GT001", "MSK/p1", "MSK_001", "derivatives/p1", "masks/p1", "p1_seg"]
    fake.add_scans(*(f"{name}.nii.gz" for name in names))
    volume = make_numbered_volume(0)
    labels = (volume.voxels > 100).astype(np.uint8)
    save_scan(volume.with_voxels(labels), fake.input / "reader2.nii.gz")
    save_scan(type(volume)(labels, np.eye(4)), fake.input / "no geometry.nii.gz")
    outcomes = get_outcomes(fake)
    reason = ("skipped", "Its voxels are a label map, not a scan.")
    assert outcomes == dict.fromkeys(names, ("ok", "")) | {"reader2": reason, "no geometry": reason}


def test_bids_derivatives_and_other_modalities_are_skipped(tmp_path):
    for name in (
        *("sub-1/anat/sub-1_acq-sag_T2w", "sub-1/ct/sub-1_ct", "sub-1/dwi/sub-1_dwi"),
        *(
            "derivatives/sub-1/anat/sub-1_T2w",
            "derivatives/other",
            "sourcedata/scan",
            ".hidden/scan",
            "._case",
        ),
    ):
        save_scan(SCAN, tmp_path / f"{name}.nii.gz")
    (tmp_path / "dataset_description.json").write_text("{}")
    assert list_names(tmp_path) == ["sub-1/anat/sub-1_acq-sag_T2w"]
    assert list_names(tmp_path, "CT") == ["sub-1/ct/sub-1_ct"]
    assert len(list_names(tmp_path, None)) == 2
    assert list_names(tmp_path / "derivatives") == ["other", "sub-1/anat/sub-1_T2w"]
    assert {record.name for record in find_inputs(tmp_path, "MR").rejected if record.skip_reason} == {
        *("derivatives", "sourcedata", "sub-1/ct/sub-1_ct.nii.gz", "sub-1/dwi/sub-1_dwi.nii.gz")
    }


def test_unusable_inputs_have_rows(fake, monkeypatch):
    def scan_unless_locked(path):
        if str(path).endswith("locked"):
            raise PermissionError(errno.EACCES, "Permission denied", path)
        return scandir(path)

    fake.add_scans("a.nii", "locked/b.nii")
    for name in ("p2.mnc", "p3.img", "notes.xyz", "README.md", *(f"slice{n}.png" for n in range(9))):
        (fake.input / name).write_text("content")
    (fake.input / "p4").symlink_to(fake.input / "unmounted")
    with zipfile.ZipFile(fake.input / "p5.zip", "w") as archive:
        archive.write(save_numbered_scan(fake.input / ".hidden.nii", 1), "Erika.nii")
    scandir = os.scandir
    monkeypatch.setattr(os, "scandir", scan_unless_locked)

    outcomes = get_outcomes(fake)
    expected = {
        "*.png": ("skipped", "9 files"),
        "a": ("ok", ""),
        "locked": ("failed", "Permission denied"),
        "notes.xyz": ("skipped", "Neither"),
        "p2.mnc": ("failed", "MINC"),
        "p3.img": ("failed", "without a header"),
        "p4": ("failed", "link"),
        "p5.zip": ("failed", "Unpack"),
    }
    assert list(outcomes) == list(expected)
    for name, (status, reason) in expected.items():
        assert (outcomes[name][0], reason in outcomes[name][1]) == (status, True), name


def test_damaged_scans_are_listed_and_raise_when_read(tmp_path):
    (tmp_path / "empty.nii").touch()
    (tmp_path / "link.nii.gz").symlink_to(tmp_path / "not fetched")
    (tmp_path / "broken.zip").write_text("PK")
    for directory, count in (("cut", 10), ("single", 1)):
        path = save_slices(make_slices(SCAN)[:count], tmp_path / directory) / "000.dcm"
        path.write_bytes(path.read_bytes()[:300])
    causes = {"broken": "zip", "cut": "000.dcm", "empty": "empty", "link": "exist", "single": "truncated"}
    assert list_names(tmp_path) == list(causes)
    for scan in find_inputs(tmp_path, "MR").scans:
        with pytest.raises(InputError, match=causes[scan.name]):
            scan.read_volume("MR")
