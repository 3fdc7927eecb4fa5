"""Sliding-window inference: run a predictor on tiles of a volume and blend the overlaps."""

import itertools
import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial, reduce

import numpy as np

from spinezoo.imaging.preprocessing import standardize_patch
from spinezoo.imaging.volume import Array
from spinezoo.inference.engine import InferenceEngine, Outputs
from spinezoo.models.spec import LEVEL_STRIDE

# Maps (batch, *tile, in_channels) to outputs of shape (batch, *ceil(tile / stride), channels).
type Predictor = Callable[[Array], Mapping[str, Array]]

_OUTPUT_STRIDES = {"level": LEVEL_STRIDE}
_OVERLAP_VOXELS = 24
_MIN_TILE_VOXELS = 125_000


@dataclass(frozen=True)
class Tiling:
    """A tile shape, and the minimum overlap between neighbouring tiles along each axis, in voxels.

    With `taper`, a tile's weight falls towards its faces, where it has least context. Without it,
    overlaps are unweighted means, as in the DSMS-FCN paper.
    """

    tile: tuple[int, ...]
    overlap: tuple[int, ...]
    taper: bool = False

    @classmethod
    def from_shape(cls, tile: Sequence[int], overlap_fraction: float) -> Tiling:
        return cls(tuple(tile), tuple(min(round(overlap_fraction * size), size - 1) for size in tile))

    @classmethod
    def from_budget(cls, shape: Sequence[int], max_voxels: int, multiple: int) -> Tiling:
        """Return the fewest tiles of at most `max_voxels` that cover `shape`."""
        counts = np.ones(3, int)
        while True:
            min_tile = (np.array(shape) + (counts - 1) * _OVERLAP_VOXELS) / counts
            tile = np.ceil(min_tile / multiple).astype(int) * multiple
            if tile.prod() <= max_voxels or tile.max() <= 2 * _OVERLAP_VOXELS + multiple:
                overlap = np.minimum(_OVERLAP_VOXELS, tile - 1)
                return cls(tuple(tile.tolist()), tuple(overlap.tolist()), taper=True)
            counts[tile.argmax()] += 1

    def compute_windows(self, axis: int, size: int) -> list[tuple[int, Array]]:
        """Return each tile's start index and weights along `axis`. At every voxel the weights sum to 1."""
        length = self.tile[axis]
        count = math.ceil((size - length) / (length - self.overlap[axis])) + 1
        starts = [round(start) for start in np.linspace(0, size - length, count)]
        profile = np.ones(length)
        if self.taper:
            distance = np.minimum(np.arange(length), np.arange(length)[::-1])
            profile = distance.clip(0, _OVERLAP_VOXELS) ** 2 + 0.1
        total = np.zeros(size)
        for start in starts:
            total[start : start + length] += profile
        return [(start, (profile / total[start : start + length]).astype(np.float32)) for start in starts]


def predict_batch(engine: InferenceEngine, batch: Array) -> Outputs:
    """Run `engine` on `batch`, after the per-patch standardisation that its model may need."""
    if engine.spec.preprocessing.standardize_patches:
        batch = np.stack([standardize_patch(patch) for patch in batch])
    return engine.run_batch(np.ascontiguousarray(batch, np.float32))


def predict_volume(
    engine: InferenceEngine,
    image: Array,
    tiling: Tiling | None = None,
    progress: bool = False,
    min_shape: Sequence[int] = (1, 1, 1),
    low_memory: bool = False,
) -> Outputs:
    """Return the network's outputs for `image`, of shape (x, z, y) or (x, z, y, in_channels).

    Without `tiling` it uses the fewest tiles that fit in memory, and pads `image` to at least `min_shape`.
    After a `MemoryError` it retries with half the voxel budget. The reduction lasts for this call only.
    With `low_memory` it starts from half the budget, and frees the engine's buffers afterwards.
    """
    max_voxels, failed_attempt = engine.max_tile_voxels // (2 if low_memory else 1), None
    shape = np.maximum(image.shape[:3], min_shape).tolist()
    while True:
        plan = tiling or Tiling.from_budget(shape, max_voxels, 2 ** (len(engine.spec.widths) - 1))
        batch_size = max(max_voxels // math.prod(plan.tile), 1) if engine.batches_tiles else 1
        if (plan, batch_size) != failed_attempt:
            try:
                return predict_in_tiles(partial(predict_batch, engine), image, plan, batch_size, progress)
            except MemoryError:
                failed_attempt = (plan, batch_size)
            finally:
                if low_memory:
                    engine.release_memory()
        if max_voxels <= _MIN_TILE_VOXELS:
            raise MemoryError(f"There is not enough memory to run the network on tile={plan.tile}.")
        max_voxels //= 2


def predict_in_tiles(
    predict: Predictor, image: Array, tiling: Tiling, batch_size: int = 1, progress: bool = False
) -> Outputs:
    """Return each output for the whole `image`, with shape (*ceil(image shape / stride), channels).

    An image smaller than the tile is padded by repeating its edge.
    """
    shape = image.shape[:3]
    padding = np.maximum(np.subtract(tiling.tile, shape), 0)
    padded = image.reshape(*shape, -1)
    if padding.any():
        padded = np.pad(padded, [*((n // 2, n - n // 2) for n in padding), (0, 0)], mode="edge")
    windows_by_axis = [tiling.compute_windows(axis, size) for axis, size in enumerate(padded.shape[:3])]
    tiles = list(itertools.product(*windows_by_axis))
    batches = list(itertools.batched(tiles, batch_size, strict=False))
    if progress and len(tiles) > 1:
        from tqdm import tqdm  # slow to import

        batches = tqdm(batches, "Tiles")

    results: Outputs = {}
    for batch in batches:
        inputs = [padded[tuple(slice(start, start + len(w)) for start, w in tile)] for tile in batch]
        for name, predictions in predict(np.stack(inputs)).items():
            stride = _OUTPUT_STRIDES.get(name, 1)
            for tile, prediction in zip(batch, predictions, strict=True):
                sources, targets, weights = zip(
                    *(
                        _map_window(start - before, axis_weights, size, stride)
                        for (start, axis_weights), before, size in zip(tile, padding // 2, shape, strict=True)
                    ),
                    strict=True,
                )
                if len(tiles) == 1:
                    results[name] = prediction[sources]
                    continue
                if name not in results:
                    output_shape = (*(math.ceil(size / stride) for size in shape), prediction.shape[-1])
                    results[name] = np.zeros(output_shape, np.float32)
                results[name][targets] += prediction[sources] * reduce(np.multiply.outer, weights)[..., None]
    return results


def _map_window(start: int, weights: Array, size: int, stride: int) -> tuple[slice, slice, Array]:
    """Return one axis of a tile's output, the range of the whole output that it fills, and its weights.

    An element of an output with `stride` is taken from the tiles that contain its first voxel.
    """
    first, stop = math.ceil(max(start, 0) / stride), math.ceil(min(start + len(weights), size) / stride)
    first_voxel = first * stride - start
    source = slice(first_voxel // stride, first_voxel // stride + stop - first)
    return source, slice(first, stop), weights[first_voxel::stride][: stop - first]
