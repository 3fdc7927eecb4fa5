"""One view of an overlay: the tinted image, and the text and lines drawn on it."""

from collections.abc import Iterable, Mapping

import numpy as np
from PIL import Image, ImageDraw, ImageFont
from scipy import ndimage

from spinezoo.core.segments import Color, Segment
from spinezoo.imaging.volume import Array

_FILL_OPACITY = 0.18
_NAME_GAP_PIXELS = 8
_MIN_LETTER_PANEL_PIXELS = 44
_WHITE = (255, 255, 255)
_ANGLE_COLOR = (255, 90, 90)
# An end-plate line is extended by this fraction of its length at each end, to make the angle visible.
_ANGLE_LINE_EXTENSION = 0.6


class Panel:
    """An RGB image that records the bounding box of each text, so that no two overlap."""

    def __init__(self, gray: Array, labels: Array, segments: Mapping[int, Segment], font_size: int) -> None:
        self.image = Image.fromarray(_tint_labels(gray, labels, segments))
        self._labels, self._segments = labels, segments
        self._draw = ImageDraw.Draw(self.image)
        self._font = ImageFont.load_default(font_size)
        self._value_font = ImageFont.load_default(font_size - 3)
        self._text_boxes: list[tuple[float, float, float, float]] = []

    def draw_names(self) -> None:
        """Draw each segment's name in its colour: in front of it if there is space, otherwise behind."""
        boxes = dict(enumerate(ndimage.find_objects(self._labels), 1))
        # The canal is last, since its name may go anywhere along it.
        for segment in sorted(self._segments.values(), key=lambda item: item.structure == "canal"):
            if not (box := boxes.get(segment.label)):
                continue
            rows, columns = np.nonzero(self._labels[box] == segment.label)
            rows, columns = rows + box[0].start, columns + box[1].start
            text = segment.level or segment.name
            width = self._draw.textlength(text, self._font)
            if segment.structure == "canal":
                positions = [
                    (columns[rows == row].max() + _NAME_GAP_PIXELS + width / 2, row)
                    for row in np.quantile(rows, (0.1, 0.3, 0.5, 0.7), method="nearest")
                ]
            else:
                row = rows[columns <= columns.min() + np.ptp(columns) // 3].mean()
                front = columns.min() - _NAME_GAP_PIXELS - width / 2
                positions = [(front - shift, row) for shift in range(0, 100, 4)]
                positions.append((columns.max() + _NAME_GAP_PIXELS + width / 2, row))
            self._draw_text(text, positions, segment.color, self._font)

    def draw_side_letters(self, letters: str) -> None:
        if self.image.width >= _MIN_LETTER_PANEL_PIXELS:
            for letter, column in zip(letters, (10, self.image.width - 10), strict=True):
                self._draw_text(letter, [(column, 12)], _WHITE, self._font)

    def draw_scale_bar(self, pixel_mm: float) -> None:
        length_mm = 50 if self.image.width * pixel_mm > 150 else 10
        row, text = self.image.height - 10, f"{length_mm} mm"
        self._draw.rectangle((8, row, 8 + max(round(length_mm / pixel_mm) - 1, 0), row + 2), _WHITE)
        self._draw_text(
            text, [(8 + self._draw.textlength(text, self._font) / 2, row - 10)], _WHITE, self._font
        )

    def draw_length_line(self, line: Array) -> None:
        """Draw a measured length. `line` holds its two end points in pixels."""
        # The dark border keeps the line visible on bright fluid and bone.
        self._draw.line(line.round().ravel().tolist(), "black", 3)
        self._draw.line(line.round().ravel().tolist(), _WHITE)
        for point in line.round().tolist():
            self._draw.circle(point, 1, _WHITE)

    def draw_length_value(self, line: Array, text: str) -> None:
        """Draw `text` on or beside `line`, unless other text occupies those positions."""
        column, row = line.mean(0)
        positions = [(column, row + shift) for shift in (0, -12, 12)]
        self._draw_text(text, positions, _WHITE, self._value_font)

    def draw_angle_lines(self, lines: Array) -> None:
        """Draw the two end-plate lines of an angle."""
        for line in _extend_lines(lines):
            self._draw.line(line.round().ravel().tolist(), _ANGLE_COLOR, 2)

    def draw_angle_value(self, lines: Array, text: str) -> None:
        """Draw `text` between the right ends of the two `lines`."""
        column, row = np.mean([line[line[:, 0].argmax()] for line in _extend_lines(lines)], 0)
        column += _NAME_GAP_PIXELS + self._draw.textlength(text, self._font) / 2
        positions = [(column, row + shift) for shift in (0, -20, 20, -40, 40)]
        self._draw_text(text, positions, _ANGLE_COLOR, self._font)

    def _draw_text(
        self,
        text: str,
        centers: Iterable[tuple[float, float]],
        color: Color,
        font: ImageFont.FreeTypeFont | ImageFont.ImageFont,
    ) -> None:
        """Draw `text` at the first of `centers` that is free, moved inside the image if necessary."""
        left, top, right, bottom = self._draw.textbbox((0, 0), text, font, "mm", stroke_width=1)
        for column, row in centers:
            x = round(max(min(column, self.image.width - right), -left))
            y = round(max(min(row, self.image.height - bottom), -top))
            box = (x + left, y + top, x + right, y + bottom)
            if not any(
                box[0] < other[2] and other[0] < box[2] and box[1] < other[3] and other[1] < box[3]
                for other in self._text_boxes
            ):
                self._text_boxes.append(box)
                self._draw.text((x, y), text, color, font, "mm", stroke_width=2, stroke_fill="black")
                return


def _extend_lines(lines: Array) -> Array:
    return np.asarray(lines + (lines - lines[:, ::-1]) * _ANGLE_LINE_EXTENSION)


def _tint_labels(gray: Array, labels: Array, segments: Mapping[int, Segment]) -> Array:
    """Return `gray` as RGB, with a translucent fill and an opaque outline for each label."""
    palette = np.zeros((max(segments, default=0) + 1, 3))
    for label, segment in segments.items():
        palette[label] = segment.color
    pixels = np.repeat(gray[..., None], 3, axis=2)
    padded, foreground = np.pad(labels, 1, mode="edge"), labels > 0
    outline = (padded[:-2, 1:-1] != labels) | (padded[2:, 1:-1] != labels)
    outline |= (padded[1:-1, :-2] != labels) | (padded[1:-1, 2:] != labels)
    opacity = np.where(outline[foreground], 1, _FILL_OPACITY)[:, None]
    pixels[foreground] = pixels[foreground] * (1 - opacity) + palette[labels[foreground]] * opacity
    return pixels
