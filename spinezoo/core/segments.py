"""The name, structure and colour of each value in a label map."""

from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass, replace

from spinezoo.core.levels import (
    C1,
    CANAL,
    DISC_OFFSET,
    L1,
    L5,
    L6,
    SACRUM,
    T12,
    T13,
    UNNAMED_DISC_LABELS,
    UNNAMED_VERTEBRA_LABELS,
    VERTEBRA_NAMES,
)
from spinezoo.core.structures import STRUCTURES, StructureName

type Color = tuple[int, int, int]

# The structure of each valid value of an anatomy label map. There is no disc below C1.
ANATOMY_STRUCTURES: dict[int, StructureName] = {
    **dict.fromkeys([*VERTEBRA_NAMES, *UNNAMED_VERTEBRA_LABELS], "vertebra"),
    **dict.fromkeys([DISC_OFFSET + label for label in VERTEBRA_NAMES if label != C1], "disc"),
    **dict.fromkeys(UNNAMED_DISC_LABELS, "disc"),
    SACRUM: "sacrum",
    CANAL: "canal",
}

# Light colours, distinguishable with a colour vision deficiency. Adjacent labels never share one.
_INSTANCE_COLORS = ((255, 176, 0), (86, 180, 233), (255, 120, 190), (40, 210, 160), (240, 228, 66))
# In an anatomy label map, vertebrae are warm and discs are cool.
_ANATOMY_COLORS: dict[str, tuple[Color, ...]] = {
    "vertebra": ((255, 176, 0), (240, 228, 66), (255, 125, 70)),
    "disc": ((86, 180, 233), (40, 210, 160), (150, 235, 255)),
    "canal": ((175, 110, 255),),
    "sacrum": ((255, 120, 190),),
}


@dataclass(frozen=True)
class Segment:
    """One value of a label map.

    Attributes:
        label: The voxel value.
        name: The level, or else the structure and an index, such as "vertebra 2". Unique in its map.
        structure: The key in `STRUCTURES`.
        level: The anatomical level, such as "L1" or "L4-L5"; None if it is withheld or does not apply.
        color: Red, green and blue, each from 0 to 255.
    """

    label: int
    name: str
    structure: StructureName
    level: str | None
    color: Color


def describe_instances(count: int, structure: str, levels: Sequence[str | None]) -> tuple[Segment, ...]:
    """Return the segments of a label map whose values 1 to `count` are instances of `structure`."""
    row, level_by_label = STRUCTURES[structure], dict(enumerate(levels, 1))
    return tuple(
        Segment(
            label,
            level_by_label.get(label) or f"{row.noun} {label}",
            row.name,
            level_by_label.get(label),
            _INSTANCE_COLORS[(label - 1) % len(_INSTANCE_COLORS)],
        )
        for label in range(1, count + 1)
    )


def describe_classes(class_names: Sequence[str]) -> tuple[Segment, ...]:
    """Return the segments of a label map whose values index `class_names`; index 0 is the background."""
    return tuple(
        replace(segment, name=name, structure=STRUCTURES.get(name, STRUCTURES["other"]).name)
        for segment, name in zip(
            describe_instances(len(class_names) - 1, "other", ()), class_names[1:], strict=True
        )
    )


def describe_anatomy_labels(labels: Iterable[int]) -> tuple[Segment, ...]:
    """Return the segments of the anatomy label map that contains `labels`, in ascending order."""
    present = set(labels)
    segments = []
    for label in sorted(present):
        structure, level = ANATOMY_STRUCTURES[label], get_level_name(label, present)
        name = level or structure
        for unnamed in (UNNAMED_VERTEBRA_LABELS, UNNAMED_DISC_LABELS):
            if label in unnamed:
                name = f"{structure} {unnamed.index(label) + 1}"
        colors = _ANATOMY_COLORS[structure]
        # T13 lies between the consecutive values T12 and L1, so it takes the colour that precedes T12's.
        color_index = label - T13 + T12 - 1 if label % DISC_OFFSET == T13 and level else label
        segments.append(Segment(label, name, structure, level, colors[color_index % len(colors)]))
    return tuple(segments)


def get_level_name(label: int, present: Collection[int] = ()) -> str | None:
    """Return the level of an anatomy label value, or None if it has no level.

    The discs below T12 and L5 end at T13 and L6 if those, or their own discs, are among `present`.
    The disc below T11 ends at L1 if L1 or its disc is present, and neither T12 nor its disc is.
    """
    if label in VERTEBRA_NAMES:
        return VERTEBRA_NAMES[label]
    upper = label - DISC_OFFSET
    if upper not in VERTEBRA_NAMES:
        return None
    vertebrae = {value - DISC_OFFSET if value > DISC_OFFSET else value for value in present}
    if (variant := {T12: T13, L5: L6}.get(upper, -1)) in vertebrae:
        lower = VERTEBRA_NAMES[variant]
    elif upper + 1 == T12 and T12 not in vertebrae and L1 in vertebrae:
        lower = VERTEBRA_NAMES[L1]
    elif upper in (L5, L6):
        lower = "S1"
    else:
        lower = VERTEBRA_NAMES[L1 if upper == T13 else upper + 1]
    return f"{VERTEBRA_NAMES[upper]}-{lower}"
