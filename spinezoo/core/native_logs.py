"""Suppresses the messages that TensorFlow writes at import, before it reads its log level."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

# The command line sets this to "1", and its worker processes inherit it.
SILENCE_VARIABLE = "SPINEZOO_QUIET_START"
_STDERR_FD = 2


@contextmanager
def suppress_native_logs() -> Iterator[None]:
    """Redirect file descriptor 2, to which native code writes directly. This affects every thread."""
    with os.fdopen(os.dup(_STDERR_FD), "wb") as original, Path(os.devnull).open("wb") as null_device:
        os.dup2(null_device.fileno(), _STDERR_FD)
        try:
            yield
        finally:
            os.dup2(original.fileno(), _STDERR_FD)
