"""Reading masks and label maps."""

import os
from collections.abc import Collection
from pathlib import Path

import numpy as np

from spinezoo.core.errors import InputError
from spinezoo.core.files import PathLike, format_path
from spinezoo.imaging.alignment import align_to_grid
from spinezoo.imaging.label_map import is_label_map, list_label_values, select_labels, validate_label_map
from spinezoo.imaging.volume import Array, Volume
from spinezoo.io.header import check_size
from spinezoo.io.reading import load_volume, open_source, resolve_input_path
from spinezoo.io.slicer import is_slicer_segmentation, read_slicer_segmentation
from spinezoo.io.sources import LabelledResult, MaskSource

# A label map with up to this many values need not be piecewise constant.
_MAX_UNCHECKED_VALUE_COUNT = 32


def read_label_map(
    source: MaskSource,
    like: Volume | None = None,
    *,
    name: str | None = None,
    values: Collection[int] | None = None,
) -> Volume:
    """Read a mask or label map as uint8 or uint16.

    Args:
        source: Anything that `read` accepts, a 3D Slicer segmentation, or a result.
        like: The volume whose grid and axis order the result gets. An array without geometry must
            already have its shape and axis order.
        name: The subject of error messages; by default the file name.
        values: The values to keep; by default all.

    Returns:
        The label map. `provenance.segment_names` has the names in a Slicer segmentation.

    Raises:
        InputError: `source` cannot be read, does not hold labels, or is not on the grid of `like`.
    """
    name = name or (format_path(source) if isinstance(source, str | os.PathLike) else "The mask")
    volume = _read_volume(source, like, name, values)
    labels = validate_label_map(volume.voxels, name)
    _check_not_image(labels, name)
    volume = volume.with_voxels(labels if values is None else select_labels(labels, values))
    return volume if like is None else align_to_grid(volume, like, name)


def is_label_map_file(path: PathLike) -> bool:
    """Return whether a volume file holds a label map, judged by its content. Geometry is not checked.

    Raises:
        InputError: The file cannot be read.
    """
    path = resolve_input_path(path)
    if _is_slicer_file(path):
        return True
    header = open_source(path)
    check_size(header)
    return is_label_map(header.load())


def is_bare_array(source: object) -> bool:
    """Return whether `source` is an array without geometry."""
    return hasattr(source, "__array__") and not hasattr(source, "affine")


def _check_not_image(labels: Array, name: str) -> None:
    if (
        labels.max() > _MAX_UNCHECKED_VALUE_COUNT
        and not is_label_map(labels)
        and (value_count := len(list_label_values(labels))) > _MAX_UNCHECKED_VALUE_COUNT
    ):
        raise InputError(
            f"{name} looks like a scan, not a mask: it has {value_count:,} values that vary from voxel to "
            "voxel. Check that the mask of this case exists, and the order of the arguments."
        )


def _is_slicer_file(path: Path) -> bool:
    return path.is_file() and is_slicer_segmentation(path)


def _read_volume(
    source: MaskSource, like: Volume | None, name: str, values: Collection[int] | None
) -> Volume:
    if isinstance(source, Volume):
        return source
    if isinstance(source, LabelledResult):
        return Volume(source.label_volume.voxels, source.label_volume.affine)
    if isinstance(source, str | os.PathLike) and _is_slicer_file(path := resolve_input_path(source)):
        return read_slicer_segmentation(path, values)
    if like is not None and is_bare_array(source):
        voxels = np.asarray(source)
        if voxels.shape[:3] != like.shape or voxels.size != like.voxels.size:
            raise InputError(
                f"{name} has the shape {voxels.shape}, where {like.shape} was expected. An array must have "
                "the grid and axis order of the other image; pass a file to have its axes matched."
            )
        return Volume(voxels.reshape(like.shape), like.affine)
    return load_volume(open_source(source), accept_identity=True)
