"""The measured result of one scan, from the model's labels or from an edited mask."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from spinezoo.analysis.annotations import Annotation
from spinezoo.anatomy import Anatomy
from spinezoo.anatomy_loading import load_anatomy
from spinezoo.cohort.records import Row
from spinezoo.cohort.rows import convert_to_row
from spinezoo.core.errors import InputError
from spinezoo.core.flags import WRONG_ORIENTATION, Flag
from spinezoo.core.levels import UNNAMED_DISC_LABELS, UNNAMED_VERTEBRA_LABELS
from spinezoo.core.segments import ANATOMY_STRUCTURES, get_level_name
from spinezoo.core.structures import STRUCTURES
from spinezoo.imaging.components import extract_components_from_bottom
from spinezoo.imaging.volume import Array
from spinezoo.io.masks import read_label_map
from spinezoo.result import Segmentation

_UNNAMED_LABELS = {"disc": UNNAMED_DISC_LABELS, "vertebra": UNNAMED_VERTEBRA_LABELS}
# An edited instance is a predicted one if they share at least this fraction of the smaller one's voxels.
_MIN_OVERLAP_FRACTION = 0.5


@dataclass(frozen=True)
class MeasuredResult:
    """A result with everything that the tables and the report show of it."""

    result: Segmentation | Anatomy
    rows: tuple[Row, ...]
    sequence: str | None
    annotations: Sequence[Annotation] = ()
    alignment: Row | None = None


def measure_result(result: Segmentation | Anatomy) -> MeasuredResult:
    if isinstance(result, Anatomy):
        measured = result.measurements()
        rows = tuple(
            convert_to_row(record) | {"structure": structure}
            for structure, records in (("vertebra", measured.vertebrae), ("disc", measured.discs))
            for record in records
        )
        alignment = convert_to_row(measured.alignment)
        return MeasuredResult(result, rows, measured.sequence, measured.annotations, alignment)
    rows = tuple(map(convert_to_row, result.measurements()))
    if result._selection is None:
        return MeasuredResult(result, rows, result.scan.provenance.sequence)
    measured = result._selection.source.measurements
    return MeasuredResult(result, rows, measured.sequence, _select_annotations(measured.annotations, result))


def measure_edited_mask(
    path: Path, prediction: Segmentation | Anatomy, lowest_level: str | None
) -> MeasuredResult:
    """Measure the mask at `path`. `prediction` supplies what that mask cannot hold.

    Flags about the predicted labels no longer apply, but those about the scan do.
    """
    scan = prediction.scan
    flags = tuple(f for f in prediction.flags if f in scan.provenance.flags or f.code == WRONG_ORIENTATION)
    if isinstance(prediction, Anatomy):
        anatomy = load_anatomy(path, scan, modality=prediction.modality, lowest_level=lowest_level)
        return measure_result(replace(anatomy, flags=tuple(dict.fromkeys((*flags, *anatomy.flags)))))

    labels = read_label_map(path, scan).voxels
    order = [component.label for component in extract_components_from_bottom(scan.with_voxels(labels))]
    if max(order, default=0) > np.iinfo(np.uint8).max or len(order) > len(UNNAMED_DISC_LABELS):
        raise InputError(
            f"The edited mask has {len(order)} labels up to {max(order)}, where one label from 1 to 255 for "
            f"each {STRUCTURES[prediction.structure].noun} was expected."
        )
    levels = _find_levels(labels, order, prediction, lowest_level)
    if unnamed := tuple(label for label in order if label not in levels):
        message = (
            "Some labels of the edited mask have no level. Set lowest_level in overrides.csv to name them."
        )
        flags += (Flag("unnamed_after_edit", message, unnamed),)
    edited = Segmentation(
        labels.astype(np.uint8),
        scan,
        prediction.structure,
        tuple(levels.get(label) for label in range(1, max(order, default=0) + 1)),
        flags,
        fluid_signal=prediction.fluid_signal,
    )
    return _measure_in_context(edited, order, prediction) if prediction._selection else measure_result(edited)


def _find_levels(
    labels: Array, order: Sequence[int], prediction: Segmentation, lowest_level: str | None
) -> dict[int, str]:
    """Return the level of each edited label that has one. `order` lists the labels from the bottom.

    With `lowest_level`, the levels are counted. Otherwise a label keeps its predicted level, up to the
    first label that was added, moved or renumbered: such an edit says that the model miscounted.
    """
    names = STRUCTURES[prediction.structure].level_names
    if lowest_level in names:
        return dict(zip(order, names[names.index(lowest_level) :], strict=False))
    edited_sizes, predicted_sizes, overlaps = (
        np.bincount(values, minlength=256)
        for values in (
            labels[labels > 0],
            prediction.labels[prediction.labels > 0],
            labels[(labels == prediction.labels) & (labels > 0)],
        )
    )
    predicted_levels, levels = dict(enumerate(prediction.levels, 1)), {}
    for label in order:
        if overlaps[label] <= _MIN_OVERLAP_FRACTION * min(edited_sizes[label], predicted_sizes[label]):
            break
        if level := predicted_levels.get(label):
            levels[label] = level
    return levels


def _measure_in_context(
    edited: Segmentation, order: Sequence[int], prediction: Segmentation
) -> MeasuredResult:
    """Measure `edited` among the other predicted structures, which slip and canal size require."""
    assert prediction._selection
    structure, selection = edited.structure, prediction._selection
    values_by_level = {
        get_level_name(value): value for value, name in ANATOMY_STRUCTURES.items() if name == structure
    } | dict(zip(prediction.levels, selection.values, strict=True))
    unnamed = iter(_UNNAMED_LABELS[structure])
    values = {
        label: values_by_level[level] if (level := edited.levels[label - 1]) else next(unnamed)
        for label in order
    }
    lookup_table = np.zeros(256, np.uint8)
    lookup_table[list(values)] = list(values.values())
    context = np.where(prediction.labels > 0, 0, selection.source.labels)
    merged = np.where(edited.labels > 0, lookup_table[edited.labels], context)
    flags = tuple(
        replace(flag, labels=tuple(values[label] for label in flag.labels)) for flag in edited.flags
    )
    measured = replace(selection.source, lazy_labels=merged, flags=flags).measurements

    records = {record.label: record for record in (*measured.vertebrae, *measured.discs)}
    rows = tuple(
        convert_to_row(replace(records[values[label]], label=label, level=edited.levels[label - 1]))
        for label in order
    )
    return MeasuredResult(edited, rows, measured.sequence, _select_annotations(measured.annotations, edited))


def _select_annotations(annotations: Sequence[Annotation], result: Segmentation) -> list[Annotation]:
    """Return the annotations of the values in the table of `result`'s structure."""
    return [
        annotation
        for annotation in annotations
        if annotation.kind == "length" and ANATOMY_STRUCTURES[annotation.labels[0]] == result.structure
    ]
