"""The script that gives the report's viewer one scan's slices, labels and annotations.

A page that is opened from `file://` can neither fetch a file nor read the pixels of an image file,
but it can load a script. The viewer computes overlays and other planes, so that the cohort does not.
"""

import base64
import json
import zlib
from collections.abc import Sequence
from io import BytesIO

import numpy as np
from nibabel.affines import apply_affine
from PIL import Image

from spinezoo.analysis.annotations import Annotation
from spinezoo.core.segments import Segment
from spinezoo.imaging.volume import Array, Box, Volume, compute_bounding_box

# The axes are slice, row and column of a sagittal view with the anterior side at the left.
_VIEWER_ORIENTATION = "LIP"
_SLICE_AXIS = 0
# Sagittal slices beyond this distance from the labels are omitted, which bounds the size of a CT.
_LATERAL_MARGIN_MM = 30
_MIN_WIDTH_MM = 120
_BONE_WINDOW_HU = (-300.0, 1200.0)
_MRI_WINDOW_PERCENTILES = (0.5, 99.5)
_JPEG_QUALITY = 88


def encode_slices(
    scan: Volume, labels: Array, is_ct: bool, segments: Sequence[Segment], annotations: Sequence[Annotation]
) -> bytes:
    """Return a script that passes the scan, at its acquired resolution, to the viewer's `receiveScan`."""
    label_volume = scan.with_voxels(labels).reoriented(_VIEWER_ORIENTATION)
    label_box = compute_bounding_box(label_volume.voxels)
    slab = (_select_slices(label_volume, label_box), slice(None), slice(None))
    image = scan.reoriented(_VIEWER_ORIENTATION).cropped(slab)
    label_box = label_box or (slice(0, 0),) * 3
    window = _BONE_WINDOW_HU if is_ct else _compute_mri_window(image.voxels)
    ras_to_index = np.linalg.inv(image.affine)
    content = {
        "shape": image.shape,
        "spacing": image.spacing.tolist(),
        "slices": [_encode_jpeg(pixels, window) for pixels in image.voxels],
        "labelStart": [
            int(side.start - (kept.start or 0)) for side, kept in zip(label_box, slab, strict=True)
        ],
        "labelShape": label_volume.voxels[label_box].shape,
        "labels": _encode_base64(zlib.compress(label_volume.voxels[label_box].astype(np.uint8).tobytes(), 1)),
        "segments": {segment.label: {"name": segment.name, "color": segment.color} for segment in segments},
        "annotations": [
            {
                "name": annotation.name,
                "kind": annotation.kind,
                "plane": annotation.plane,
                "text": annotation.text,
                "lines": apply_affine(ras_to_index, np.array(annotation.segments)).round(2).tolist(),
            }
            for annotation in annotations
        ],
    }
    return f"receiveScan({json.dumps(content, separators=(',', ':'))});\n".encode()


def _select_slices(volume: Volume, label_box: Box | None) -> slice:
    """Return the range of sagittal slices to store: that of `label_box`, or the center, with a margin."""
    count, spacing_mm = volume.shape[_SLICE_AXIS], volume.spacing[_SLICE_AXIS]
    labelled = label_box[_SLICE_AXIS] if label_box else slice(count // 2, count // 2)
    start, stop = labelled.start, labelled.stop
    margin = int(
        np.ceil(max(_LATERAL_MARGIN_MM / spacing_mm, (_MIN_WIDTH_MM / spacing_mm - (stop - start)) / 2))
    )
    return slice(max(start - margin, 0), min(stop + margin, count))


def _compute_mri_window(voxels: Array) -> tuple[float, float]:
    sample = voxels[:: len(voxels) // 8 + 1, ::5, ::5]
    sample = sample[np.isfinite(sample)]
    low, high = np.percentile(sample, _MRI_WINDOW_PERCENTILES).tolist() if sample.size else (0.0, 0.0)
    return low, high if high > low else low + 1


def _encode_jpeg(pixels: Array, window: tuple[float, float]) -> str:
    low, high = window
    gray = pixels.astype(np.float32)
    gray -= low
    gray *= 255 / (high - low)
    np.fmin(np.fmax(gray, 0, out=gray), 255, out=gray)  # Unlike clip, fmax also replaces NaN.
    buffer = BytesIO()
    Image.fromarray(gray.astype(np.uint8, order="C")).save(buffer, "JPEG", quality=_JPEG_QUALITY)
    return _encode_base64(buffer.getvalue())


def _encode_base64(content: bytes) -> str:
    return base64.b64encode(content).decode()
