"""Open binary files, whose format is identified by content."""

import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO

from isal import isal_zlib

from spinezoo.io.formats import GZIP_MAGIC

_PREFIX_BYTES = 1 << 16
# (offset, magic bytes, suffix). Anything else is tried as DICOM, whose magic bytes are optional.
_SIGNATURES = (
    (128, b"DICM", ".dcm"),
    (344, b"n+1\0", ".nii"),
    (4, b"n+2\0", ".nii"),
    (0, b"NRRD", ".nrrd"),
    (0, b"PK\3\4", ".zip"),
    (257, b"ustar", ".tar"),
)


@contextmanager
def spool_stream(stream: BinaryIO) -> Iterator[Path]:
    """Copy `stream` to a private temporary file with the suffix of its format, and yield the path.

    A seekable stream is read from its start. It is not closed.
    """
    if hasattr(stream, "seekable") and stream.seekable():
        stream.seek(0)
    with tempfile.TemporaryDirectory(prefix="spinezoo-") as directory:
        path = Path(directory, "stream")
        with path.open("w+b") as file:
            shutil.copyfileobj(stream, file)
            file.seek(0)
            prefix = file.read(_PREFIX_BYTES)
        yield path.rename(path.with_name(path.name + _detect_suffix(prefix)))


def _detect_suffix(prefix: bytes) -> str:
    compression = ""
    if prefix.startswith(GZIP_MAGIC):
        try:
            prefix, compression = isal_zlib.decompressobj(wbits=31).decompress(prefix, _PREFIX_BYTES), ".gz"
        except isal_zlib.error:  # type: ignore[misc]
            return ".nii.gz"  # The NIfTI reader reports the damage.
    for offset, magic, suffix in _SIGNATURES:
        if prefix.startswith(magic, offset):
            return suffix + compression
    return (".mha" if b"ElementDataFile" in prefix else ".dcm") + compression
