"""Anatomical level names, and the fixed values of an anatomy label map."""

import itertools

# Label values. Vertebrae have VerSe's: 1-7 are C1-C7, 8-19 are T1-T12, 20-25 are L1-L6 and 28 is T13.
C1, C2, T1, T12, L1, L5, L6, T13 = 1, 2, 8, 19, 20, 24, 25, 28
SACRUM, CANAL = 26, 61
# The disc below vertebra n has the value DISC_OFFSET + n.
DISC_OFFSET = 100
# Instances whose level is withheld, from the bottom.
UNNAMED_VERTEBRA_LABELS, UNNAMED_DISC_LABELS = range(151, 200), range(201, 250)
# The level head has one output for each of C1 to L5.
LEVEL_COUNT = 24

VERTEBRA_NAMES = {
    **{C1 + index: f"C{index + 1}" for index in range(7)},
    **{T1 + index: f"T{index + 1}" for index in range(12)},
    T13: "T13",
    **{L1 + index: f"L{index + 1}" for index in range(6)},
}
# The usual sequence, from the bottom. There is no disc between C1 and C2.
VERTEBRA_SEQUENCE = tuple(VERTEBRA_NAMES[label] for label in range(L5, 0, -1))
DISC_SEQUENCE = tuple(
    f"{upper}-{lower}" for lower, upper in itertools.pairwise(("S1", *VERTEBRA_SEQUENCE[:-1]))
)
