"""Fields of MetaImage and NRRD headers that ITK does not expose: units, data file and orientation."""

import re
from pathlib import Path

_MAX_HEADER_BYTES = 1 << 16


def read_header_text(path: Path) -> str:
    """Return the start of the file as text."""
    with path.open("rb") as file:
        return file.read(_MAX_HEADER_BYTES).decode(errors="replace")


def get_header_field(header_text: str, name_pattern: str) -> str:
    """Return the value of the first field whose name matches `name_pattern`, or ""."""
    match = re.search(rf"^(?:{name_pattern}) *[=:] *(.*)", header_text, re.MULTILINE)
    return match[1].strip() if match else ""
