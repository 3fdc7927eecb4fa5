"""SNOMED CT concepts of the segments, for DICOM-SEG and 3D Slicer."""

from spinezoo.core.segments import Segment
from spinezoo.core.structures import STRUCTURES

ANATOMICAL_STRUCTURE = ("91723000", "Anatomical Structure")

# The codes are those of pydicom's dictionary, which has none for T13, L6 or the C2-C3 disc.
_VERTEBRA_CODES = {
    **{"C1": "14806007", "C2": "39976000", "C3": "113205007", "C4": "5329002", "C5": "36978003"},
    **{"C6": "36054005", "C7": "87391001", "T1": "64864005", "T2": "53733008", "T3": "1626008"},
    **{"T4": "73071006", "T5": "56401006", "T6": "45296009", "T7": "62487009", "T8": "11068009"},
    **{"T9": "82687006", "T10": "7610001", "T11": "12989004", "T12": "23215003", "L1": "66794005"},
    **{"L2": "14293000", "L3": "36470004", "L4": "11994002", "L5": "49668003"},
}
# SNOMED CT identifies a disc by the vertebra above it.
_DISC_CODES = {
    **{"C3": "58820006", "C4": "49400002", "C5": "73959003", "C6": "75095006", "C7": "37414007"},
    **{"T1": "40908007", "T2": "6004007", "T3": "2620004", "T4": "82965004", "T5": "72692000"},
    **{"T6": "74401007", "T7": "28693002", "T8": "9188009", "T9": "113209001", "T10": "34959001"},
    **{"T11": "1537001", "T12": "76206002", "L1": "80064006", "L2": "67459009", "L3": "62551000"},
    **{"L4": "84020006", "L5": "75782005"},
}


def get_snomed_code(segment: Segment) -> tuple[str, str]:
    """Return the code value and meaning of the segment's level, or else of its structure."""
    upper_vertebra, is_disc, _ = (segment.level or "").partition("-")
    if code := (_DISC_CODES if is_disc else _VERTEBRA_CODES).get(upper_vertebra):
        return code, f"{segment.level} {'intervertebral disc' if is_disc else 'vertebra'}"
    return STRUCTURES[segment.structure].snomed_code
