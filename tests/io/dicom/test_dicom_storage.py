"""Directories, archives and compressed files."""

import gzip
import random
import shutil
import tarfile
import zipfile

import pytest
from pydicom.fileset import FileSet

from dicom_cases import (
    PYDICOM_FILES,
    SCAN,
)
from scan_files import (
    assert_same_volume,
    compress_slice,
    make_slices,
    save_slices,
    zip_directory,
)
from spinezoo import InputError, read
from spinezoo.io.dicom import storage
from spinezoo.io.dicom.storage import Storage
from spinezoo.io.dicom.studies import find_studies

# The segmentation tests leave in-memory databases to the garbage collector.
pytestmark = pytest.mark.filterwarnings("error", "ignore:unclosed database:ResourceWarning")


def test_shuffled_nested_extensionless_files(tmp_path):
    datasets = make_slices(SCAN, InstanceNumber=1)
    random.Random(0).shuffle(datasets)
    directory = tmp_path / "export é 1.0"
    save_slices(datasets[:4], directory, "a/IM{}")
    save_slices(datasets[4:], directory, "b/c/1.2.{}")
    for name, content in {
        "a/README": b"hi",
        "a/LOCKFILE": b"",
        "viewer.exe": b"MZ" * 999,
        "a/._IM0": b"\0",
    }.items():
        (directory / name).write_bytes(content)
    for name in ("rtplan.dcm", "rtdose.dcm", "test-SR.dcm", "SC_rgb_rle.dcm"):
        shutil.copy(PYDICOM_FILES / name, directory / "a")
    (directory / "loop").symlink_to(directory)
    assert_same_volume(read(directory), SCAN)
    (directory / "loop").unlink()
    assert_same_volume(read(zip_directory(directory)), SCAN)


def test_dicomdir(tmp_path):
    files = FileSet()
    for dataset in make_slices(SCAN, StudyDate="20200101", StudyTime="1200", StudyID="1", AccessionNumber=""):
        files.add(dataset)
    files.write(tmp_path)
    files._stage["t"].cleanup()  # pydicom leaves this to the garbage collector, which warns
    assert_same_volume(read(tmp_path), SCAN)
    assert_same_volume(read(tmp_path / "DICOMDIR"), SCAN)


def test_oversized_and_truncated_zip(tmp_path, monkeypatch):
    path = zip_directory(save_slices(make_slices(SCAN), tmp_path / "study"))
    with monkeypatch.context() as patch, pytest.raises(InputError, match="too large"):
        patch.setattr(storage, "MAX_ARCHIVE_BYTES", 5000)
        patch.delattr(zipfile.ZipFile, "open")
        read(path)
    path.write_bytes(path.read_bytes()[:-100])
    with pytest.raises(InputError, match="truncated"):
        read(path)


@pytest.mark.parametrize("compressed", [False, True])
@pytest.mark.parametrize("index", [0, 4])
def test_truncated_slice_is_named(tmp_path, capfd, index, compressed):
    datasets = [
        compress_slice(dataset, tmp_path) if compressed else dataset for dataset in make_slices(SCAN)[:6]
    ]
    path = save_slices(datasets, tmp_path, "IM{}") / f"IM{index}"
    original = path.read_bytes()
    for length in [*range(0, len(original) - 10, 43), 130, 132, len(original) - 10]:
        path.write_bytes(original[:length])
        with pytest.raises(InputError, match=f"IM{index} is truncated"):
            read(tmp_path)
    assert capfd.readouterr() == ("", "")


@pytest.mark.parametrize(
    ("name", "mode"),
    [("a.tgz", "gz"), ("a.TAR.GZ", "gz"), ("a.tar", ""), ("a.tar.xz", "xz"), ("a.tar.bz2", "bz2")],
)
def test_tar_archive(tmp_path, name, mode):
    directory = save_slices(make_slices(SCAN), tmp_path / "study")
    with tarfile.open(tmp_path / name, f"w:{mode}") as archive:
        for path in sorted(directory.iterdir(), reverse=True):
            archive.add(path, f"./study/{path.name}")
    assert_same_volume(read(tmp_path / name), SCAN)


@pytest.mark.parametrize("mode", ["", "gz"])
def test_truncated_tar_archive(tmp_path, mode):
    path = tmp_path / "study.tar"
    with tarfile.open(path, f"w:{mode}") as archive:
        archive.add(save_slices(make_slices(SCAN), tmp_path / "study"), "study")
    with tarfile.open(path) as archive:
        last_header_offset = archive.getmembers()[-1].offset
    content = path.read_bytes()
    for length in [len(content) // 2] if mode else [last_header_offset, last_header_offset + 100]:
        path.write_bytes(content[:length])
        with pytest.raises(InputError, match="truncated"):
            read(path)


@pytest.mark.parametrize("name", ["{}.dcm.gz", "IM{}.gz"])
def test_gzipped_slices(tmp_path, name):
    directory = save_slices(make_slices(SCAN), tmp_path / "study", name)
    for path in directory.iterdir():
        path.write_bytes(gzip.compress(path.read_bytes()))
    assert_same_volume(read(directory), SCAN)
    assert_same_volume(read(zip_directory(directory)), SCAN)
    path = directory / name.format(0)
    assert read(path).shape == (18, 16, 1)
    content = path.read_bytes()
    for length in (0, 1, 2, 20, 300, len(content) - 100):
        path.write_bytes(content[:length])
        with pytest.raises(InputError, match=f"{path.name} is truncated"):
            read(directory)


def test_deflate64_is_refused_by_name(tmp_path):
    path = zip_directory(save_slices(make_slices(SCAN), tmp_path / "study"))
    content = bytearray(path.read_bytes())
    content[content.index(b"PK\x01\x02") + 10] = 9  # The compression method in the central directory.
    path.write_bytes(content)
    with pytest.raises(InputError, match="Deflate64"):
        read(path)


@pytest.mark.parametrize(("signature", "name"), [(b"7z\xbc\xaf\x27\x1c", "7z"), (b"Rar!\x1a\x07\x00", "RAR")])
def test_unsupported_archive_with_zip_suffix(tmp_path, signature, name):
    (tmp_path / "study.zip").write_bytes(signature + bytes(200))
    with pytest.raises(InputError, match=f"is a {name} archive"):
        read(tmp_path / "study.zip")


def test_study_keys_do_not_depend_on_other_studies(tmp_path):
    def add_study(number):
        datasets = make_slices(SCAN, PatientID=f"id{number}", StudyInstanceUID=f"1.{number}")
        save_slices(datasets, tmp_path, f"{number}-{{}}")
        return {study.storage.names[0]: study.key for study in find_studies(Storage.from_path(tmp_path))}

    first, second = add_study(2), add_study(1)
    assert first["2-0"] == second["2-0"] != second["1-0"]
