"""Label values for a decoded chain: level names where they are certain enough, and flags for the rest."""

from collections.abc import Sequence
from itertools import pairwise

from spinezoo.core.errors import InputError
from spinezoo.core.flags import Flag
from spinezoo.core.levels import C1, DISC_OFFSET, L5, UNNAMED_DISC_LABELS, UNNAMED_VERTEBRA_LABELS
from spinezoo.core.segments import get_level_name
from spinezoo.core.structures import STRUCTURES, StructureName
from spinezoo.postprocessing.chain import VARIANTS, DecodedInstance

# Chosen on the validation scans and their 150 mm cuts. A chain that reaches neither end of the column is
# validated only in CT, so it needs more in any other modality.
_MIN_CONFIDENCE, _MIN_UNANCHORED_CONFIDENCE = 0.85, 0.93
_UNNAMED_LABELS = {"vertebra": UNNAMED_VERTEBRA_LABELS, "disc": UNNAMED_DISC_LABELS}
# A step of this many slots skips both a vertebra and a disc.
_GAP_SLOTS = 3


def find_level(name: str, structures: Sequence[StructureName]) -> tuple[StructureName, Sequence[int], int]:
    """Return the structure called `name`, the first variant of the spine that has it, and its slot.

    Raises:
        InputError: `name` is not a level of any of `structures`.
    """
    for sequence in VARIANTS:
        for slot in range(2 * len(sequence)):
            structure: StructureName = "disc" if slot % 2 else "vertebra"
            label = get_slot_label(sequence, slot)
            if label and structure in structures and get_level_name(label, sequence) == name:
                return structure, sequence, slot
    names = ", ".join(level for structure in structures for level in STRUCTURES[structure].level_names)
    raise InputError(f"lowest_level={name!r} is not a level name. Expected one of {names}.")


def select_confident_levels(chain: Sequence[DecodedInstance], is_ct: bool = False) -> list[tuple[int, float]]:
    """Return each instance's label and confidence. The label is 0 if the name is withheld."""
    is_anchored = any(item.label in (C1, L5) for item in chain)
    threshold = _MIN_CONFIDENCE if is_anchored or is_ct else _MIN_UNANCHORED_CONFIDENCE
    complete = [item.confidence for item in chain if not item.instance.is_truncated]
    if complete and max(complete) < threshold:
        # A confidence assumes that its instance is real, which is least certain at the edge of the scan.
        return [(0, item.confidence) for item in chain]
    return [(item.label if item.confidence >= threshold else 0, item.confidence) for item in chain]


def count_levels(chain: Sequence[DecodedInstance], lowest_level: str) -> list[tuple[int, float]]:
    """Return each instance's label and confidence, counted from `lowest_level` as far as the first gap."""
    structure, sequence, slot = find_level(lowest_level, ("vertebra", "disc"))
    anchors = [index for index, item in enumerate(chain) if item.instance.structure == structure]
    levels = [(0, 0.0)] * len(chain)
    if anchors:
        gaps = _find_gaps(chain)
        first = max((gap + 1 for gap in gaps if gap < anchors[-1]), default=0)
        stop = min((gap + 1 for gap in gaps if gap >= anchors[-1]), default=len(chain))
        for index in range(first, stop):
            label = get_slot_label(sequence, chain[index].slot - chain[anchors[-1]].slot + slot)
            levels[index] = (label, 1.0 if label else 0.0)
    return levels


def fill_unnamed_labels(chain: Sequence[DecodedInstance], labels: Sequence[int]) -> list[int]:
    """Return `labels` with each 0 replaced by the next unnamed value of its structure, from the bottom."""
    unused = {structure: iter(values) for structure, values in _UNNAMED_LABELS.items()}
    pairs = list(zip(chain, labels, strict=True))
    return [label or next(unused[item.instance.structure]) for item, label in reversed(pairs)][::-1]


def collect_level_flags(
    chain: Sequence[DecodedInstance], labels: Sequence[int], has_sacrum: bool
) -> list[Flag]:
    """Return the flags for gaps and withheld names. `labels` has the final value of each instance."""
    flags = []
    if gaps := _find_gaps(chain):
        # With the neighbours on each side, so that the flag reaches both the vertebrae and the discs.
        beside = sorted({label for gap in gaps for label in labels[max(gap - 1, 0) : gap + 3]})
        message = "The spacing along the column is irregular, as if a level were missed or fused."
        flags.append(Flag("gap_in_column", message, tuple(beside)))
    withheld = [
        label
        for item, label in zip(chain, labels, strict=True)
        if label in _UNNAMED_LABELS[item.instance.structure] and not _is_sliver(item)
    ]
    is_any_named = any(label < UNNAMED_VERTEBRA_LABELS.start for label in labels)
    if withheld and not has_sacrum and not is_any_named:
        message = "The sacrum is not in view and no level is recognised. Pass lowest_level to name them."
        flags.append(Flag("no_sacrum", message))
    elif withheld:
        message = "Some level names are withheld, because another numbering is plausible."
        flags.append(Flag("uncertain_level", message, tuple(sorted(withheld))))
    return flags


def _is_sliver(item: DecodedInstance) -> bool:
    return item.instance.is_truncated and item.size < 1


def _find_gaps(chain: Sequence[DecodedInstance]) -> list[int]:
    """Return the index of each instance that is followed by a skipped level."""
    return [
        index for index, (upper, lower) in enumerate(pairwise(chain)) if lower.slot - upper.slot >= _GAP_SLOTS
    ]


def get_slot_label(sequence: Sequence[int], slot: int) -> int:
    """Return the label at `slot` in the variant `sequence`, or 0 if it has none."""
    if not 0 <= slot < 2 * len(sequence) or (slot % 2 and sequence[slot // 2] == C1):
        return 0
    return sequence[slot // 2] + DISC_OFFSET * (slot % 2)
