"""A labelled scan, prepared for sampling training patches."""

from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np
from numpy.typing import ArrayLike
from scipy import ndimage

from spinezoo.imaging.resampling import resample_labels
from spinezoo.imaging.volume import Array, Volume
from spinezoo.models.spec import ModelSpec

CODE_COUNT = 256
NO_LEVEL = -1
_FOCUS_POINT_COUNT = 2000


@dataclass(frozen=True, eq=False)
class Legend:
    """The meaning of each uint8 code in a case's label map. Every array has `CODE_COUNT` rows.

    Attributes:
        allowed_classes: Boolean, one column for each class. A row with several classes is a partial
            label, and a row with all of them is unlabelled.
        is_instance: Whether the code's voxels are one vertebra or disc, for the offset head.
        levels: The level head's target, from 0 (C1) to 23 (L5), or `NO_LEVEL`.
        is_focus: Whether most patches are to be centred near the code's voxels.
    """

    allowed_classes: Array
    is_instance: Array
    levels: Array
    is_focus: Array

    @classmethod
    def create(cls, class_count: int) -> Legend:
        """Return a legend in which every code is unlabelled."""
        return cls(
            np.ones((CODE_COUNT, class_count), bool),
            np.zeros(CODE_COUNT, bool),
            np.full(CODE_COUNT, NO_LEVEL),
            np.zeros(CODE_COUNT, bool),
        )

    @classmethod
    def from_class_count(cls, class_count: int) -> Legend:
        """Return the legend in which code `c` is class `c`, and each class above 0 is a focus."""
        legend = cls.create(class_count)
        for index in range(class_count):
            legend.define(index, [index], is_focus=index > 0)
        return legend

    def define(
        self,
        codes: ArrayLike,
        classes: Sequence[int],
        *,
        is_instance: bool = False,
        levels: ArrayLike = NO_LEVEL,
        is_focus: bool = False,
    ) -> None:
        """Set the meaning of one code or several."""
        codes = np.asarray(codes, int)
        self.allowed_classes[codes] = np.isin(np.arange(self.allowed_classes.shape[1]), classes)
        self.is_instance[codes], self.levels[codes], self.is_focus[codes] = is_instance, levels, is_focus


@dataclass(frozen=True, eq=False)
class Case:
    """A windowed image and its labels, in the networks' orientation at the scan's own spacing.

    The labels keep their full resolution, from which each patch gets partial-volume fractions.

    Attributes:
        image: float16, of shape (left-right, head-foot, front-back, channel).
        codes: uint8; `legend` gives their meaning.
        centroids: The mean voxel index of each focus or instance code, of shape (CODE_COUNT, 3).
        focus_points: Voxel indices, one per row, near which most patches are centred.
        weight: The case's sampling frequency, relative to the others of its source.
    """

    image: Array = field(repr=False)
    codes: Array = field(repr=False)
    spacing_mm: Array
    legend: Legend = field(repr=False)
    centroids: Array = field(repr=False)
    focus_points: Array = field(repr=False)
    weight: float = 1.0


def prepare_case(channels: Sequence[Volume], codes: Volume, legend: Legend, spec: ModelSpec) -> Case:
    """Crop and window aligned scans, one for each input channel, as inference does."""
    content, _ = spec.preprocessing.prepare_scan(channels[0])
    images = [
        spec.preprocessing.prepare_scan(channel)[1](resample_labels(channel, content).voxels).astype("f4")
        for channel in channels
    ]
    return build_case(
        np.stack(images, -1), resample_labels(codes, content).voxels, content.spacing, legend, spec
    )


def build_case(
    image: Array, codes: Array, spacing_mm: Array, legend: Legend, spec: ModelSpec, weight: float = 1.0
) -> Case:
    """Make a case from a windowed `image`, of shape (*codes.shape, channel), in the networks' orientation."""
    ratio = spec.preprocessing.spacing_mm / spacing_mm
    # With linear interpolation, this has the variance of the triangular filter that inference applies.
    sigma = np.sqrt(np.maximum(ratio**2 - 1, 0) / 6)
    image = ndimage.gaussian_filter(image, (*sigma, 0), output=np.float32, mode="nearest")
    # Two samples for each voxel of the model's grid are enough after that filter.
    strides = np.maximum(ratio.round(3) // 2, 1).astype(int)
    subsample = tuple(slice(None, None, stride) for stride in strides)
    codes = np.ascontiguousarray(codes[subsample], np.uint8)

    points = np.argwhere((legend.is_focus | legend.is_instance)[codes])
    point_codes = codes[tuple(points.T)]
    counts = np.maximum(np.bincount(point_codes, minlength=CODE_COUNT), 1)
    centroids = np.stack([np.bincount(point_codes, axis, CODE_COUNT) / counts for axis in points.T], 1)
    # The square root samples small structures, such as cervical vertebrae, more than their volume would.
    odds = legend.is_focus[point_codes] * counts[point_codes] ** -0.5
    focus_points = (
        np.random.default_rng(0).choice(points, _FOCUS_POINT_COUNT, p=odds / odds.sum())
        if odds.any()
        else points[:0]
    )
    image = np.ascontiguousarray(image[subsample], np.float16)
    return Case(image, codes, spacing_mm * strides, legend, centroids, focus_points, weight)
