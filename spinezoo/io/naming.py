"""File-name conventions of medical imaging data sets: masks, cases and BIDS.

A name is only a hint. `imaging.label_map.is_label_map` decides by content.
"""

import re
from pathlib import PurePath
from typing import Literal

from spinezoo.io.formats import get_stem

# nnU-Net appends the channel index to the name of a scan.
FIRST_CHANNEL_ENDING = "_0000"

_MASK_WORDS = r"(d|prob)?segs?|segmentations?|masks?|msk|labels?|labelmap|gt"
_MASK_ENDING = re.compile(rf"[-_. ]({_MASK_WORDS})$", re.IGNORECASE)
_SCAN_ENDING = re.compile(r"[-_. ](image|img)$", re.IGNORECASE)
_BIDS_SUBJECT = re.compile(r"\bsub-[a-z0-9]+", re.IGNORECASE)
_BIDS_STEM = re.compile(r"sub-[a-z0-9]+(_[a-z0-9]+-[^_]+)*_(?P<suffix>[a-z0-9]+)", re.IGNORECASE)
# As in VerSe's sub-verse004_seg-vert_msk.
_BIDS_MASK_ENTITIES = re.compile(r"_(seg|label|desc)-[^_]+", re.IGNORECASE)
_BIDS_SUFFIXES: dict[Literal["CT", "MR", "other"], str] = {
    "CT": "ct",
    "MR": "t1w t2w pdw t2starw flair stir pdt2 unit1",
    "other": "dwi adc bold sbref epi asl m0scan fieldmap phasediff phase1 phase2 magnitude magnitude1 "
    "magnitude2 t1map t2map t2starmap pet",
}


def has_mask_ending(path: PurePath) -> bool:
    """Return whether the stem ends in a word such as `_label` or `.seg`."""
    return bool(_MASK_ENDING.search(get_stem(path)))


def has_scan_name(path: PurePath) -> bool:
    """Return whether the stem ends in `_image` or `_img`."""
    return bool(_SCAN_ENDING.search(get_stem(path)))


def get_case_name(path: PurePath) -> str:
    """Return the stem without a mask or scan ending: "050" for `050_image.nii` and `050.seg.nrrd`."""
    # 3D Slicer's "050_label.seg.nrrd" has two mask endings.
    stem = re.sub(r"\.seg$", "", get_stem(path), flags=re.IGNORECASE)
    if _BIDS_SUBJECT.match(stem) and _MASK_ENDING.search(stem):
        stem = _BIDS_MASK_ENTITIES.sub("", stem)
    return _SCAN_ENDING.sub("", _MASK_ENDING.sub("", stem))


def get_bids_modality(path: PurePath) -> Literal["CT", "MR", "other"] | None:
    """Return the modality that a BIDS file name states. "other" is a non-anatomical image, such as DWI."""
    if match := _BIDS_STEM.fullmatch(get_stem(path)):
        for modality, suffixes in _BIDS_SUFFIXES.items():
            if match["suffix"].lower() in suffixes.split():
                return modality
    return None
