"""Atomic writes, and protection of the input and of other data files."""

import json
import os
import shutil
import subprocess
import sys
from contextlib import nullcontext

import nibabel
import numpy as np
import pytest
import SimpleITK as sitk

from scan_files import assert_same_volume, make_noise_volume, save_scan
from spinezoo import InputError, SpinezooError, read
from spinezoo.core.files import write_atomically
from spinezoo.imaging.volume import Volume, is_sheared
from spinezoo.io.reading import read_metadata
from spinezoo.io.writing import check_output, write_volume

SCAN = make_noise_volume((30, 40, 50))
SUFFIXES = [".nii", ".nii.gz", ".mha", ".mhd", ".nrrd"]

# A limit on file size fails a write as a full disk does, or else kills the writer in mid-write.
WRITERS = """
import json, multiprocessing, resource, signal, sys
from pathlib import Path
import SimpleITK
from spinezoo import SpinezooError, read
from spinezoo.io.writing import write_volume

scan, suffixes = read("scan.nii"), sys.argv[1:]
sys.dont_write_bytecode = True

def write_limited(path, on_limit):
    signal.signal(signal.SIGXFSZ, on_limit)
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    resource.setrlimit(resource.RLIMIT_FSIZE, (20_000, 20_000))
    try:
        write_volume(scan.with_voxels(scan.voxels + 1), path)
    except SpinezooError as error:
        sys.exit(7 if "Cannot write" in str(error) else 1)

def write_concurrently(number):
    Path(f"seen{number}").mkdir()
    for suffix in suffixes * 2:
        write_volume(scan.with_voxels(scan.voxels + number), f"shared/out{suffix}")
        # A reader opens a file twice, and could see two versions of it, so read a copy.
        for name in ("out.raw", "out.mhd") if suffix == ".mhd" else (f"out{suffix}",):
            Path(f"seen{number}", name).write_bytes(Path("shared", name).read_bytes())
        assert len(set((read(f"seen{number}/out{suffix}").voxels - scan.voxels).flat)) == 1

def run_processes(target, calls):
    processes = [multiprocessing.get_context("fork").Process(target=target, args=args) for args in calls]
    for process in processes:
        process.start()
    return [process.join() or process.exitcode for process in processes]

print(json.dumps({
    "full": run_processes(write_limited, [(f"full/out{s}", signal.SIG_IGN) for s in suffixes]),
    "killed": run_processes(write_limited, [(f"killed/out{s}", signal.SIG_DFL) for s in suffixes]),
    "shared": run_processes(write_concurrently, [(number,) for number in range(8)]),
}))
"""


@pytest.fixture(scope="module")
def writer_results(tmp_path_factory):
    if sys.platform != "linux":
        pytest.skip("needs fork and resource limits")
    directory = tmp_path_factory.mktemp("writers")
    save_scan(SCAN, directory / "scan.nii")
    for suffix in SUFFIXES:
        write_volume(SCAN, directory / "full" / f"out{suffix}")
    # A data file whose header is not yet in place looks unrelated, so a second writer takes another name.
    write_volume(SCAN, directory / "shared" / "out.mhd")
    command = [sys.executable, "-c", WRITERS, *SUFFIXES]
    return directory, json.loads(
        subprocess.run(command, cwd=directory, capture_output=True, check=True).stdout
    )


def list_file_names(directory):
    return {path.name for path in directory.iterdir()}


def test_full_disk_keeps_previous_file(writer_results):
    directory, exit_codes = writer_results
    assert exit_codes["full"] == [7] * len(SUFFIXES)
    assert list_file_names(directory / "full") == {f"out{suffix}" for suffix in (*SUFFIXES, ".raw")}
    for suffix in SUFFIXES:
        assert_same_volume(read(directory / "full" / f"out{suffix}"), SCAN)


def test_killed_writer_leaves_no_partial_file(writer_results):
    directory, exit_codes = writer_results
    assert all(code < 0 for code in exit_codes["killed"])
    assert all(name.startswith(".spinezoo-") for name in list_file_names(directory / "killed"))


def test_concurrent_writes_are_atomic(writer_results):
    directory, exit_codes = writer_results
    assert exit_codes["shared"] == [0] * 8
    assert list_file_names(directory / "shared") == list_file_names(directory / "full")


def test_interrupted_write_is_cleaned_up(tmp_path):
    with pytest.raises(KeyboardInterrupt), write_atomically(tmp_path / "out.txt") as temporary:
        temporary.write_text("half")
        raise KeyboardInterrupt
    assert list_file_names(tmp_path) == set()


def test_output_aliasing_input(tmp_path, monkeypatch):
    path = save_scan(SCAN, tmp_path / "scan.nii")
    monkeypatch.chdir(tmp_path)
    os.link(path, "hard.nii")
    (tmp_path / "soft.nii").symlink_to(path)
    for output in (
        path,
        "scan.nii",
        f"../{tmp_path.name}/scan.nii",
        "new/../scan.nii",
        "hard.nii",
        "soft.nii",
    ):
        for source in (path, nibabel.load(path)):
            with pytest.raises(InputError, match="overwrite the input"):
                check_output(output, source)
            with pytest.raises(InputError, match="overwrite the input"):
                write_volume(read(source).with_voxels(np.zeros(SCAN.shape, np.uint8)), output)
    assert_same_volume(read(path), SCAN)


def test_output_aliasing_input_data_file(tmp_path):
    with pytest.raises(InputError, match="overwrite the input"):
        write_volume(read(save_scan(SCAN, tmp_path / "scan.mhd")), tmp_path / "scan.nhdr")


def test_invalid_output_paths(tmp_path):
    (tmp_path / "file").touch()
    for name, cause in {
        "": "is a directory",
        "file/out.nii": "not a writable directory",
        "out.png": r"\.nii\.gz",
    }.items():
        with pytest.raises(SpinezooError, match=cause):
            write_volume(SCAN, tmp_path / name)


@pytest.mark.parametrize(("first", "second"), [("case.mhd", "case.nhdr"), ("case.nhdr", "case.mhd")])
def test_detached_headers_with_one_stem(tmp_path, first, second):
    other = SCAN.with_voxels(SCAN.voxels.astype(np.float32) + 1)
    save_scan(SCAN, tmp_path / first)
    for _ in range(2):
        write_volume(other, tmp_path / second)
        assert_same_volume(read(tmp_path / first), SCAN)
        write_volume(SCAN, tmp_path / first)
        assert_same_volume(read(tmp_path / second), other)
    assert list_file_names(tmp_path) == {first, second, "case.raw", f"{second}.raw"}


def test_data_file_shared_with_another_header(tmp_path):
    save_scan(SCAN, tmp_path / "case.mhd")
    shutil.copy(tmp_path / "case.mhd", tmp_path / "copy.mhd")
    write_volume(SCAN.with_voxels(SCAN.voxels + 1), tmp_path / "case.mhd")
    assert_same_volume(read(tmp_path / "copy.mhd"), SCAN)


def test_data_file_without_header(tmp_path):
    (tmp_path / "case.raw").write_text("projections")
    write_volume(SCAN, tmp_path / "case.mhd")
    assert (tmp_path / "case.raw").read_text() == "projections"
    assert_same_volume(read(tmp_path / "case.mhd"), SCAN)


@pytest.mark.parametrize("suffix", SUFFIXES)
def test_metadata_round_trip(tmp_path, suffix):
    mask = SCAN.with_voxels(np.pad(np.ones((2, 3, 4), np.uint8), [(1, 5), (2, 0), (3, 3)]))
    metadata = {"review": json.dumps({"flags": ["a: b = c", "é"]})}
    write_volume(mask, tmp_path / f"mask{suffix}", metadata)
    assert metadata.items() <= read_metadata(tmp_path / f"mask{suffix}").items()
    assert_same_volume(read(tmp_path / f"mask{suffix}"), mask)


@pytest.mark.parametrize(("shear", "expected"), [(0, False), (1e-5, False), (1e-3, True), (0.3, True)])
def test_is_sheared_predicts_whether_itk_opens_nifti(tmp_path, shear, expected):
    volume = Volume(SCAN.voxels, SCAN.affine @ (np.eye(4) + shear * np.diag([0, 1, 0], k=1)))
    for name in ("tilted.nii", "tilted.nrrd"):
        write_volume(volume, tmp_path / name)
    assert is_sheared(volume) == expected
    assert_same_volume(read(sitk.ReadImage(tmp_path / "tilted.nrrd")), volume)
    with pytest.raises(RuntimeError, match="orthonormal") if expected else nullcontext():
        sitk.ReadImage(tmp_path / "tilted.nii")
