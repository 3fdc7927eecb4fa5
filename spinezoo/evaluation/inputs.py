"""Loading a prediction and its reference onto one grid."""

import os
from collections.abc import Collection, Sequence
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import numpy as np

from spinezoo.core.errors import InputError
from spinezoo.core.files import format_path
from spinezoo.imaging.alignment import align_to_grid, pad_to_cover
from spinezoo.imaging.volume import Array, Volume
from spinezoo.io.header import is_identity_affine
from spinezoo.io.masks import is_bare_array, read_label_map
from spinezoo.io.pairing import pair_directories
from spinezoo.io.sources import MaskSource
from spinezoo.result import LabelMapResult


class MaskPair(NamedTuple):
    """A prediction and its reference, not yet loaded."""

    case: str
    prediction: MaskSource
    reference: MaskSource


def list_mask_pairs(prediction: MaskSource, reference: MaskSource) -> list[MaskPair]:
    """Return the pairs of files in two directories, or else the one pair given."""
    first, second = _get_path(prediction), _get_path(reference)
    if first and second and (first.is_dir() or second.is_dir()):
        pairs = pair_directories(first, second, both_masks=True)
        return [MaskPair(paths[1].relative_to(second).as_posix(), *paths) for paths in pairs]
    return [MaskPair(second.name if second else "", prediction, reference)]


def load_mask_pair(
    pair: MaskPair,
    spacing: Sequence[float] | None,
    prediction_labels: Collection[int] | None,
    reference_labels: Collection[int] | None,
) -> tuple[Volume, Volume]:
    """Return the prediction and the reference on one grid, each with only the selected labels."""
    prediction_name = _get_name(pair.prediction, "The prediction")
    reference_name = _get_name(pair.reference, "The reference")
    prediction = _load_mask(pair.prediction, prediction_name, prediction_labels)
    reference = _load_mask(pair.reference, reference_name, reference_labels)

    with_geometry = [
        mask
        for mask, source in ((reference, pair.reference), (prediction, pair.prediction))
        if not is_bare_array(source)
    ]
    if len(with_geometry) == 2:
        prediction, reference = _align_masks(prediction, reference, prediction_name, reference_name)
        with_geometry = [reference]
    elif prediction.shape != reference.shape:
        raise InputError(
            f"The prediction has shape {prediction.shape} and the reference {reference.shape}. An array must "
            "have the other mask's grid and axis order; pass files or images to have their axes matched."
        )
    if with_geometry:
        affine = _resolve_affine(with_geometry[0], spacing)
    else:
        affine = _make_array_affine(spacing, np.asarray(pair.reference).ndim)
    return replace(prediction, affine=affine), replace(reference, affine=affine)


def _get_path(source: MaskSource) -> Path | None:
    return Path(source).expanduser() if isinstance(source, str | os.PathLike) else None


def _get_name(source: MaskSource, default: str) -> str:
    path = _get_path(source)
    return f"{default} {format_path(path)}" if path else default


def _load_mask(source: MaskSource, name: str, labels: Collection[int] | None) -> Volume:
    if isinstance(source, LabelMapResult):
        names = {segment.label: segment.name for segment in source.segments}
        source = replace(source.label_volume, provenance=replace(source.scan.provenance, segment_names=names))
    elif is_bare_array(source):
        array = np.asarray(source)
        if array.ndim not in (2, 3):
            raise InputError(
                f"{name} has {array.ndim} axes. Give a 2D or 3D array, with no batch or channel."
            )
        source = Volume(np.atleast_3d(array), np.eye(4))
    return read_label_map(source, name=name, values=labels)


def _align_masks(
    prediction: Volume, reference: Volume, prediction_name: str, reference_name: str
) -> tuple[Volume, Volume]:
    if reference.provenance.cropped and not prediction.provenance.cropped:
        return prediction, align_to_grid(reference, prediction, reference_name)
    if reference.provenance.cropped:
        reference = pad_to_cover(reference, prediction)
    return align_to_grid(prediction, reference, prediction_name), reference


def _resolve_affine(mask: Volume, spacing: Sequence[float] | None) -> Array:
    if spacing is None or (np.shape(spacing) == (3,) and np.allclose(spacing, mask.spacing, rtol=1e-3)):
        return mask.affine
    if is_identity_affine(mask.affine) or is_identity_affine(mask.affine[:, [2, 1, 0, 3]]):
        return _make_array_affine(spacing, 3)
    raise InputError(
        f"spacing={spacing} contradicts the mask's own, {mask.spacing.round(4).tolist()}. "
        "Omit it: it is needed only when neither mask has geometry."
    )


def _make_array_affine(spacing: Sequence[float] | None, axis_count: int) -> Array:
    if spacing is None or np.shape(spacing) != (axis_count,) or not all(0 < mm < np.inf for mm in spacing):
        raise InputError(
            f"Two arrays need their voxel size, and spacing is {spacing}. Call evaluate(prediction, "
            f"reference, spacing={(1.0,) * axis_count}) with the millimetres along each axis."
        )
    return np.diag([*spacing, 1.0, 1.0][:4])
