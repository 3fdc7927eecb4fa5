"""What the values in a user's masks mean. It does not import Keras."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from spinezoo.core.errors import InputError
from spinezoo.core.segments import ANATOMY_STRUCTURES
from spinezoo.core.structures import STRUCTURES
from spinezoo.imaging.label_map import MAX_LABEL, LabelValues, parse_label_values
from spinezoo.imaging.volume import Volume
from spinezoo.io.numbering import Numbering, convert_to_anatomy_labels, get_value_mapping
from spinezoo.models.class_names import BACKGROUND_CLASS, validate_class_names
from spinezoo.models.spec import ModelSpec
from spinezoo.training.inspection import PairSummary
from spinezoo.training.pairs import Pair

# The numberings that give levels, and those that only count the instances of one structure.
NUMBERINGS = ("spider", "verse", "totalsegmentator", "spinezoo")
_INSTANCE_NUMBERINGS = ("discs", "vertebrae")


@dataclass(frozen=True)
class LabelScheme:
    """The meaning of mask values. With no attribute set, every value above 0 is foreground.

    Attributes:
        label: The values that are foreground.
        classes: The values of each class above 0, in the order of the model's output.
        numbering: The convention by which the values name vertebrae, discs, canal and sacrum.
    """

    label: tuple[int, ...] | None = None
    classes: Mapping[str, tuple[int, ...]] | None = None
    numbering: Numbering | None = None

    @property
    def values(self) -> tuple[int, ...] | None:
        """The mask values that are read, or None for all."""
        return sum(self.classes.values(), ()) if self.classes else self.label

    def fits_classifiers(self, spec: ModelSpec) -> bool:
        """Return whether masks in this scheme can train the classifiers that a model already has."""
        if self.classes:
            return spec.structure == "other" and spec.classes[1:] == spec.foreground == tuple(self.classes)
        return not is_multi_class(spec)

    def load_pair(self, pair: Pair, modality: str | None) -> tuple[list[Volume], Volume]:
        """Return the channels and the mask, which holds class indices, anatomy labels or its own values."""
        channels, mask = pair.load(modality, self.values)
        if self.numbering:
            mask = convert_to_anatomy_labels(mask, self.numbering)
        elif self.classes:
            table = np.zeros(MAX_LABEL + 1, np.uint8)
            for index, values in enumerate(self.classes.values(), 1):
                table[list(values)] = index
            mask = mask.with_voxels(table[mask.voxels])
        return channels, mask


class Candidate(NamedTuple):
    """A reading of the masks. Unless it `is_certain`, the starting model's predictions must confirm it."""

    scheme: LabelScheme
    is_certain: bool


def parse_label_scheme(
    spec: ModelSpec,
    label: LabelValues | None = None,
    classes: Mapping[str, LabelValues] | None = None,
    numbering: Numbering | None = None,
) -> LabelScheme:
    """Validate the options that state what mask values mean, for training the model of `spec`."""
    options = {"label": label, "classes": classes, "numbering": numbering}
    if len(given := [name for name, value in options.items() if value is not None]) > 1:
        raise InputError(f"{' and '.join(given)} each state what the mask values mean. Pass only one.")
    if numbering not in (None, *NUMBERINGS):
        raise InputError(f"numbering={numbering!r} is not valid. Pass one of {', '.join(NUMBERINGS)}.")
    if numbering and not spec.heads:
        raise InputError(
            "numbering= needs an anatomy model, such as ivd-mri or spine-ct, but these weights have no "
            "offset and level heads. Select mask values with label= or classes=."
        )
    values = parse_label_values(label, "label")
    return LabelScheme(
        None if values is None else tuple(values),
        None if classes is None else _parse_classes(classes),
        numbering,
    )


def list_candidate_schemes(
    scheme: LabelScheme, summaries: Sequence[PairSummary], spec: ModelSpec
) -> list[Candidate]:
    """Return the schemes that fit the masks, given the user's options in `scheme`, most specific first.

    Raises:
        InputError: A mask has several values and nothing states their meaning, or an option
            contradicts the masks.
    """
    present = sorted({value for summary in summaries for value in summary.values})
    multi_valued = [summary for summary in summaries if len(summary.values) > 1]
    if scheme.classes:
        _check_classes_are_present(scheme.classes, present)
    elif scheme.numbering:
        _check_numbering(scheme.numbering, summaries)
    elif is_multi_class(spec) and len(present) > 1:
        scheme = _map_values_to_classes(scheme.label, present, spec)
    elif multi_valued and not scheme.label:
        return _infer_candidates(multi_valued, spec)
    return [Candidate(scheme, is_certain=True)]


def make_multi_valued_error(summary: PairSummary, spec: ModelSpec) -> InputError:
    """Return the error for a mask whose values are not instances of the model's structure."""
    first, *_, last = summary.values
    numbering_hint = (
        f" If they are levels, pass numbering= (--numbering): {', '.join(NUMBERINGS)}." * spec.heads
    )
    return InputError(
        f"The mask of {summary.pair.short_name} holds the values {_format_values(summary.values)}, which "
        "are not recognised as instances of the model's own structure. To train one class, select its "
        f"values with label=range({first}, {last + 1}) (--label {first}-{last}). To train several, pass "
        f'classes={{"first": {first}, "second": {last}}} (--class first={first} --class second={last}).'
        f"{numbering_hint}"
    )


def is_multi_class(spec: ModelSpec) -> bool:
    """Return whether the model's result is a class map, as opposed to the instances of one structure."""
    return spec.structure == "other" and len(spec.foreground) > 1


def _parse_classes(classes: Mapping[str, LabelValues]) -> dict[str, tuple[int, ...]]:
    if not isinstance(classes, Mapping):
        raise InputError(
            f"classes={classes!r} is not valid. Map each class name to its mask values, such as "
            '{"bone": 1, "disc": range(201, 226)}.'
        )
    parsed = {
        name: tuple(parse_label_values([] if values is None else values, f"classes[{name!r}]") or ())
        for name, values in classes.items()
        if not (name == BACKGROUND_CLASS and np.array_equal(values, 0))  # type: ignore[arg-type]
    }
    validate_class_names((BACKGROUND_CLASS, *parsed), "classes")
    value, count = Counter(sum(parsed.values(), ())).most_common(1)[0]
    if count > 1:
        names = " and ".join(repr(name) for name, values in parsed.items() if value in values)
        raise InputError(
            f"classes assigns the mask value {value} to {names}. Assign each value to one class."
        )
    return parsed


def _map_values_to_classes(
    label: Sequence[int] | None, present: Sequence[int], spec: ModelSpec
) -> LabelScheme:
    """Assign the values in `label`, or else 1, 2, ..., to the classes of a multi-class model."""
    names = spec.classes[1:]
    values = label or range(1, len(names) + 1)
    if len(values) != len(names) or not set(present) <= set(values):
        raise InputError(
            f"The masks hold the values {_format_values(present)}, but the model has {len(names)} classes "
            f"besides the background. Map the values with classes=, or select {len(names)} with label=."
        )
    return LabelScheme(classes={name: (value,) for name, value in zip(names, values, strict=True)})


def _infer_candidates(summaries: Sequence[PairSummary], spec: ModelSpec) -> list[Candidate]:
    """Return the readings of multi-valued masks for which the user gave no option."""
    candidates = []
    mixed = [summary for summary in summaries if _count_structures(summary) > 1]
    if spec.heads and (numbering := _infer_numbering(summaries)):
        # A chain of one structure could be discs or vertebrae under any values.
        candidates.append(Candidate(LabelScheme(numbering=numbering), is_certain=bool(mixed)))

    plural = STRUCTURES[spec.structure].plural
    chain = Counter(summary.numbering for summary in summaries).most_common(1)[0][0]
    if mixed:
        misfits = mixed
    elif spec.structure == "other":
        # Such instances need not form a column: two femurs lie side by side.
        misfits = [summary for summary in summaries if not summary.is_connected]
    elif chain in _INSTANCE_NUMBERINGS and chain != plural:
        misfits = [summary for summary in summaries if summary.numbering == chain]
    else:
        misfits = [summary for summary in summaries if not summary.is_column and summary.numbering != plural]
    if not misfits:
        candidates.append(Candidate(LabelScheme(), is_certain=chain == plural))
    if not candidates:
        raise make_multi_valued_error(misfits[0], spec)
    return candidates


def _count_structures(summary: PairSummary) -> int:
    """Return how many kinds of structure a mask holds, by its detected numbering."""
    mapping = get_value_mapping(summary.numbering) if summary.numbering else {}
    return len({ANATOMY_STRUCTURES[mapping[value]] for value in summary.values if value in mapping})


def _infer_numbering(summaries: Sequence[PairSummary]) -> Numbering | None:
    """Return the numbering that most masks fit and none contradicts, if it gives levels."""
    if all(summary.pair.has_structure_files for summary in summaries):
        return "totalsegmentator"
    detected = [summary.numbering for summary in summaries if summary.numbering in NUMBERINGS]
    # VerSe's values are a subset of spinezoo's.
    numberings = set(detected) - ({"verse"} if "spinezoo" in detected else set())
    # Instances that every mask counts from 1 or 201 need not start at any particular level.
    is_counted = all(summary.is_column and summary.values[0] in (1, 201) for summary in summaries)
    if len(numberings) != 1 or len(detected) < len(summaries) / 2 or is_counted:
        return None
    numbering = numberings.pop()
    assert numbering
    # Any other value would be dropped. TotalSegmentator's are known to be organs.
    known = get_value_mapping(numbering).keys() | (range(118) if numbering == "totalsegmentator" else ())
    return numbering if all(known >= set(summary.values) for summary in summaries) else None


def _check_classes_are_present(classes: Mapping[str, Sequence[int]], present: Sequence[int]) -> None:
    for name, values in classes.items():
        if not set(values) & set(present):
            raise InputError(
                f"No mask holds the class {name!r} (values {_format_values(values)}). "
                "Correct classes=, or remove the class."
            )


def _check_numbering(numbering: Numbering, summaries: Sequence[PairSummary]) -> None:
    """Refuse a numbering that most masks clearly do not follow."""
    compatible = {"verse": ["spinezoo"], "spinezoo": ["verse"], "spider": ["vertebrae", "spinezoo"]}
    accepted = (None, numbering, *compatible.get(numbering, ()))
    mapping = get_value_mapping(numbering)
    others = [
        summary
        for summary in summaries
        if summary.values and (summary.numbering not in accepted or mapping.keys().isdisjoint(summary.values))
    ]
    if len(others) > len(summaries) / 2:
        raise InputError(
            f"numbering={numbering!r}, but the values {_format_values(others[0].values)} in the mask of "
            f"{others[0].pair.short_name} do not follow it. Correct numbering=, or pass label= or classes=."
        )


def _format_values(values: Sequence[int]) -> str:
    """Return ascending `values` with runs abbreviated, such as "1-5, 100"."""
    runs = np.split(np.array(values), np.flatnonzero(np.diff(values) != 1) + 1)
    return ", ".join(f"{run[0]}-{run[-1]}" if len(run) > 1 else str(run[0]) for run in runs)
