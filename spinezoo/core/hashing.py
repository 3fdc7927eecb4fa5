"""SHA-256 of files, cached while a file is unchanged."""

import hashlib
import time
from functools import lru_cache
from pathlib import Path

# The coarsest timestamp resolution of common file systems. A file that was modified more recently
# could be modified again without a change of its timestamps.
_TIMESTAMP_RESOLUTION_SECONDS = 2


def compute_file_sha256(path: Path) -> str:
    """Return the hex digest of the file's content. A repeated call costs one `stat`."""
    stat = path.stat()
    is_recent = time.time() - max(stat.st_mtime, stat.st_ctime) < _TIMESTAMP_RESOLUTION_SECONDS
    hash_file = _hash_file.__wrapped__ if is_recent else _hash_file
    return hash_file(path, (stat.st_ino, stat.st_size, stat.st_mtime_ns, stat.st_ctime_ns))


@lru_cache(maxsize=4096)
def _hash_file(path: Path, cache_key: tuple[int, ...]) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()
