"""The label values that make up each class, in a prediction and in its reference."""

from collections.abc import Mapping
from typing import NamedTuple

from spinezoo.anatomy import Anatomy
from spinezoo.core.errors import InputError
from spinezoo.core.segments import ANATOMY_STRUCTURES
from spinezoo.core.structures import STRUCTURES
from spinezoo.imaging.label_map import LabelValues, list_label_values, parse_label_values
from spinezoo.imaging.volume import Volume
from spinezoo.io.sources import MaskSource
from spinezoo.result import Segmentation

type ClassValues = Mapping[str, list[int]]


class ScoredClass(NamedTuple):
    """A class, and its values in each mask."""

    name: str
    prediction_values: list[int]
    reference_values: list[int]


def parse_classes(classes: Mapping[str, LabelValues] | None, option_name: str) -> ClassValues | None:
    """Return the values of each class in the option `option_name`."""
    if classes is None:
        return None
    if not isinstance(classes, Mapping) or not classes:
        raise InputError(
            f"{option_name}={classes!r} is not valid. Map each class name to its mask values, such as "
            '{"bone": 1, "disc": range(201, 226)}.'
        )
    return {
        str(name): parse_label_values(values, f"{option_name}[{name!r}]") or []
        for name, values in classes.items()
        if name != "background"
    }


def has_classes(source: MaskSource) -> bool:
    """Return whether `source` is a result whose values are classes rather than instances."""
    return isinstance(source, Anatomy) or (isinstance(source, Segmentation) and source.is_multiclass)


def list_classes_by_value(prediction: Volume, reference: Volume) -> list[ScoredClass]:
    """Return one class for each value in either mask, with its segment name if a mask has one."""
    names = {**reference.provenance.segment_names, **prediction.provenance.segment_names}
    values = sorted({*list_label_values(prediction.voxels), *list_label_values(reference.voxels)})
    return [ScoredClass(names.get(value, str(value)), [value], [value]) for value in values]


def match_classes(
    classes: ClassValues, prediction_classes: ClassValues | None, source: MaskSource, prediction: Volume
) -> list[ScoredClass]:
    """Return each of `classes` with its values in `prediction`, which was loaded from `source`.

    They come from `prediction_classes`, else from the class names of a result, else from `classes`.
    """
    if prediction_classes is None:
        prediction_classes = _get_result_classes(source)
    if prediction_classes is None:
        _check_same_numbering(classes, prediction)
        prediction_classes = classes
    if unknown := [name for name in classes if name not in prediction_classes]:
        raise InputError(
            f"classes has {unknown[0]!r}, but the classes of the prediction are "
            f"{', '.join(prediction_classes)}. Use those names, or pass prediction_classes."
        )
    return [ScoredClass(name, prediction_classes[name], values) for name, values in classes.items()]


def _get_result_classes(source: MaskSource) -> ClassValues | None:
    if isinstance(source, Anatomy):
        by_structure = {
            name: [value for value, structure in ANATOMY_STRUCTURES.items() if structure == name]
            for name in dict.fromkeys(ANATOMY_STRUCTURES.values())
        }
        return by_structure | {name: [value] for value, name in source.label_names.items()}
    if isinstance(source, Segmentation) and source.is_multiclass:
        return {name: [index] for index, name in enumerate(source.class_names) if index}
    if isinstance(source, Segmentation):
        names = (*source.class_names[1:], STRUCTURES[source.structure].noun)
        return {name: list(range(1, 256)) for name in names}
    return None


def _check_same_numbering(classes: ClassValues, prediction: Volume) -> None:
    """Refuse a prediction that holds class indices, as a saved result does, if `classes` does not."""
    values = set(list_label_values(prediction.voxels))
    if values <= set(range(1, len(classes) + 1)) and values - set().union(*classes.values()):
        indices = {name: index for index, name in enumerate(classes, 1)}
        raise InputError(
            f"The prediction has the values {sorted(values)}, which are not those in classes. If they are "
            f"class indices, pass prediction_classes={indices} (--prediction-class)."
        )
