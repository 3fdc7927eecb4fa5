"""Parsing the segment names of a label map into anatomy values."""

import re

from spinezoo.core.levels import (
    CANAL,
    DISC_OFFSET,
    SACRUM,
    UNNAMED_DISC_LABELS,
    UNNAMED_VERTEBRA_LABELS,
    VERTEBRA_NAMES,
)
from spinezoo.core.segments import ANATOMY_STRUCTURES, get_level_name

_VERTEBRA_LABELS = {name.lower(): label for label, name in VERTEBRA_NAMES.items()}
_OTHER_LABELS = {
    **dict.fromkeys(("sacrum", "s1", "s2", "s3", "s4", "s5"), SACRUM),
    **dict.fromkeys(("canal", "spinal canal", "spinalcanal", "vertebral canal", "thecal sac"), CANAL),
    **{"atlas": _VERTEBRA_LABELS["c1"], "axis": _VERTEBRA_LABELS["c2"]},
}
_DISC_WORDS = re.compile(r"\b(?:(?:intervertebral )?dis[ck]|ivd)\b")
_VERTEBRA_WORDS = re.compile(r"\b(?:vertebrae?|vertebral body|vert|body)\b")
# The lower level may be abbreviated, as in "L4/5". "L4_5" is not accepted: Slicer names copies so.
_DISC_LEVEL = re.compile(r"([ctl])(\d+)(?:[ /-]*([ctls])| *[/-] *)(\d+)")
_DEFAULT_NAME = re.compile(r"(?:segment|label)?[ _-]*\d*(?:_\d+)?", re.IGNORECASE)


def parse_segment_name(name: str) -> int | None:
    """Return the anatomy value of a name such as "L1", "vertebrae_L1", "L4/5 disc" or "disc 2", or None."""
    text = re.sub(r"[\s_]+", " ", re.sub("[\u2010-\u2015]", "-", name.casefold()))
    text = re.sub(r"(?<![a-z])th(?=\d)", "t", text)
    text, is_disc = _DISC_WORDS.subn("", text)
    text, is_vertebra = _VERTEBRA_WORDS.subn("", text)
    text = text.strip(" -")
    if text.isdecimal() and bool(is_disc) != bool(is_vertebra):
        unnamed = UNNAMED_DISC_LABELS if is_disc else UNNAMED_VERTEBRA_LABELS
        return unnamed[int(text) - 1] if 1 <= int(text) <= len(unnamed) else None
    if match := _DISC_LEVEL.fullmatch(text):
        return _get_disc_label(match[1] + match[2], (match[3] or match[1]) + match[4])
    # "L4 disc" may mean the disc above or the disc below.
    return None if is_disc else _VERTEBRA_LABELS.get(text) or _OTHER_LABELS.get(text)


def is_default_segment_name(name: str) -> bool:
    """Return whether `name` is an editor's placeholder, such as "Segment_3"."""
    return bool(_DEFAULT_NAME.fullmatch(name.strip()))


def _get_disc_label(upper: str, lower: str) -> int | None:
    label = DISC_OFFSET + _VERTEBRA_LABELS.get(upper, 0)
    if label not in ANATOMY_STRUCTURES:
        return None
    level = get_level_name(label, [_VERTEBRA_LABELS.get(lower, 0)])
    return label if level == f"{upper}-{lower}".upper() else None
