"""From a prepared scan to the network's outputs on the model grid."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from spinezoo.imaging.preprocessing import IntensityWindow
from spinezoo.imaging.resampling import Grid, compute_model_grid, resample_volume
from spinezoo.imaging.volume import Array, Box, Volume, expand_box
from spinezoo.inference.engine import InferenceEngine
from spinezoo.inference.options import InferenceOptions
from spinezoo.inference.patch_scan import DEFAULT_STRIDE, scan_patches
from spinezoo.inference.sliding_window import predict_batch, predict_volume
from spinezoo.models.spec import PATCH_SIZE
from spinezoo.postprocessing.probabilities import Probabilities

# The smallest input on which a model with heads is trained, in voxels.
_MIN_SHAPE_WITH_HEADS = (32, 48, 48)
_LARGE_SCAN_VOXELS = 150_000_000


class Channel(NamedTuple):
    """One input image, as `Preprocessing.prepare_scan` returns it."""

    content: Volume
    window: IntensityWindow

    @property
    def is_large(self) -> bool:
        """Whether the scan itself takes so much memory that inference should use less."""
        return self.content.voxels.size > _LARGE_SCAN_VOXELS

    def resample(self, grid: Grid) -> Array:
        """Return the windowed image on `grid`."""
        return resample_volume(self.content, grid, convert=self.window, outside=self.window.air).voxels


def predict_region(
    engine: InferenceEngine,
    channels: Sequence[Channel],
    box: Box | None = None,
    options: InferenceOptions | None = None,
) -> Probabilities:
    """Return the outputs in `box` of the model grid of `channels[0]`; by default on the whole grid."""
    spec, options = engine.spec, options or InferenceOptions()
    grid = compute_model_grid(channels[0].content, spec.preprocessing.spacing_mm)
    box = box or tuple(slice(0, size) for size in grid.shape)
    if spec.architecture == "patch_cnn":
        outer = expand_box(box, np.array([PATCH_SIZE // 2, 0, PATCH_SIZE // 2]), grid.shape)
        inner = tuple(slice(a.start - b.start, a.stop - b.start) for a, b in zip(box, outer, strict=True))
        values = scan_patches(
            lambda batch: predict_batch(engine, batch)["full"],
            channels[0].resample(grid.cropped(outer)),
            inner,
            spec.foreground_indices,
            options.stride or DEFAULT_STRIDE,
        )
        return Probabilities(values, grid.cropped(box).affine, spec)

    multiple = 2 ** (len(spec.widths) - 1)
    if spec.heads:
        box = _round_box(box, multiple, grid.shape)
    grid = grid.cropped(box)
    image = np.stack([channel.resample(grid) for channel in channels], -1)
    min_shape = _MIN_SHAPE_WITH_HEADS if spec.heads else (1, 1, 1)
    outputs = predict_volume(
        engine, image, options.get_tiling(spec), options.progress, min_shape, channels[0].is_large
    )
    return Probabilities(outputs["full"], grid.affine, spec, outputs.get("offset_mm"), outputs.get("level"))


def _round_box(box: Box, multiple: int, shape: tuple[int, ...]) -> Box:
    """Resize `box` to a multiple of `multiple` within `shape`, so that image replaces the padding."""
    sides = []
    for side, size, min_length in zip(box, shape, _MIN_SHAPE_WITH_HEADS, strict=True):
        length = min(max(-(-(side.stop - side.start) // multiple) * multiple, min_length), size)
        start = min(max((side.start + side.stop - length) // 2, 0), size - length)
        sides.append(slice(start, start + length))
    return tuple(sides)
