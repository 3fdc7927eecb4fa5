"""Builds the result objects from a network's outputs: post-processing, upsampling and flags."""

from collections.abc import Collection
from dataclasses import dataclass, replace
from functools import partial

from spinezoo.analysis.signal import measure_fluid_signal
from spinezoo.anatomy import Anatomy, select_structure
from spinezoo.core.flags import WRONG_ORIENTATION, Flag
from spinezoo.core.structures import STRUCTURES, StructureName
from spinezoo.core.tasks import TASKS_BY_MODALITY, Modality
from spinezoo.imaging.components import extract_components_from_bottom
from spinezoo.imaging.volume import Volume
from spinezoo.models.spec import INSTANCE_CLASSES, ModelSpec
from spinezoo.postprocessing.column import separate_components, separate_discs
from spinezoo.postprocessing.counting import name_levels
from spinezoo.postprocessing.decoding import ANATOMY_CLASSES, DecodedAnatomy, decode_anatomy
from spinezoo.postprocessing.probabilities import Probabilities
from spinezoo.postprocessing.quality import collect_quality_flags, compute_doubt
from spinezoo.postprocessing.upsampling import (
    upsample_class_labels,
    upsample_class_probabilities,
    upsample_labels,
    upsample_probability,
)
from spinezoo.postprocessing.watershed import separate_vertebrae
from spinezoo.result import Segmentation

_SEPARATORS = {"chain": separate_discs, "watershed": separate_vertebrae, "components": separate_components}
_MIN_SIGNAL_PROBABILITY = 0.9


@dataclass(frozen=True)
class Prediction:
    """The network's `outputs` for `scan`. `content` is `scan` without its blank border."""

    scan: Volume
    content: Volume
    outputs: Probabilities
    flags: tuple[Flag, ...]

    @property
    def has_wrong_orientation(self) -> bool:
        return any(flag.code == WRONG_ORIENTATION for flag in self.flags)


def is_anatomy_model(spec: ModelSpec) -> bool:
    """Return whether the instances and levels of `spec` come from its heads, and not from its mask."""
    return spec.heads and spec.structure in INSTANCE_CLASSES and spec.structure in spec.classes


def set_modality(scan: Volume, modality: Modality | None) -> Volume:
    """Return `scan` with `modality` in its provenance, unless its header states CT or MR."""
    if modality is None or scan.provenance.modality in TASKS_BY_MODALITY:
        return scan
    return replace(scan, provenance=replace(scan.provenance, modality=modality))


def build_anatomy(prediction: Prediction, lowest_level: str | None, modality: Modality) -> Anatomy:
    """Return all the structures in `prediction`, which is from a model with heads."""
    prediction = replace(prediction, scan=set_modality(prediction.scan, modality))
    return _decode_structures(prediction, lowest_level, modality, ANATOMY_CLASSES)[0]


def build_segmentation(prediction: Prediction, lowest_level: str | None, probability: bool) -> Segmentation:
    """Return the model's own structure in `prediction`. Its other classes are upsampled on first use."""
    outputs, spec = prediction.outputs, prediction.outputs.spec
    build_instances = _build_from_votes if is_anatomy_model(spec) else _build_from_mask
    grids = (prediction.scan, prediction.content)
    return replace(
        build_instances(prediction, lowest_level),
        fluid_signal=_measure_fluid_signal(prediction),
        class_names=spec.classes,
        is_multiclass=not STRUCTURES[spec.structure].level_names and len(spec.foreground) > 1,
        _probability=upsample_probability(outputs.foreground, *grids, spec.heads) if probability else None,
        _class_labels=partial(upsample_class_labels, outputs, *grids) if len(spec.classes) > 2 else None,
        _class_probabilities=partial(upsample_class_probabilities, outputs, *grids) if probability else None,
    )


def _measure_fluid_signal(prediction: Prediction) -> float | None:
    outputs = prediction.outputs
    canal, vertebrae = outputs.get_class("canal"), outputs.get_class("vertebra")
    if canal is None or vertebrae is None or outputs.spec.modality == "CT":
        return None
    masks = [Volume(values > _MIN_SIGNAL_PROBABILITY, outputs.affine) for values in (canal, vertebrae)]
    return measure_fluid_signal(masks[0], masks[1], prediction.scan)


def _decode_structures(
    prediction: Prediction,
    lowest_level: str | None,
    modality: Modality,
    structures: Collection[StructureName],
) -> tuple[Anatomy, DecodedAnatomy]:
    """Return the anatomy with only `structures` upsampled, and the whole of it on the model grid."""
    outputs = prediction.outputs
    decoded = decode_anatomy(outputs, lowest_level, withhold_names=prediction.has_wrong_orientation)
    components = extract_components_from_bottom(decoded.select_labels(outputs.spec.structure))
    quality_flags = collect_quality_flags(components, [component.label for component in components], outputs)
    flags = (*prediction.flags, *quality_flags, *decoded.flags)
    labels = decoded.upsample_labels(prediction.scan, prediction.content, structures)
    doubt = compute_doubt(components, outputs, flags)
    return Anatomy(labels, prediction.scan, modality, flags, doubt, decoded.level_confidences), decoded


def _build_from_votes(prediction: Prediction, lowest_level: str | None) -> Segmentation:
    spec = prediction.outputs.spec
    modality = spec.modality or ("CT" if spec.preprocessing.intensity == "hounsfield" else "MR")
    anatomy, decoded = _decode_structures(prediction, lowest_level, modality, [spec.structure])
    whole_labels = partial(decoded.upsample_labels, prediction.scan, prediction.content)
    return select_structure(anatomy, spec.structure, whole_labels)


def _build_from_mask(prediction: Prediction, lowest_level: str | None) -> Segmentation:
    outputs, structure = prediction.outputs, STRUCTURES[prediction.outputs.spec.structure]
    instances = _SEPARATORS[structure.separation](outputs)
    labels, kept = upsample_labels(instances, outputs.foreground, prediction.scan, prediction.content)
    by_label = {component.label: component for component in extract_components_from_bottom(instances)}
    components = [by_label[label] for label in kept]
    levels, level_flags = name_levels(components, outputs, lowest_level)
    quality_flags = collect_quality_flags(components, range(1, len(kept) + 1), outputs)
    flags = (*prediction.flags, *quality_flags, *level_flags)
    return Segmentation(
        labels,
        prediction.scan,
        structure.name,
        levels=(None,) * len(levels) if prediction.has_wrong_orientation else tuple(levels),
        flags=flags,
        doubt=compute_doubt(components, outputs, flags),
    )
