"""Sagittal and coronal overlays of a result, true to scale."""

from collections.abc import Sequence
from io import BytesIO
from pathlib import Path
from typing import TYPE_CHECKING, Protocol

import numpy as np
from PIL import Image

from spinezoo.core.errors import InputError
from spinezoo.core.files import PathLike, format_path, write_atomically
from spinezoo.core.segments import Segment
from spinezoo.imaging.checks import detect_modality
from spinezoo.imaging.volume import Array, Volume
from spinezoo.visualization.formats import PICTURE_SUFFIXES
from spinezoo.visualization.panel import Panel
from spinezoo.visualization.reformation import CORONAL, SAGITTAL, Reformation, View

if TYPE_CHECKING:
    from spinezoo.analysis.annotations import Annotation

_THUMBNAIL_PIXELS, _MIN_HEIGHT_PIXELS = 300, 720
# The height that each segment needs for its name.
_NAME_PIXELS = 22
# At this scale, the values of the three heights fit on a vertebral body.
_ANNOTATED_PIXEL_MM = 0.3
_PANEL_GAP_PIXELS = 4
_BONE_WINDOW_HU = (-300.0, 1000.0)
_ANGLE_NAMES = {
    "lumbar_lordosis_degrees": "lordosis ",
    "thoracic_kyphosis_degrees": "kyphosis ",
    "cobb_degrees": "Cobb ",
}


class DrawableResult(Protocol):
    """A scan with a label map on its grid."""

    @property
    def scan(self) -> Volume: ...

    @property
    def label_volume(self) -> Volume: ...

    @property
    def segments(self) -> Sequence[Segment]: ...


def render_overlay(
    result: DrawableResult, thumbnail: bool = False, annotations: Sequence[Annotation] = ()
) -> Image.Image:
    """Return a sagittal and a coronal view side by side, each curved to follow the spine."""
    segments = {segment.label: segment for segment in result.segments}
    height = max(_MIN_HEIGHT_PIXELS, len(segments) * _NAME_PIXELS)
    reformation = Reformation(
        result.scan,
        result.label_volume,
        segments,
        _THUMBNAIL_PIXELS if thumbnail else height,
        _ANNOTATED_PIXEL_MM if annotations else np.inf,
    )
    samples = {view: reformation.sample_view(view) for view in (SAGITTAL, CORONAL)}
    low, high = _select_window([values for values, _ in samples.values()], result.scan)
    images = []
    for view, (values, labels) in samples.items():
        gray = np.nan_to_num((values - low) * (255 / (high - low))).clip(0, 255).astype(np.uint8)
        panel = Panel(gray, labels, segments, font_size=12 if thumbnail else 16)
        if not thumbnail:
            panel.draw_side_letters(view.side_letters)
            if view is SAGITTAL:
                panel.draw_scale_bar(reformation.pixel_mm)
        _draw_annotations(panel, view, reformation, annotations)
        images.append(panel.image)
    sagittal, coronal = images
    overlay = Image.new("RGB", (sagittal.width + _PANEL_GAP_PIXELS + coronal.width, sagittal.height))
    overlay.paste(sagittal)
    overlay.paste(coronal, (sagittal.width + _PANEL_GAP_PIXELS, 0))
    overlay.info["dpi"] = (25.4 / reformation.pixel_mm,) * 2
    return overlay


def render_overlay_png(result: DrawableResult, thumbnail: bool = False) -> bytes:
    """Return the image of `render_overlay` encoded as PNG."""
    buffer = BytesIO()
    render_overlay(result, thumbnail).save(buffer, "PNG", compress_level=3)
    return buffer.getvalue()


def write_overlay(overlay: Image.Image, path: PathLike) -> None:
    """Write an image from `render_overlay`, with the resolution at which it prints at life size."""
    if Path(path).suffix.lower() not in PICTURE_SUFFIXES:
        raise InputError(
            f"The suffix of {format_path(path)} is not an image format. "
            f"Use one of {', '.join(PICTURE_SUFFIXES)}."
        )
    with write_atomically(path) as temporary:
        overlay.save(temporary, dpi=overlay.info["dpi"])


def _select_window(views: Sequence[Array], scan: Volume) -> tuple[float, float]:
    """Return the intensities that are displayed as black and as white."""
    if detect_modality(scan) == "CT":
        return _BONE_WINDOW_HU
    sample = np.concatenate([values[np.isfinite(values)] for values in views])[::7]
    low, high = np.percentile(sample, [0.5, 99]).tolist() if sample.size else (0, 0)
    return low, high if high > low else low + 1


def _draw_annotations(
    panel: Panel, view: View, reformation: Reformation, annotations: Sequence[Annotation]
) -> None:
    """Draw the lines of `view`, then the names, then the values, so that no line crosses a text."""
    projected = [
        (annotation, reformation.project_points(annotation.segments, view))
        for annotation in sorted(annotations, key=lambda item: item.kind != "angle")
        if annotation.plane == view.plane
    ]
    for annotation, lines in projected:
        if annotation.kind == "angle":
            panel.draw_angle_lines(lines)
        else:
            panel.draw_length_line(lines[0])
    if view is SAGITTAL:
        panel.draw_names()
    for annotation, lines in projected:
        if annotation.kind == "angle":
            panel.draw_angle_value(lines, _ANGLE_NAMES.get(annotation.name, "") + annotation.text)
        else:
            panel.draw_length_value(lines[0], annotation.text.removesuffix(" mm"))
