"""Separable linear resampling as banded matrix products, in cache-sized slabs."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from spinezoo.imaging.volume import Array

# A slab of this many float64 values fits in a core's cache.
_SLAB_VOXELS = 1 << 17
# The limit on the float64 intermediate between the in-plane and the through-plane pass.
_BUFFER_VOXELS = 1 << 22
# Longer blocks multiply more zeros; shorter ones take more calls.
_BLOCK_LENGTH = 8


class _Block(NamedTuple):
    """A dense block of a banded matrix: `output[target] = weights @ input[source]`."""

    target: slice
    source: slice
    weights: Array


def resample_separable(voxels: Array, positions: Sequence[Array], convert: Callable[[Array], Array]) -> Array:
    """Return `convert(voxels)` as float32 at the evenly spaced, fractional `positions` along each axis.

    The kernel is a triangle, widened where the step exceeds one voxel. The passes follow the memory
    layout of `voxels`; accumulating in float64 makes the result independent of it.
    """
    order = np.argsort(-np.abs(voxels.strides), kind="stable")
    voxels = voxels.transpose(order)
    kernels, box = [], []
    for axis_positions, size, stride in zip(
        (positions[a] for a in order), voxels.shape, voxels.strides, strict=True
    ):
        # NumPy's vectorised loops need positive strides.
        indices, weights = _compute_kernel(axis_positions, size)
        if stride < 0:
            indices = size - 1 - indices
        kernels.append((indices - indices.min(), weights))
        box.append(slice(indices.min(), indices.max() + 1))
    voxels = np.flip(voxels, tuple(np.flatnonzero(np.less(voxels.strides, 0))))[tuple(box)]

    result = np.empty([len(weights) for _, weights in kernels], np.float32)
    row_blocks, column_blocks = (_split_kernel(*kernel) for kernel in kernels[1:])
    input_plane_size, output_plane_size = voxels[0].size, result[0].size
    # The through-plane pass runs first if the planes grow, or if a block of them fits in a slab.
    is_in_plane_first = input_plane_size >= max(output_plane_size, _SLAB_VOXELS / _BLOCK_LENGTH)
    buffer_size = (
        output_plane_size * max(len(voxels) / len(result), 1) if is_in_plane_first else input_plane_size
    )
    chunk_length = max(int(_BUFFER_VOXELS / buffer_size), 4)
    for start in range(0, len(result), chunk_length):
        indices, weights = (array[start : start + chunk_length] for array in kernels[0])
        source, target = voxels[indices.min() : indices.max() + 1], result[start : start + chunk_length]
        plane_blocks = _split_kernel(indices - indices.min(), weights)
        if is_in_plane_first:
            planes = np.empty((len(source), *result.shape[1:]))
            _resample_planes(source, row_blocks, column_blocks, convert, planes)
            _resample_first_axis(planes, plane_blocks, np.asarray, target)
        else:
            planes = np.empty((len(target), *source.shape[1:]))
            _resample_first_axis(source, plane_blocks, convert, planes)
            _resample_planes(planes, row_blocks, column_blocks, np.asarray, target)
    return result.transpose(np.argsort(order))


def _compute_kernel(positions: Array, size: int) -> tuple[Array, Array]:
    """Return the source indices and the weights of each position, as two arrays of one shape."""
    width = max(abs(positions[1] - positions[0]), 1) if len(positions) > 1 else max(size / 2, 1)
    centres = positions.clip(0, size - 1)[:, None]
    indices = np.floor(centres - width).astype(int) + 1 + np.arange(int(np.ceil(2 * width)))
    weights = np.maximum(1 - np.abs(indices - centres) / width, 0) * ((indices >= 0) & (indices < size))
    return indices.clip(0, size - 1), weights / weights.sum(1, keepdims=True)


def _split_kernel(indices: Array, weights: Array) -> list[_Block]:
    blocks = []
    for start in range(0, len(indices), _BLOCK_LENGTH):
        target = slice(start, min(start + _BLOCK_LENGTH, len(indices)))
        first, stop = indices[target].min(), indices[target].max() + 1
        dense = np.zeros((target.stop - start, stop - first))
        np.add.at(dense, (np.arange(len(dense))[:, None], indices[target] - first), weights[target])
        blocks.append(_Block(target, slice(first, stop), dense))
    return blocks


def _resample_first_axis(
    source: Array, blocks: list[_Block], convert: Callable[[Array], Array], target: Array
) -> None:
    for block in blocks:
        planes = np.ascontiguousarray(convert(source[block.source]), np.float64)
        target[block.target] = (block.weights @ planes.reshape(len(planes), -1)).reshape(
            -1, *target.shape[1:]
        )


def _resample_planes(
    source: Array,
    row_blocks: list[_Block],
    column_blocks: list[_Block],
    convert: Callable[[Array], Array],
    target: Array,
) -> None:
    step = max(_SLAB_VOXELS // max(source[0].size, target[0].size), 1)
    for start in range(0, len(source), step):
        slab = np.ascontiguousarray(convert(source[start : start + step]), np.float64)
        rows = np.empty((len(slab), target.shape[1], slab.shape[2]))
        for block in row_blocks:
            np.matmul(block.weights, slab[:, block.source], out=rows[:, block.target])
        flat_rows = rows.reshape(-1, slab.shape[2])
        planes = np.empty((len(flat_rows), target.shape[2]))
        for block in column_blocks:
            np.matmul(flat_rows[:, block.source], block.weights.T, out=planes[:, block.target])
        target[start : start + step] = planes.reshape(-1, *target.shape[1:])
