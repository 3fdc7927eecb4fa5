import os
from pathlib import Path

import pytest

from spinezoo import InputError
from spinezoo.core.files import iter_visible_files, write_atomically


def test_staging_directory_has_default_permissions(tmp_path):
    # On Windows, mode 0o700 becomes an owner-only ACL that the finished file keeps.
    (tmp_path / "plain").mkdir()
    with write_atomically(tmp_path / "out.txt") as path:
        path.touch()
        assert path.parent.stat().st_mode == (tmp_path / "plain").stat().st_mode


def test_unreadable_directory(tmp_path, monkeypatch):
    for name in ("locked", "open"):
        (tmp_path / name).mkdir()
        (tmp_path / name / "scan.nii").touch()
    scandir = os.scandir

    def scan_directory(path):
        # chmod has no effect for root.
        if Path(path).name == "locked":
            raise PermissionError(13, "Permission denied", path)
        return scandir(path)

    monkeypatch.setattr(os, "scandir", scan_directory)
    with pytest.raises(InputError, match="locked: Permission denied"):
        list(iter_visible_files(tmp_path))
    failures = []
    files = list(iter_visible_files(tmp_path, lambda path, _: failures.append(path)))
    assert (files, failures) == ([tmp_path / "open" / "scan.nii"], [tmp_path / "locked"])
