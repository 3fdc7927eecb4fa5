"""Running a model on a user's pairs: scores, and the check of what their mask values mean. No Keras."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence

import numpy as np

from spinezoo.core.segments import ANATOMY_STRUCTURES
from spinezoo.evaluation.metrics import compute_dice
from spinezoo.imaging.label_map import list_label_values
from spinezoo.imaging.volume import Array, Volume
from spinezoo.models.spec import ModelSpec
from spinezoo.pipeline import segment, segment_anatomy
from spinezoo.result import Segmentation
from spinezoo.training.inspection import PairSummary
from spinezoo.training.label_scheme import Candidate, LabelScheme, make_multi_valued_error
from spinezoo.training.pairs import Pair
from spinezoo.weights.exported import ExportedModel
from spinezoo.weights.integrity import StoredModel
from spinezoo.weights.source import ModelSource

FOREGROUND_NAME = "foreground"
# The number of training scans on which the starting model is compared with the masks.
SAMPLE_SCAN_COUNT = 3
# A value is an instance of the model's structure if the prediction covers this fraction of it.
_MIN_INSTANCE_RECALL = 0.25
# Below 1, since the starting model may miss a few instances.
_MIN_RECOGNISED_FRACTION = 0.7
# A model that predicts foreground everywhere confirms nothing. A mask may label only some instances.
_MIN_PRECISION = 0.25


def predict_segmentation(model: ModelSource, channels: Sequence[Volume]) -> Segmentation:
    # `resolve_model_source` passes a `ModelSource` through, which the public signatures do not state.
    return segment(_select_input(model, channels), model, check=False)  # type: ignore[arg-type]


def predict_anatomy(model: ModelSource, channels: Sequence[Volume]) -> Array:
    """Return the anatomy label map that a model with heads predicts."""
    return segment_anatomy(_select_input(model, channels), model, check=False).labels  # type: ignore[arg-type]


def score_model(model: ModelSource, pairs: Iterable[Pair], scheme: LabelScheme) -> dict[str, float]:
    """Return each class's mean Dice over the scans in which it is labelled or predicted."""
    scores = defaultdict(list)
    for pair in pairs:
        for name, predicted, reference in _iter_class_masks(model, pair, scheme):
            if predicted.any() or reference.any():
                scores[name].append(compute_dice(predicted, reference))
    names = scheme.classes or scores
    return {name: float(np.mean(scores[name])) for name in names if scores[name]}


def compute_mean_dice(scores: dict[str, float]) -> float:
    return float(np.mean(list(scores.values()))) if scores else 0.0


def select_scheme(
    candidates: Sequence[Candidate],
    summaries: Sequence[PairSummary],
    model: ModelSource | None,
    is_same_task: bool = False,
) -> LabelScheme:
    """Return the first candidate that is certain, or whose instances `model` finds in a few of the scans.

    Args:
        model: The starting model, or None for a fresh one.
        is_same_task: The user stated that the masks show the model's own structure.

    Raises:
        InputError: No candidate is confirmed.
    """
    sample = [summary for summary in summaries if len(summary.values) > 1][:SAMPLE_SCAN_COUNT]
    for scheme, is_certain in candidates:
        if is_certain or _confirm_instances(model, sample, scheme):
            return scheme
    if is_same_task and not candidates[-1].scheme.numbering:
        return candidates[-1].scheme
    raise make_multi_valued_error(sample[0], model.spec if model else ModelSpec())


def _confirm_instances(model: ModelSource | None, sample: Sequence[PairSummary], scheme: LabelScheme) -> bool:
    if model and _is_trained(model):
        return _recognises_instances(model, sample, scheme)
    if model and model.spec.structure != "other":
        return True
    # This model has no structure yet, so accept only what is clearly a chain of one structure.
    return all(summary.is_column and (len(summary.values) > 2 or summary.numbering) for summary in sample)


def _is_trained(model: ModelSource) -> bool:
    if isinstance(model.origin, StoredModel | ExportedModel):
        return True
    from spinezoo.models.transfer import has_trained_classifiers

    return has_trained_classifiers(model.origin)


def _select_input(model: ModelSource, channels: Sequence[Volume]) -> Volume | tuple[Volume, ...]:
    """A starting model may have fewer input channels than the one that is trained."""
    return channels[0] if model.spec.in_channels == 1 else tuple(channels[: model.spec.in_channels])


def _iter_class_masks(
    model: ModelSource, pair: Pair, scheme: LabelScheme
) -> Iterator[tuple[str, Array, Array]]:
    """Yield each class's name, predicted mask and reference mask."""
    channels, mask = scheme.load_pair(pair, model.spec.modality)
    if scheme.numbering:
        predicted = predict_anatomy(model, channels)
        labelled = {ANATOMY_STRUCTURES[value] for value in list_label_values(mask.voxels)}
        for name in filter(labelled.__contains__, model.spec.classes):
            values = [value for value, structure in ANATOMY_STRUCTURES.items() if structure == name]
            yield str(name), np.isin(predicted, values), np.isin(mask.voxels, values)
    elif scheme.classes:
        predicted = predict_segmentation(model, channels).class_labels
        for index, name in enumerate(scheme.classes, 1):
            yield name, predicted == index, mask.voxels == index
    else:
        yield FOREGROUND_NAME, predict_segmentation(model, channels).mask, mask.voxels > 0


def _recognises_instances(model: ModelSource, summaries: Sequence[PairSummary], scheme: LabelScheme) -> bool:
    """Return whether `model` predicts the structure that `scheme` implies in most mask values."""
    recalls, overlap_count, predicted_count = [], 0, 0
    for summary in summaries:
        mask = scheme.load_pair(summary.pair, model.spec.modality)[1].voxels
        found = np.zeros(mask.shape, bool)
        for _, predicted, reference in _iter_class_masks(model, summary.pair, scheme):
            found |= (predicted > 0) & reference
            predicted_count += int(np.count_nonzero(predicted))
        overlap_count += int(np.count_nonzero(found))
        recalls += [found[mask == value].mean() for value in list_label_values(mask)]
    recognised_fraction = float(np.mean(np.greater_equal(recalls, _MIN_INSTANCE_RECALL)))
    return (
        recognised_fraction >= _MIN_RECOGNISED_FRACTION and overlap_count >= _MIN_PRECISION * predicted_count
    )
