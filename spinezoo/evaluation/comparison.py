"""Scoring predicted masks against the ground truth."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace

import numpy as np
from scipy import ndimage
from tqdm import tqdm

from spinezoo.core.errors import InputError
from spinezoo.evaluation.classes import has_classes, list_classes_by_value, match_classes, parse_classes
from spinezoo.evaluation.inputs import MaskPair, list_mask_pairs, load_mask_pair
from spinezoo.evaluation.metrics import compare_masks, match_instances
from spinezoo.evaluation.scores import Evaluation, Score
from spinezoo.imaging.label_map import LabelValues, parse_label_values, select_labels
from spinezoo.imaging.volume import Volume
from spinezoo.io.sources import MaskSource
from spinezoo.result import Segmentation


def evaluate(
    prediction: MaskSource,
    reference: MaskSource,
    *,
    spacing: Sequence[float] | None = None,
    per_instance: bool = False,
    per_class: bool | None = None,
    classes: Mapping[str, LabelValues] | None = None,
    prediction_classes: Mapping[str, LabelValues] | None = None,
    prediction_labels: LabelValues | None = None,
    reference_labels: LabelValues | None = None,
    tolerance_mm: float = 1.0,
    progress: bool = False,
) -> Evaluation:
    """Score a prediction against a reference on the same grid, or two directories of them.

    Args:
        prediction: A `Segmentation` or `Anatomy`, a file, an image object, an array, or a directory.
        reference: The ground truth, in any of those forms. The files of two directories pair by name.
            An array beside a mask that has a grid is taken to be on that grid, in the same axis order.
        spacing: Millimetres along each axis, if neither mask has geometry.
        per_instance: Score each disc or vertebra, and count those found, missed and false.
        per_class: Score each value against the same value in the other mask. This is the default for
            an `Anatomy` or a multi-class result, unless `per_instance` or a label selection is given.
        classes: The reference values of each class to score, as for `finetune`. A result's values are
            found by class name; a file's or an array's are taken to be the same as the reference's.
        prediction_classes: The predicted values of each class, if they differ from `classes`.
        prediction_labels: The predicted values that count; by default all but 0.
        reference_labels: The reference values that count; by default all but 0.
        tolerance_mm: The largest distance at which two surfaces agree, for `surface_dice`.
        progress: Show a progress bar on standard error.

    Returns:
        The mean of each metric, with the individual `rows` and the scores of the `classes`.

    Raises:
        InputError: The masks cannot be paired or are not on one grid, one is not a mask, or the
            selected labels are in none of them.

    Example:
        >>> evaluate(segment_ivd("t2.nii.gz"), "truth.nii.gz", reference_labels=3).dice  # doctest: +SKIP
        >>> evaluate("predictions/", "references/", per_instance=True).to_csv("scores.csv")  # doctest: +SKIP
    """
    if not tolerance_mm >= 0:
        raise InputError(f"tolerance_mm={tolerance_mm} is not valid. Give a distance of 0 or more.")
    prediction_values = _parse_labels(prediction_labels, "prediction_labels")
    reference_values = _parse_labels(reference_labels, "reference_labels")
    class_values = parse_classes(classes, "classes")
    prediction_class_values = parse_classes(prediction_classes, "prediction_classes")
    if prediction_class_values and not class_values:
        raise InputError(
            "prediction_classes requires classes, but classes=None. Pass the reference's values too."
        )
    has_selection = bool(prediction_values or reference_values)
    if per_class is None:
        per_class = has_classes(prediction) and not (per_instance or has_selection)

    rows: list[Score] = []
    pairs = list_mask_pairs(prediction, reference)
    for pair in tqdm(pairs, unit="scan", disable=not progress or len(pairs) == 1):
        masks = load_mask_pair(pair, spacing, prediction_values, reference_values)
        if class_values:
            scored_classes = match_classes(class_values, prediction_class_values, pair.prediction, masks[0])
        else:
            scored_classes = list_classes_by_value(*masks) if per_class else []
        for name, *values in scored_classes:
            selected = [
                mask.with_voxels(select_labels(mask.voxels, v)) for mask, v in zip(masks, values, strict=True)
            ]
            scores = _score_masks(pair, selected, per_instance, tolerance_mm, has_selection=True)
            rows += [replace(score, class_name=name) for score in scores]
        if not scored_classes:
            rows += _score_masks(pair, masks, per_instance, tolerance_mm, has_selection=has_selection)

    if rows and all(row.status == "absent" for row in rows):
        options = {
            "prediction_labels": prediction_labels,
            "reference_labels": reference_labels,
            "classes": classes,
        }
        selection = ", ".join(f"{name}={value!r}" for name, value in options.items() if value is not None)
        raise InputError(
            f"With {selection}, both masks are empty, so there is nothing to score. Check the values."
        )
    return Evaluation.from_rows(rows, per_instance=per_instance)


def _parse_labels(labels: LabelValues | None, option_name: str) -> list[int] | None:
    """Return the values of a label option. A 0 among others, as in `range(26)`, selects nothing."""
    if np.iterable(labels) and not isinstance(labels, str | bytes):
        items = list(labels)  # type: ignore[arg-type]
        labels = [item for item in items if item != 0] or items
    return parse_label_values(labels, option_name)


def _score_masks(
    pair: MaskPair, masks: Sequence[Volume], per_instance: bool, tolerance_mm: float, *, has_selection: bool
) -> list[Score]:
    prediction, reference = masks
    if has_selection and not (prediction.voxels.any() or reference.voxels.any()):
        return [Score(pair.case, None, "absent")]
    if per_instance:
        prediction = _label_instances(prediction, pair.prediction)
        reference = _label_instances(reference, pair.reference)
        return list(_score_instances(pair.case, prediction, reference, tolerance_mm))
    metrics = compare_masks(prediction.voxels > 0, reference.voxels > 0, reference.affine, tolerance_mm)
    return [Score(pair.case, metrics)]


def _label_instances(mask: Volume, source: MaskSource) -> Volume:
    """Return `mask` with one value for each instance. A binary mask is split into connected components."""
    values = mask.voxels[mask.voxels > 0]
    if (isinstance(source, Segmentation) and not source.is_multiclass) or (values != values[:1]).any():
        return mask
    return mask.with_voxels(ndimage.label(mask.voxels, np.ones((3, 3, 3)))[0])


def _score_instances(
    case: str, prediction: Volume, reference: Volume, tolerance_mm: float
) -> Iterator[Score]:
    matching = match_instances(prediction.voxels, reference)
    predicted_labels = {match.reference: match.prediction for match in matching.found}
    for label in sorted([*predicted_labels, *matching.missed]):
        predicted_label = predicted_labels.get(label)
        predicted = (
            prediction.voxels == predicted_label
            if predicted_label
            else np.zeros_like(prediction.voxels, bool)
        )
        metrics = compare_masks(predicted, reference.voxels == label, reference.affine, tolerance_mm)
        yield Score(case, metrics, "found" if predicted_label else "missed", label, predicted_label)
    for label in matching.false:
        yield Score(case, None, "false", predicted_label=label)
