"""The lines and angles behind the measurements, for pictures and reports."""

from dataclasses import dataclass
from typing import Literal

from spinezoo.analysis.records import Point
from spinezoo.imaging.volume import Array


@dataclass(frozen=True)
class Annotation:
    """One measured length or angle.

    Attributes:
        name: The field that holds the value, such as "anterior_height_mm" or "cobb_degrees".
        kind: "length" (millimetres) or "angle" (degrees).
        plane: The view in which it is measured.
        value: The measured value.
        labels: The values in the anatomy label map that it concerns.
        segments: Line segments in RAS millimetres: one for a length, two end plates for an angle.
    """

    name: str
    kind: Literal["length", "angle"]
    plane: Literal["sagittal", "coronal"]
    value: float
    labels: tuple[int, ...]
    segments: tuple[tuple[Point, Point], ...]

    @property
    def text(self) -> str:
        """The value with its unit, such as "12.3 mm" or "41°"."""
        return f"{self.value:z.1f} mm" if self.kind == "length" else f"{self.value:z.0f}°"


def convert_to_point(position: Array) -> Point:
    """Return `position` as a tuple of Python floats."""
    x, y, z = position.tolist()
    return x, y, z


def annotate_length(name: str, value: float, label: int, start: Array, end: Array) -> Annotation:
    """Return the annotation of a sagittal length from `start` to `end`."""
    segment = convert_to_point(start), convert_to_point(end)
    return Annotation(name, "length", "sagittal", value, (label,), (segment,))
