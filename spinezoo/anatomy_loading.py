"""`load_anatomy`: an `Anatomy` from a saved, corrected or third-party label map."""

import os
from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace

import numpy as np
from numpy.typing import ArrayLike

from spinezoo.anatomy import Anatomy
from spinezoo.core.errors import InputError
from spinezoo.core.files import format_path
from spinezoo.core.flags import Flag
from spinezoo.core.segments import ANATOMY_STRUCTURES
from spinezoo.core.tasks import TASKS_BY_MODALITY, Modality
from spinezoo.imaging.alignment import align_to_grid
from spinezoo.imaging.checks import detect_modality
from spinezoo.imaging.components import extract_components_from_bottom
from spinezoo.imaging.label_map import list_label_values
from spinezoo.imaging.volume import Array, Volume
from spinezoo.io.masks import is_bare_array, read_label_map
from spinezoo.io.numbering import Numbering, get_value_mapping, map_label_values, require_numbering
from spinezoo.io.reading import open_source, read
from spinezoo.io.review_state import read_review_state
from spinezoo.io.segment_names import is_default_segment_name, parse_segment_name
from spinezoo.io.sources import MaskSource, ScanSource
from spinezoo.postprocessing.orientation import check_label_orientation
from spinezoo.postprocessing.relabeling import (
    assign_unnamed_labels,
    collect_level_conflicts,
    count_levels_from_lowest,
)

_UNKNOWN_MODALITY = Flag(
    "unknown_modality",
    "The scan is neither clearly an MRI nor a CT in Hounsfield units, so intensities are not measured. "
    "Pass modality='MR' or modality='CT' (--modality).",
)
_ASSUMED_LEVELS = Flag(
    "assumed_levels",
    "SPIDER's numbering has no levels, so they are counted from the lowest vertebra as L5. "
    "Pass lowest_level (--lowest-level) to confirm or change this.",
)
_NO_LEVELS = "The label map numbers its {} without levels. Pass lowest_level (--lowest-level) to name them."
_NUMBERING_FLAGS = {
    "spider": _ASSUMED_LEVELS,
    **{
        numbering: Flag("unnamed_levels", _NO_LEVELS.format(numbering))
        for numbering in ("discs", "vertebrae")
    },
}


def load_anatomy(
    labels: MaskSource,
    scan: ScanSource,
    *,
    numbering: Numbering | None = None,
    lowest_level: str | None = None,
    modality: Modality | None = None,
    spacing: Sequence[float] | None = None,
    orientation: str | None = None,
    affine: ArrayLike | None = None,
    series: str | int | None = None,
) -> Anatomy:
    """Return the `Anatomy` of a saved, corrected or third-party label map. No network is run.

    Named segments, as in a 3D Slicer .seg.nrrd, are read by name. Otherwise the numbering is recognised
    from the values and their geometry. A file that `Anatomy.save` wrote keeps its flags and
    confidences until its labels are edited.

    Args:
        labels: A file, image or array on the grid of `scan`. A file or image may have another axis
            order, and a .seg.nrrd may be layered and cropped.
        scan: The image that `labels` belongs to, as for `read`.
        numbering: The meaning of the values, in place of recognition and of segment names: "spinezoo",
            "verse", "spider", "totalsegmentator" (version 2), or "discs" or "vertebrae" for 1, 2, ...
            from the bottom.
        lowest_level: The name of the lowest vertebra or disc, such as "L5" or "L4-L5". All levels are
            counted from it, as far as the first missing one.
        modality: "CT" or "MR"; by default that of the DICOM header or the intensities.
        spacing: As for `read`, for `scan`. The geometry options also apply to `labels` if it has the
            scan's header.
        orientation: As for `read`, for `scan`.
        affine: As for `read`, for `scan`.
        series: As for `read`, for `scan`.

    Raises:
        InputError: A file cannot be read, the grids differ, or the numbering is unknown or ambiguous.

    Example:
        >>> load_anatomy("corrected.seg.nrrd", "t2.nii.gz").compute_alignment()  # doctest: +SKIP
    """
    if modality is not None and modality not in TASKS_BY_MODALITY:
        raise InputError(f"modality={modality!r} is not valid. Expected 'CT', 'MR' or None.")
    image = read(
        scan, spacing=spacing, orientation=orientation, affine=affine, series=series, modality=modality
    )
    name = format_path(labels) if isinstance(labels, str | os.PathLike) else "labels"
    grid = image
    if spacing is not None or orientation is not None or affine is not None:
        grid = _select_label_grid(labels, image, open_source(scan, series, modality).affine)

    def read_labels(values: Collection[int] | None = None) -> Volume:
        return replace(read_label_map(labels, grid, name=name, values=values), affine=image.affine)

    label_map, modality = read_labels(), modality or detect_modality(image)

    is_renamed = any(parse_segment_name(text) != v for v, text in label_map.provenance.segment_names.items())
    is_unchanged = numbering in (None, "spinezoo") and lowest_level is None and not is_renamed
    if is_unchanged and (state := read_review_state(labels, label_map)):
        flags = tuple(dict.fromkeys([*state.flags, *image.provenance.flags]))
        modality = modality or state.modality
        return Anatomy(label_map.voxels, image, modality, flags, state.doubt, state.level_confidences)

    if numbering is None and (by_name := _map_segment_names(label_map, name)):
        has_overlap = bool(label_map.provenance.flags)
        label_map, value_flags = _convert_values(label_map, by_name)
        # An ignored segment in another layer, such as a screw, must not take voxels from the anatomy.
        if value_flags and has_overlap:
            label_map = map_label_values(read_labels(by_name), by_name)
    else:
        numbering = numbering or require_numbering(label_map, name)
        label_map, value_flags = _convert_values(label_map, get_value_mapping(numbering))
    label_map, level_flags = _assign_levels(label_map, lowest_level, _NUMBERING_FLAGS.get(numbering or ""))

    flags = (*image.provenance.flags, *label_map.provenance.flags, *value_flags, *level_flags)
    if modality is None:
        image = replace(image, provenance=replace(image.provenance, sequence="other"))
        flags += (_UNKNOWN_MODALITY,)
    return Anatomy(label_map.voxels, image, modality or "MR", tuple(dict.fromkeys(flags)))


def _select_label_grid(labels: MaskSource, image: Volume, header_affine: Array | None) -> Volume:
    """Return `image`, with the affine of its header if `labels` was drawn on that and not on the override."""
    if header_affine is None or is_bare_array(labels):
        return image
    label_map, header_grid = read_label_map(labels), replace(image, affine=header_affine)
    if np.allclose(label_map.affine, image.affine, atol=1e-3):
        return image
    try:
        align_to_grid(label_map, header_grid, "labels")
    except InputError:
        return image
    return header_grid


def _map_segment_names(label_map: Volume, name: str) -> dict[int, int]:
    """Return the anatomy value of each segment whose name has one. Empty if no name is a vertebra or disc."""
    names = label_map.provenance.segment_names
    mapping = {value: label for value, text in names.items() if (label := parse_segment_name(text))}
    if not any(ANATOMY_STRUCTURES[label] in ("vertebra", "disc") for label in mapping.values()):
        return {}
    has_anatomy_values = all(value == label for value, label in mapping.items())
    for value in list_label_values(label_map.voxels):
        # A program that edits the voxels and copies the header adds values without adding segments.
        if value not in names and has_anatomy_values and value in ANATOMY_STRUCTURES:
            mapping[value] = value
        elif is_default_segment_name(text := names.get(value, "")):
            raise InputError(
                f"The segment {text or value!r} of {name} has no anatomical name, although others have. "
                "Rename it, for example to L1, L4-L5, canal or sacrum, or delete it."
            )
    return mapping


def _convert_values(label_map: Volume, mapping: Mapping[int, int]) -> tuple[Volume, list[Flag]]:
    names = label_map.provenance.segment_names
    ignored = [
        names.get(value, str(value)) for value in list_label_values(label_map.voxels) if value not in mapping
    ]
    message = (
        f"These labels are not a vertebra, disc, canal or sacrum, and were ignored: {', '.join(ignored)}."
    )
    return map_label_values(label_map, mapping), [Flag("ignored_labels", message)] if ignored else []


def _assign_levels(
    label_map: Volume, lowest_level: str | None, numbering_flag: Flag | None
) -> tuple[Volume, list[Flag]]:
    """Return `label_map` with its final levels, and the flags about them."""
    components = extract_components_from_bottom(label_map)
    if not components:
        return label_map, [Flag("nothing_found", "The label map has no vertebra, disc, canal or sacrum.")]
    if orientation_flag := check_label_orientation(label_map):
        return map_label_values(label_map, assign_unnamed_labels(components, {})), [orientation_flag]
    if lowest_level is None:
        return label_map, [*filter(None, [numbering_flag]), *collect_level_conflicts(components)]
    mapping, flags = count_levels_from_lowest(components, lowest_level)
    return map_label_values(label_map, mapping), flags
