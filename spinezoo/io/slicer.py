"""3D Slicer segmentations (.seg.nrrd): layers, segment names and a cropped extent."""

import re
from collections.abc import Collection, Mapping
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from spinezoo.core.flags import Flag
from spinezoo.imaging.label_map import list_label_values, validate_label_map
from spinezoo.imaging.volume import Array, Volume
from spinezoo.io.header import check_size, resolve_affine
from spinezoo.io.text_header import read_header_text

_SEGMENT_KEY = re.compile(r"Segment(\d+)_(?:ID|Name|LabelValue)")


@dataclass(frozen=True)
class _Segment:
    layer: int
    stored_value: int
    name: str | None


def is_slicer_segmentation(path: Path) -> bool:
    """Return whether the NRRD file `path` is a Slicer segmentation, by its name or its header."""
    name = path.name.lower()
    return name.endswith(".seg.nrrd") or (
        name.endswith((".nrrd", ".nhdr")) and bool(_SEGMENT_KEY.search(read_header_text(path)))
    )


def read_slicer_segmentation(path: Path, values: Collection[int] | None = None) -> Volume:
    """Merge the layers of a Slicer segmentation into one label map, on the file's own grid.

    A segment keeps its label value unless an earlier segment, in another layer, has the same; it then
    gets the next unused value. Only segments whose value is in `values` are merged, if that is given.
    Where segments overlap the smaller one takes the voxel, and the result is flagged.
    """
    from spinezoo.io.itk import open_itk_layers

    header, metadata = open_itk_layers(path)
    check_size(header)
    affine = resolve_affine(replace(header, shape=header.shape[:3]), None, None, None, accept_identity=True)
    layers = np.moveaxis(validate_label_map(header.load(), header.name), -1, 0)
    segments = _assign_label_values(_list_segments(metadata, layers))
    selected = {value: segment for value, segment in segments.items() if values is None or value in values}
    labels, overlap_count = _merge_layers(layers, selected)

    message = f"Segments overlap in {overlap_count:,} voxels, which were assigned to the smaller segment."
    provenance = replace(
        header.provenance,
        flags=(Flag("overlapping_segments", message),) if overlap_count else (),
        segment_names={value: segment.name for value, segment in segments.items() if segment.name},
        cropped=True,
    )
    return Volume(labels, affine, provenance)


def _list_segments(metadata: Mapping[str, str], layers: Array) -> list[_Segment]:
    indices = sorted({int(match[1]) for key in metadata if (match := _SEGMENT_KEY.fullmatch(key))})
    stored = [(layer, value) for layer, voxels in enumerate(layers) for value in list_label_values(voxels)]
    names = {}
    for index in indices:
        # Before Slicer 4.11, each segment had a layer of its own, with the value 1.
        layer = metadata.get(f"Segment{index}_Layer", str(index if len(layers) > 1 else 0)).strip()
        value = metadata.get(f"Segment{index}_LabelValue", "1").strip()
        if layer.isdecimal() and value.isdecimal() and int(layer) < len(layers):
            names[int(layer), int(value)] = metadata.get(f"Segment{index}_Name")
    return [_Segment(*key, names.get(key)) for key in dict.fromkeys([*names, *stored])]


def _assign_label_values(segments: list[_Segment]) -> dict[int, _Segment]:
    next_value = max((segment.stored_value for segment in segments), default=0) + 1
    by_value: dict[int, _Segment] = {}
    for segment in segments:
        if segment.stored_value in by_value:
            by_value[next_value] = segment
            next_value += 1
        else:
            by_value[segment.stored_value] = segment
    return by_value


def _merge_layers(layers: Array, segments: Mapping[int, _Segment]) -> tuple[Array, int]:
    """Return the label map of `segments`, and the number of voxels that are in more than one."""
    labels = np.zeros_like(layers[0], np.min_scalar_type(max(segments, default=0)))
    voxel_counts = np.zeros(max(segments, default=0) + 1, int)
    is_overlap = np.zeros_like(labels, bool)
    for layer_index, layer in enumerate(layers):
        occupied = np.nonzero(layer)
        stored_values = layer[occupied]
        layer_values = np.zeros(len(stored_values), labels.dtype)
        for value, segment in segments.items():
            if segment.layer == layer_index:
                is_segment = stored_values == segment.stored_value
                layer_values[is_segment], voxel_counts[value] = value, np.count_nonzero(is_segment)
        previous = labels[occupied]
        is_overlap[occupied] |= (previous > 0) & (layer_values > 0)
        is_smaller = (layer_values > 0) & (voxel_counts[layer_values] <= voxel_counts[previous])
        labels[occupied] = np.where((previous == 0) | is_smaller, layer_values, previous)
    return labels, int(np.count_nonzero(is_overlap))
