"""Keeping prepared cases on disk, in a file that cannot outlive the process."""

import mmap
import tempfile
from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path

import numpy as np

from spinezoo.core.files import WriteError
from spinezoo.training.cases import Case

_ALIGNMENT_BYTES = 64


def store_cases(cases: Iterable[Case], directory: Path | None = None) -> list[Case]:
    """Return `cases` with their voxels memory-mapped from one anonymous file.

    The file has no name, so the operating system reclaims it when the cases are released or the process
    is killed. `directory` selects the file system; by default that of temporary files.
    """
    pending = []
    try:
        with tempfile.TemporaryFile(dir=directory) as file:
            for case in cases:
                layouts = []
                for array in (case.image, case.codes):
                    layouts.append((array.shape, array.dtype, file.tell()))
                    file.write(array.tobytes() + bytes(-array.nbytes % _ALIGNMENT_BYTES))
                pending.append((replace(case, image=np.empty(0), codes=np.empty(0)), layouts))
            file.flush()
            buffer = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)
    except OSError as error:
        raise WriteError.at(directory or Path(tempfile.gettempdir()), error.strerror) from error
    stored = []
    for case, layouts in pending:
        image, codes = (np.ndarray(shape, dtype, buffer, offset) for shape, dtype, offset in layouts)
        stored.append(replace(case, image=image, codes=codes))
    return stored
