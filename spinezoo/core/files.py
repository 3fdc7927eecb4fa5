"""Atomic writes, directory traversal and paths in messages."""

import errno
import os
import shutil
import uuid
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

from spinezoo.core.errors import InputError, SpinezooError

PathLike = str | os.PathLike[str]

_NO_SPACE_ERRNOS = {errno.ENOSPC, errno.EDQUOT, errno.EFBIG}
_INVALID_PATH_ERRNOS = {
    *(errno.EACCES, errno.EPERM, errno.EROFS),
    *(errno.EEXIST, errno.EISDIR, errno.ENOTDIR, errno.ENAMETOOLONG),
}


class WriteError(SpinezooError, OSError):
    """A file cannot be written. An existing file at its path is unchanged."""

    @classmethod
    def at(cls, path: Path, reason: object) -> WriteError:
        """Return the error for a failure to write `path`."""
        return cls(
            f"Cannot write {format_path(path)}: {reason}. Choose a writable directory with free space."
        )


@contextmanager
def create_staging_directory(parent: Path) -> Iterator[Path]:
    """Yield a new hidden directory in `parent`, and remove it afterwards.

    It inherits the permissions of `parent`. `tempfile` creates directories with mode 0o700, which on
    Windows is an owner-only ACL that files keep when they are moved out.
    """
    directory = parent / f".spinezoo-{uuid.uuid4().hex[:12]}"
    directory.mkdir()
    try:
        yield directory
    finally:
        shutil.rmtree(directory, ignore_errors=True)


@contextmanager
def write_atomically(path: PathLike) -> Iterator[Path]:
    """Yield a temporary path with the same file name, and rename it to `path` on success."""
    path = Path(path).expanduser()
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        with create_staging_directory(path.parent) as directory:
            temporary_path = directory / path.name
            yield temporary_path
            if temporary_path.is_file():
                # Network drives report a full disk only when the data is flushed.
                with temporary_path.open("r+b") as file:
                    os.fsync(file.fileno())
            temporary_path.replace(path)
    except OSError as error:
        if error.errno in _NO_SPACE_ERRNOS | _INVALID_PATH_ERRNOS:
            raise WriteError.at(path, error.strerror) from error
        raise


def iter_visible_files(
    directory: Path, on_error: Callable[[Path, OSError], None] | None = None
) -> Iterator[Path]:
    """Yield the files below `directory` in sorted order, following links and skipping hidden entries.

    Args:
        directory: The root of the traversal.
        on_error: Called with each directory that cannot be listed, and the error.

    Raises:
        InputError: A directory cannot be listed, and `on_error` is None.
    """

    def report_error(error: OSError) -> None:
        path = Path(error.filename)
        if on_error is None:
            name = Path(directory.name) / path.relative_to(directory)
            raise InputError(
                f"Cannot list the directory {name}: {error.strerror}. Grant access to it, or move it."
            ) from error
        on_error(path, error)

    visited = set()
    for parent, subdirectories, names in os.walk(directory, onerror=report_error, followlinks=True):
        if (real_path := os.path.realpath(parent)) in visited:
            subdirectories.clear()
            continue
        visited.add(real_path)
        if not os.access(parent, os.X_OK):
            # The names can be listed, but no entry can be opened.
            report_error(PermissionError(errno.EACCES, os.strerror(errno.EACCES), parent))
            subdirectories.clear()
            continue
        subdirectories[:] = sorted(name for name in subdirectories if not is_hidden(name))
        yield from (Path(parent, name) for name in sorted(names) if not is_hidden(name))


def format_path(path: PathLike) -> str:
    """Return `path` for an error message: a relative path as it is, an absolute one as its last component.

    Messages are copied into tables and bug reports, and parent directories can name a user or a patient.
    """
    path = Path(path)
    return path.name if path.anchor and path.name else str(path)


def is_hidden(name: str) -> bool:
    """Return whether `name` is a dot file, or a directory that an operating system adds to a drive or zip."""
    return name.startswith(".") or name in (
        "__MACOSX",
        "$RECYCLE.BIN",
        "System Volume Information",
        "lost+found",
    )
