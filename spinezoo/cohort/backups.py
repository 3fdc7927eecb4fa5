"""Copies of files that a run replaces but cannot prove to be its own."""

import shutil
from pathlib import Path

from spinezoo.core.files import write_atomically
from spinezoo.core.hashing import compute_file_sha256
from spinezoo.io.formats import get_stem, get_suffix

BACKUP_DIRECTORY = "backups"


def back_up_file(path: Path, output_directory: Path) -> None:
    """Copy `masks/p1.nii.gz` to `backups/masks/p1.DIGEST.nii.gz`. No backup ever replaces another."""
    name = f"{get_stem(path)}.{compute_file_sha256(path)[:12]}{get_suffix(path)}"
    backup = output_directory / BACKUP_DIRECTORY / path.relative_to(output_directory).with_name(name)
    with write_atomically(backup) as temporary:
        shutil.copyfile(path, temporary)


def list_backups(output_directory: Path) -> set[Path]:
    return set(filter(Path.is_file, (output_directory / BACKUP_DIRECTORY).rglob("*")))
