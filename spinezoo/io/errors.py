"""Translation of the exceptions that file readers raise."""

import os
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from isal import isal_zlib
from nibabel.filebasedimages import ImageFileError
from nibabel.freesurfer.mghformat import MGHError
from nibabel.spatialimages import HeaderDataError

from spinezoo.core.errors import InputError
from spinezoo.core.files import format_path

_READ_ERRORS = (
    *(OSError, EOFError, KeyError, TypeError, ValueError, RuntimeError),
    *(zlib.error, isal_zlib.error, HeaderDataError, ImageFileError, MGHError),
)
_ITK_ALLOCATION_MESSAGES = ("Failed to allocate memory", "bad_alloc", "bad allocation")


@contextmanager
def translate_read_errors(path: Path, format_name: str) -> Iterator[None]:
    """Convert a library's failure to read `path` into `InputError`, or into `MemoryError`."""
    try:
        yield
    except InputError:
        raise
    except _READ_ERRORS as error:  # type: ignore[misc]
        if any(message in str(error) for message in _ITK_ALLOCATION_MESSAGES):
            raise MemoryError(f"There is not enough memory to read {format_path(path)}.") from error
        raise InputError(
            f"{format_path(path)} is truncated, damaged or not {format_name} "
            f"({describe_error(error, path)}). Copy or export it again, with its data file if it has one."
        ) from error


def describe_error(error: Exception, path: Path) -> str:
    """Return the last line of the message of `error`, without the directory of `path`."""
    message = str(error).strip().rpartition("\n")[-1]
    if path.parent.name:
        message = message.replace(f"{path.parent}{os.sep}", "").replace(f"{path.parent.as_posix()}/", "")
    return message
