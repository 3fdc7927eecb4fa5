"""Uniform access to the files of a directory or an archive. Archives are never extracted to disk."""

import gzip
import io
import lzma
import tarfile
import zipfile
import zlib
from collections.abc import Callable, Iterable, Iterator
from compression import zstd
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass
from functools import partial
from pathlib import Path, PurePosixPath
from typing import BinaryIO, cast

from spinezoo.core.errors import InputError
from spinezoo.core.files import is_hidden, iter_visible_files
from spinezoo.io.formats import GZIP_MAGIC

MAX_ARCHIVE_BYTES = 4 * 2**30
MAX_ARCHIVE_FILES = 50_000

_TAR_SUFFIXES = (".tar", ".tgz", ".tar.gz", ".tbz2", ".tar.bz2", ".txz", ".tar.xz", ".tar.zst")
ARCHIVE_SUFFIXES = (".zip", ".7z", ".rar", *_TAR_SUFFIXES)
_SIGNATURES = {b"PK\x03\x04": "zip", b"7z\xbc\xaf\x27\x1c": "7z", b"Rar!\x1a\x07": "RAR"}
_ZIP_METHODS = {
    zipfile.ZIP_STORED,
    zipfile.ZIP_DEFLATED,
    zipfile.ZIP_BZIP2,
    zipfile.ZIP_LZMA,
    zipfile.ZIP_ZSTANDARD,
}
_UNSUPPORTED_ZIP_METHODS = {9: "Deflate64", 95: "XZ", 98: "PPMd"}
_ARCHIVE_ERRORS = (
    zipfile.BadZipFile,
    tarfile.TarError,
    OSError,
    EOFError,
    zlib.error,
    lzma.LZMAError,
    zstd.ZstdError,
)

type FileOpener = Callable[[], AbstractContextManager[BinaryIO]]


@dataclass(frozen=True)
class Storage:
    """A set of files below `root`, which is a directory or an archive.

    Attributes:
        names: The files' POSIX paths relative to `root`. They may identify the patient, so messages
            use the labels in `Headers` instead.
    """

    root: Path
    names: tuple[str, ...]

    @classmethod
    def from_path(cls, path: Path) -> Storage:
        """Return all files of a directory, of an archive or of a DICOMDIR's directory, or one file."""
        if path.is_dir():
            files = (file for file in iter_visible_files(path) if file.is_file())
            return cls(path, tuple(file.relative_to(path).as_posix() for file in files))
        if path.name.upper() == "DICOMDIR":
            return cls.from_path(path.parent)
        match _detect_archive_format(path):
            case None:
                return cls(path.parent, (path.name,))
            case "zip":
                names = _list_zip_members(path)
            case "tar":
                names = _list_tar_members(path)
            case archive_format:
                raise InputError(
                    f"{path.name} is a {archive_format} archive, but only zip and tar archives are "
                    "supported. Extract it first."
                )
        visible = {name for name in names if not any(map(is_hidden, PurePosixPath(name).parts))}
        return cls(path, tuple(sorted(visible)))

    @property
    def is_archive(self) -> bool:
        return self.root.is_file()

    def get_paths(self, names: Iterable[str]) -> tuple[Path, ...]:
        """Return the files on disk that contain `names`."""
        return (self.root,) if self.is_archive else tuple(self.root / name for name in dict.fromkeys(names))

    def iter_files(self, names: Iterable[str]) -> Iterator[tuple[str, FileOpener]]:
        """Yield each of `names` once, with a context manager factory that opens and decompresses it.

        The order is unspecified, because a compressed tar archive can only be read sequentially.
        """
        pending = dict.fromkeys(names)
        if not self.is_archive:
            for name in pending:
                yield name, partial(_open_decompressed, (self.root / name).open, "rb")
        elif _detect_archive_format(self.root) == "zip":
            with _translate_archive_errors(self.root), zipfile.ZipFile(self.root) as zip_file:
                for name in pending:
                    yield name, partial(_open_decompressed, _open_zip_member, zip_file, name)
        else:
            with _translate_archive_errors(self.root), tarfile.open(self.root) as tar_file:
                for member in tar_file:
                    if member.isfile() and member.name in pending:
                        del pending[member.name]
                        yield member.name, partial(_open_decompressed, _open_tar_member, tar_file, member)


def is_archive(path: Path) -> bool:
    """Return whether the suffix or signature of `path` is that of an archive, supported or not."""
    return path.is_file() and _detect_archive_format(path) is not None


def _detect_archive_format(path: Path) -> str | None:
    name = path.name.lower()
    if not name.endswith(ARCHIVE_SUFFIXES) and path.suffix[1:].isalpha():
        return None  # Many other formats, such as .xlsx and .npz, are zip files too.
    try:
        with path.open("rb") as file:
            start = file.read(8)
    except OSError:
        start = b""
    for signature, archive_format in _SIGNATURES.items():
        if start.startswith(signature):
            return archive_format
    if name.endswith(_TAR_SUFFIXES):
        return "tar"
    return {".zip": "zip", ".7z": "7z", ".rar": "RAR"}.get(path.suffix.lower())


@contextmanager
def _translate_archive_errors(path: Path) -> Iterator[None]:
    try:
        yield
    except _ARCHIVE_ERRORS as error:
        # The original message may quote the path of a member.
        raise InputError(
            f"{path.name} is truncated, damaged or not an archive ({type(error).__name__}). Copy it again."
        ) from None


def _list_zip_members(path: Path) -> list[str]:
    with _translate_archive_errors(path), zipfile.ZipFile(path) as archive:
        members = [member for member in archive.infolist() if not member.is_dir()]
    _check_archive_size(path, sum(member.file_size for member in members), len(members))
    if any(member.flag_bits & 1 for member in members):
        raise InputError(f"{path.name} is protected by a password. Extract it first.")
    if unsupported := {member.compress_type for member in members} - _ZIP_METHODS:
        method = _UNSUPPORTED_ZIP_METHODS.get(min(unsupported), f"method {min(unsupported)}")
        raise InputError(
            f"{path.name} is compressed with {method}, which Python's zipfile does not support. "
            "Extract it first, for example with 7-Zip or unzip."
        )
    return [member.filename for member in members]


def _list_tar_members(path: Path) -> list[str]:
    names, byte_count = [], 0
    with _translate_archive_errors(path), tarfile.open(path) as archive:
        for member_count, member in enumerate(archive, 1):
            byte_count += member.size
            _check_archive_size(path, byte_count, member_count)
            if member.isfile():
                names.append(member.name)
        # tarfile stops silently at a truncated member header, so require the end-of-archive block.
        stream = cast(BinaryIO, archive.fileobj)
        stream.seek(archive.offset)
        if stream.read(tarfile.BLOCKSIZE) != bytes(tarfile.BLOCKSIZE):
            raise EOFError
    return names


def _check_archive_size(path: Path, byte_count: int, file_count: int) -> None:
    if byte_count > MAX_ARCHIVE_BYTES or file_count > MAX_ARCHIVE_FILES:
        raise InputError(
            f"{path.name} is too large: it contains at least {byte_count / 2**30:.1f} GiB in "
            f"{file_count:,} files, and the limit is {MAX_ARCHIVE_BYTES // 2**30} GiB and "
            f"{MAX_ARCHIVE_FILES:,} files. Extract it first."
        )


def _open_zip_member(archive: zipfile.ZipFile, name: str) -> BinaryIO:
    # pydicom makes many small reads and seeks, which are slow without a buffer.
    return io.BufferedReader(archive.open(name), 2**14)  # type: ignore[type-var]


def _open_tar_member(archive: tarfile.TarFile, member: tarfile.TarInfo) -> BinaryIO:
    # A backward seek in a compressed tar archive would restart decompression from the first member.
    return io.BytesIO(cast(BinaryIO, archive.extractfile(member)).read())


@contextmanager
def _open_decompressed(open_file: Callable[..., BinaryIO], *arguments: object) -> Iterator[BinaryIO]:
    with open_file(*arguments) as file:
        is_gzip = file.read(len(GZIP_MAGIC)) == GZIP_MAGIC
        file.seek(0)
        if is_gzip:
            with gzip.GzipFile(fileobj=file, mode="rb") as decompressed:
                yield cast(BinaryIO, decompressed)
        else:
            yield file
