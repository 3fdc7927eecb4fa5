"""Running and resuming a cohort."""

import errno
import gzip
import json
import os
import shutil
import signal
import subprocess
import sys
import threading
import weakref
from pathlib import Path

import nibabel
import numpy as np
import pytest
import SimpleITK as sitk
from click.testing import CliRunner

import cohort_fakes
import spinezoo
from cohort_fakes import AFFINE, get_scan_number, save_disc_model, save_numbered_scan, segment_by_threshold
from scan_files import PATIENT_ID, PATIENT_NAME, make_slices, save_slices, zip_directory
from spinezoo import InputError, SpinezooError, WeightsError, segment_cohort
from spinezoo.cli.app import main
from spinezoo.cohort import job, schema
from spinezoo.cohort.discovery import FoundScan


def start_process(fake, **kill_options):
    code = (
        f"import cohort_fakes, spinezoo, sys; cohort_fakes.install_threshold(**{kill_options!r}); "
        "sys.exit(len(spinezoo.segment_cohort('ivd', *sys.argv[1:3], weights=sys.argv[3]).failed))"
    )
    arguments = [sys.executable, "-c", code, fake.input, fake.output, fake.weights]
    return subprocess.Popen(arguments, cwd=Path(cohort_fakes.__file__).parent)


def run_command(fake):
    arguments = ["cohort", "ivd", fake.input, "-o", fake.output, "--weights", fake.weights]
    return CliRunner().invoke(main, list(map(str, arguments)))


def test_masks_and_tables(fake, capsys):
    save_numbered_scan(fake.input / "clear.nii.gz", 10)
    save_numbered_scan(fake.input / "doubtful.nii.gz", 60)
    truncated = save_numbered_scan(fake.input / "truncated.nii", 0)
    truncated.write_bytes(truncated.read_bytes()[:999])
    cohort = fake.run_cohort()

    assert str(cohort) == "3 scans: 1 ok, 1 flagged, 1 failed"
    scans = fake.read_rows()
    assert [[row[column] for column in ("scan", "status", "rank", "count", "flags")] for row in scans] == [
        ["clear", "ok", "3", "2", ""],
        ["doubtful", "flagged", "2", "2", "uncertain"],
        ["truncated", "failed", "1", "", ""],
    ]
    assert "truncated.nii" in scans[2]["error"]
    assert {(len(row["weights_sha256"]), row["version"]) for row in scans} == {(64, spinezoo.__version__)}
    assert np.unique(nibabel.load(fake.output / scans[0]["mask"]).dataobj).tolist() == [0, 1, 2]

    discs = fake.read_rows("measurements.csv")
    assert [(row["scan"], row["label"], row["level"], row["flags"]) for row in discs] == [
        ("clear", "1", "L5-S1", ""),
        ("clear", "2", "", ""),
        ("doubtful", "1", "L5-S1", ""),
        ("doubtful", "2", "", "uncertain"),
    ]
    assert [discs[0][c] for c in ("volume_mm3", "centroid_z_mm", "relative_signal")] == ["7680.0", "13.0", ""]
    assert capsys.readouterr() == ("", "")


def test_file_names_stay_text_in_tables(fake):
    fake.add_scans("=1+1.nii", 'é, "q".nii', os.fsdecode(b"latin\xe9.nii"))
    assert not fake.run_cohort().failed
    for name in ("scans.csv", "measurements.csv"):
        assert {row["scan"] for row in fake.read_rows(name)} == {"'=1+1", 'é, "q"', r"latin\udce9"}
    assert all(scan.reused for scan in fake.run_cohort().scans)


def test_second_run_reuses_all_results(fake):
    paths = fake.add_scans("a.nii", "b.nii")
    save_numbered_scan(fake.input / "c.nii", 70)
    first = fake.run_cohort()
    summaries = {name: (fake.output / name).read_bytes() for name in ("scans.csv", "measurements.csv")}
    paths[0].touch()
    second = fake.run_cohort()
    assert all(scan.reused for scan in second.scans)
    assert [scan.flags for scan in second.scans] == [scan.flags for scan in first.scans]
    assert (fake.segmented, second.backups) == ([], ())
    assert summaries.items() <= fake.read_outputs().items()


def test_only_missing_or_changed_results_are_recomputed(fake):
    paths = fake.add_scans(*(f"{name}.nii" for name in "abcdefgh"))
    fake.run_cohort()
    times = paths[0].stat()
    os.utime(save_numbered_scan(paths[0], 40), ns=(times.st_atime_ns, times.st_mtime_ns))
    (fake.output / "masks/b.nii.gz").unlink()
    (fake.output / "records/c.js").unlink()
    (fake.output / "records/d.json").write_text('{"settings"')
    future = json.loads((fake.output / "records/e.json").read_text())
    future["settings"]["record_format"] += 1
    (fake.output / "records/e.json").write_text(json.dumps(future))
    paths[5].unlink()
    (fake.output / "masks/g.nii.gz").write_bytes(b"")

    cohort = fake.run_cohort()
    assert [(scan.name, scan.edited, scan.error) for scan in cohort.scans] == [
        (n, False, None) for n in "abcdegh"
    ]
    assert fake.segmented == [1, 2, 3, 4, 6, 40]
    assert np.asarray(nibabel.load(fake.output / "masks/g.nii.gz").dataobj).max() == 2


def test_changed_weights_options_or_version_invalidate_results(fake, monkeypatch):
    fake.add_scans("a.nii")
    fake.run_cohort()
    save_disc_model(fake.weights, seed=1)
    assert not fake.run_cohort().scans[0].reused
    assert not fake.run_cohort(check=False).scans[0].reused
    monkeypatch.setattr(schema, "__version__", "99")
    assert not fake.run_cohort(check=False).scans[0].reused
    assert fake.run_cohort(check=False).scans[0].reused


def test_generated_mask_of_changed_and_failing_scan_is_removed(fake):
    (path,) = fake.add_scans("a.nii")
    mask = fake.run_cohort().scans[0].mask
    path.write_bytes(b"")
    assert fake.run_cohort().failed
    assert not mask.exists()
    assert fake.read_rows("measurements.csv") == []
    fake.add_scans("a.nii")
    assert not fake.run_cohort().failed


def test_generated_mask_of_unreachable_scan_is_kept(fake, tmp_path):
    target = save_numbered_scan(tmp_path / "drive" / "a.nii", 1)
    fake.input.mkdir()
    (fake.input / "a.nii").symlink_to(target)
    mask = fake.run_cohort().scans[0].mask
    target.parent.rename(tmp_path / "unmounted")
    assert "cannot be read" in fake.run_cohort().failed[0].error
    assert mask.exists()
    (tmp_path / "unmounted").rename(target.parent)
    assert fake.run_cohort().scans[0].reused


def test_unexpected_error_fails_one_scan_without_absolute_paths(fake, monkeypatch):
    def segment_or_raise(scan, *arguments, **options):
        if get_scan_number(scan) == 0:
            raise RuntimeError(f"cannot map {scan.provenance.files[0]} to '/home/erika/cache.bin' and/or RAM")
        return segment_by_threshold(scan, *arguments, **options)

    fake.input = fake.input / "Erika Example"
    fake.add_scans("a.nii", "b.nii")
    monkeypatch.setattr(job, "segment", segment_or_raise)
    errors = [scan.error for scan in fake.run_cohort().scans]
    assert errors == ["RuntimeError: cannot map a.nii to 'cache.bin' and/or RAM", None]


def test_full_disk_stops_run(fake, monkeypatch):
    def raise_no_space(descriptor):
        raise OSError(errno.ENOSPC, "No space left on device")

    def segment_and_fill_disk(*arguments, **options):
        monkeypatch.setattr(os, "fsync", raise_no_space)
        return segment_by_threshold(*arguments, **options)

    fake.add_scans("a.nii")
    monkeypatch.setattr(job, "segment", segment_and_fill_disk)
    with pytest.raises(SpinezooError, match=r"a\.jpg: No space left"):
        fake.run_cohort()


def test_outputs_have_no_patient_identifier_or_private_path(fake, tmp_path):
    volume = spinezoo.read(save_numbered_scan(fake.input / "file.nii", 7))
    description = f"<b>t2 sag {PATIENT_NAME} {PATIENT_ID}"
    save_slices(make_slices(volume, SeriesDescription=description), fake.input / "export" / "001")
    truncated = save_slices(make_slices(volume), tmp_path / "cd" / PATIENT_ID) / "003.dcm"
    truncated.write_bytes(truncated.read_bytes()[:-100])
    zip_directory(tmp_path / "cd").rename(fake.input / "cd.zip")
    (fake.input / "empty.nii").touch()

    archive, empty, dicom, file = fake.run_cohort().scans
    assert (dicom.name, dicom.measurements) == ("export/001", file.measurements)
    assert archive.error and empty.error
    for name, content in fake.read_outputs().items():
        content = gzip.decompress(content) if name.endswith(".gz") else content
        for text in (PATIENT_ID, *PATIENT_NAME.split("^"), str(tmp_path)):
            assert text.encode() not in content, name
    assert fake.run_cohort().scans[2].series == dicom.series


def test_series_description_stays_text_in_report(fake):
    volume = spinezoo.read(save_numbered_scan(fake.input / "file.nii", 7))
    save_slices(make_slices(volume, SeriesDescription="<b>t2 sag"), fake.input / "study")
    assert "&lt;b&gt;t2 sag" in fake.run_cohort().report.read_text("utf-8")


def test_mask_of_tilted_scan_opens_in_simpleitk(fake):
    sheared = AFFINE.copy()
    sheared[1, 2] = 0.7
    save_numbered_scan(fake.input / "tilted.nii", 1, sheared)
    (scan,) = fake.run_cohort().scans
    assert fake.read_rows()[0]["mask"] == "masks/tilted.nrrd"
    position = sitk.ReadImage(scan.mask).TransformIndexToPhysicalPoint((3, 4, 20))
    np.testing.assert_allclose(position, (sheared @ [3, 4, 20, 1])[:3] * [-1, -1, 1], atol=1e-3)
    assert fake.run_cohort().scans[0].reused


def test_weights_that_change_during_run_stop_it(fake, monkeypatch):
    def segment_and_replace_model(*arguments, **options):
        save_disc_model(fake.weights, seed=1)
        return segment_by_threshold(*arguments, **options)

    fake.add_scans("a.nii")
    monkeypatch.setattr(job, "segment", segment_and_replace_model)
    with pytest.raises(WeightsError, match="The run began with"):
        fake.run_cohort()
    assert not list(fake.output.glob("records/*.json"))


def test_reading_overlaps_inference_with_bounded_memory(fake, monkeypatch):
    live_volumes, live_counts, has_prefetched = weakref.WeakSet(), [], threading.Event()
    read_volume = FoundScan.read_volume

    def read_and_count(*arguments):
        live_volumes.add(volume := read_volume(*arguments))
        live_counts.append(len(live_volumes))
        if len(live_counts) > 1:
            has_prefetched.set()
        return volume

    def wait_and_segment(*arguments, **options):
        assert has_prefetched.wait(30)
        return segment_by_threshold(*arguments, **options)

    monkeypatch.setattr(FoundScan, "read_volume", read_and_count)
    monkeypatch.setattr(job, "segment", wait_and_segment)
    fake.add_scans(*(f"{number}.nii" for number in range(12)))
    assert not fake.run_cohort().failed
    assert max(live_counts) <= 3


@pytest.mark.parametrize("first_output", ["results", "."])
def test_outputs_inside_input_directory_are_not_inputs(fake, first_output):
    fake.add_scans("a.nii", "results/b.nii")
    for output in [first_output, first_output, "another"]:
        fake.output = fake.input / output
        fake.run_cohort()
        assert [row["scan"] for row in fake.read_rows()] == ["a", "results/b"]


def test_output_directory_with_foreign_masks_is_refused(fake):
    fake.add_scans("a.nii")
    save_numbered_scan(fake.output / "masks/a.nii.gz", 5)
    with pytest.raises(InputError, match="already holds masks"):
        fake.run_cohort()
    assert list(fake.read_outputs()) == ["masks/a.nii.gz"]


def test_invalid_arguments_are_refused_before_any_output(fake):
    fake.input.mkdir()
    with pytest.raises(InputError, match="No MR scan"):
        fake.run_cohort()
    fake.add_scans("a.nii")
    with pytest.raises(InputError, match="'ivd' or 'spine'"):
        segment_cohort(fake.input, fake.output, "ivd")
    with pytest.raises(WeightsError, match="measures 'vertebra'"):
        segment_cohort("spine", fake.input, fake.output, weights=fake.weights)
    with pytest.raises(WeightsError, match="no offset and level heads"):
        segment_cohort("anatomy", fake.input, fake.output, weights=fake.weights)
    assert not fake.output.exists()

    fake.run_cohort()
    with pytest.raises(InputError, match="results of the 'ivd' cohort"):
        segment_cohort("spine", fake.input, fake.output)


@pytest.mark.parametrize("names", [("a.nii", "b.nii"), ("x.nii", "y.nii")])
def test_second_input_directory_is_refused(fake, tmp_path, names):
    fake.add_scans("a.nii", "b.nii")
    fake.run_cohort()
    outputs = fake.read_outputs()
    fake.input = tmp_path / "other site"
    save_numbered_scan(fake.input / names[0], 0)
    save_numbered_scan(fake.input / names[1], 31)
    with pytest.raises(InputError, match="results of another input directory"):
        fake.run_cohort()
    assert fake.read_outputs() == outputs


def test_copied_input_and_output_directories_resume(fake, tmp_path):
    fake.add_scans("a.nii", "b.nii")
    fake.run_cohort()
    fake.input = shutil.copytree(fake.input, tmp_path / "copy")
    fake.output = shutil.copytree(fake.output, tmp_path / "output copy")
    save_numbered_scan(fake.input / "new.nii", 9)
    fake.run_cohort()
    assert fake.segmented == [9]
    save_numbered_scan(fake.input / "a.nii", 10)
    fake.run_cohort()
    assert fake.segmented == [10]


def test_killed_run_resumes(fake):
    fake.add_scans(*(f"{number}.nii" for number in range(9)))
    assert start_process(fake, kill_always_at=6).wait() == -signal.SIGKILL
    finished = {int(path.name[0]) for path in fake.output.glob("masks/*.nii.gz")}
    assert len(finished) >= 4
    assert {(scan.error, scan.edited) for scan in fake.run_cohort().scans} == {(None, False)}
    assert fake.segmented == sorted(set(range(9)) - finished)


def test_concurrent_processes_share_output_directory(fake, tmp_path):
    fake.add_scans(*(f"{number}.nii" for number in range(12)))
    assert [process.wait() for process in [start_process(fake) for _ in range(2)]] == [0, 0]
    shared = fake.read_outputs()
    fake.output = tmp_path / "single" / "out"
    fake.run_cohort()
    assert shared == fake.read_outputs()


def test_command_exit_status(fake):
    fake.add_scans("a.nii")
    (fake.input / "notes").write_text("A skipped input is not a failure.")
    run = run_command(fake)
    assert (run.exit_code, "1/1" in run.stderr, "1 other input skipped" in run.stdout) == (0, True, True)
    (fake.input / "b.mnc").write_text("CDF")
    run = run_command(fake)
    assert (run.exit_code, "Failed: b.mnc: This is a MINC file" in run.stderr) == (3, True)
    assert "(1 kept from an earlier run)" in run.stdout
    assert str(fake.output / "report.html") in run.stdout
    (fake.output / "overrides.csv").write_text("scan,exclude\na,yes\nb.mnc,yes")
    run = run_command(fake)
    assert (run.exit_code, "Every input was skipped" in run.stderr) == (1, True)
