"""Closed surfaces of a label map, as binary STL."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
from nibabel.affines import apply_affine
from scipy import sparse
from skimage.measure import marching_cubes

from spinezoo.core.errors import InputError
from spinezoo.core.files import PathLike, format_path, write_atomically
from spinezoo.core.segments import Color, Segment
from spinezoo.imaging.components import Component, extract_components
from spinezoo.imaging.volume import LPS_TO_RAS, Array, Volume
from spinezoo.io.segments import build_segment_paths
from spinezoo.io.writing import check_output

# STL has no field for the coordinate system or for colour. 3D Slicer reads SPACE= from the header.
# COLOR= and a default RGBA value declare that each triangle's attribute is a 15-bit colour.
_HEADER = b"spinezoo surface in patient coordinates. SPACE=LPS UNITS=mm COLOR=\xff\xff\xff\xff".ljust(80)
_TRIANGLE = np.dtype([("normal", "<f4", 3), ("vertices", "<f4", (3, 3)), ("attribute", "<u2")])
# Taubin smoothing: each shrinking step is followed by an inflating one, which preserves the volume.
_SMOOTHING_STEPS = (0.5, -0.53) * 10
# At exactly 0.5, voxels that share only an edge would give a non-manifold surface.
_ISOSURFACE_LEVEL = 0.499


def write_stl(labels: Volume, segments: Sequence[Segment], path: PathLike) -> None:
    """Write the closed surfaces of all labels to one file, in LPS millimetres."""
    _write_surfaces(_match_components(labels, segments, path), path)


def write_stl_directory(labels: Volume, segments: Sequence[Segment], directory: PathLike) -> list[Path]:
    """Write the surface of each non-empty segment to `directory`/<name>.stl, and return the paths."""
    matches = _match_components(labels, segments, directory)
    paths = build_segment_paths(directory, [segment.name for _, segment in matches], ".stl")
    for path in paths:
        check_output(path, labels)
    for match, path in zip(matches, paths, strict=True):
        _write_surfaces([match], path)
    return paths


def _match_components(
    labels: Volume, segments: Sequence[Segment], path: PathLike
) -> list[tuple[Component, Segment]]:
    components = extract_components(labels)
    if not components:
        raise InputError(
            f"Nothing was segmented, so there is no surface to write to {format_path(path)}. "
            "Save the empty label map in a volume format, such as .nii.gz."
        )
    segments_by_label = {segment.label: segment for segment in segments}
    return [(component, segments_by_label[component.label]) for component in components]


def _write_surfaces(matches: Sequence[tuple[Component, Segment]], path: PathLike) -> None:
    records = np.concatenate([_build_records(component, segment.color) for component, segment in matches])
    with write_atomically(path) as temporary:
        temporary.write_bytes(_HEADER + len(records).to_bytes(4, "little") + records.tobytes())


def _build_records(component: Component, color: Color) -> Array:
    triangles = _compute_triangles(component)
    normals = np.cross(triangles[:, 1] - triangles[:, 0], triangles[:, 2] - triangles[:, 0])
    records = np.zeros(len(triangles), _TRIANGLE)
    records["normal"] = normals / np.maximum(np.linalg.norm(normals, axis=1, keepdims=True), 1e-12)
    records["vertices"] = triangles
    red, green, blue = (channel >> 3 for channel in color)
    records["attribute"] = red | green << 5 | blue << 10
    return records


def _compute_triangles(component: Component) -> Array:
    """Return the vertices of each triangle, anticlockwise as seen from outside."""
    # The padding closes the surface where the field of view truncates the structure.
    vertices, faces, _, _ = marching_cubes(
        np.pad(component.padded_mask.voxels, 1), _ISOSURFACE_LEVEL, gradient_direction="ascent"
    )
    affine = np.linalg.inv(LPS_TO_RAS) @ component.padded_mask.affine
    vertices = apply_affine(affine, _smooth_vertices(vertices - 1.0, faces))
    return np.asarray(vertices[faces if np.linalg.det(affine) > 0 else faces[:, ::-1]])


def _smooth_vertices(vertices: Array, faces: Array) -> Array:
    edges = (faces.ravel(), np.roll(faces, 1, axis=1).ravel())
    adjacency = sparse.csr_array((np.ones(faces.size), edges))
    degrees = adjacency.sum(1)[:, None]
    for step in _SMOOTHING_STEPS:
        vertices = vertices + step * (adjacency @ vertices / degrees - vertices)
    return vertices
