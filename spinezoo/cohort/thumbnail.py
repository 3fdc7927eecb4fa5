"""The picture on a scan's card in the report."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from io import BytesIO

import numpy as np

from spinezoo.core.segments import Segment
from spinezoo.imaging.volume import Volume
from spinezoo.visualization.overlay import DrawableResult, render_overlay

# About the size of a thumbnail's pixel. Finer voxels only make it slower to draw.
_MAX_SPACING_MM = 1.25
_JPEG_QUALITY = 75


@dataclass(frozen=True)
class _SubsampledResult:
    scan: Volume
    label_volume: Volume
    segments: Sequence[Segment]


def encode_thumbnail(result: DrawableResult) -> bytes:
    """Return a small sagittal and coronal overlay as a JPEG file."""
    subsampled = _SubsampledResult(
        _subsample_volume(result.scan), _subsample_volume(result.label_volume), result.segments
    )
    buffer = BytesIO()
    render_overlay(subsampled, thumbnail=True).save(buffer, "JPEG", quality=_JPEG_QUALITY)
    return buffer.getvalue()


def _subsample_volume(volume: Volume) -> Volume:
    strides = np.maximum(_MAX_SPACING_MM // volume.spacing, 1).astype(int)
    voxels = volume.voxels[tuple(slice(None, None, stride) for stride in strides)]
    return replace(volume, voxels=voxels, affine=volume.affine * [*strides, 1])
