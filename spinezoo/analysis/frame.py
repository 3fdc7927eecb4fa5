"""Local coordinate frames, and sampling of masks in them."""

from dataclasses import dataclass
from typing import Self

import numpy as np
from numpy.typing import ArrayLike

from spinezoo.imaging.components import compute_scan_axes
from spinezoo.imaging.resampling import Grid, compute_covering_box
from spinezoo.imaging.volume import Array, Volume, expand_box

# The axes of a frame.
RIGHT, ANTERIOR, SUPERIOR = range(3)

# Row n holds the 8 corners of an interpolation cell whose corner bits are n.
_CELL_CORNERS = np.unpackbits(np.arange(256, dtype=np.uint8)[None], axis=0, bitorder="little").astype("f4")
_MIN_PEAK_FILL = 0.9
_MAX_END_FILL = 0.25


@dataclass(frozen=True, eq=False)
class Frame:
    """An origin and three orthonormal axes (rows: right, anterior, superior) in RAS millimetres."""

    origin: Array
    axes: Array

    def map_to_patient(self, points: ArrayLike) -> Array:
        """Return the RAS coordinates of local `points`, one per row."""
        return np.asarray(np.asarray(points) @ self.axes + self.origin)

    def map_to_local(self, points: ArrayLike) -> Array:
        """Return the local coordinates of RAS `points`, one per row."""
        return np.asarray((np.asarray(points) - self.origin) @ self.axes.T)

    def move_origin(self, point: ArrayLike) -> Self:
        """Return this frame with its origin at the local `point`."""
        return type(self)(self.map_to_patient(point), self.axes)

    def align_superior_axis(self, direction: Array) -> Self:
        """Return this frame, rotated by the smallest angle that makes `direction` its superior axis."""
        superior, previous = normalize_vector(direction), self.axes[SUPERIOR]
        shift = np.outer(self.axes @ superior, previous + superior) / (1 + previous @ superior)
        return type(self)(self.origin, np.vstack([(self.axes - shift)[:SUPERIOR], superior]))

    def rotate_axially(self, radians: float) -> Self:
        """Return this frame, rotated about its superior axis from right towards anterior."""
        cosine, sine = np.cos(radians), np.sin(radians)
        return type(self)(
            self.origin, np.array([[cosine, sine, 0], [-sine, cosine, 0], [0, 0, 1]]) @ self.axes
        )


class MaskSampler:
    """Trilinear interpolation of a boolean mask, which repeats the edge beyond the array.

    Only cells on the surface of the mask are interpolated. That makes it several times faster than
    `scipy.ndimage.affine_transform`, with the same result.
    """

    def __init__(self, mask: Volume) -> None:
        self.mask = mask
        self._to_index = np.linalg.inv(mask.affine)
        bits = np.pad(mask.voxels, (0, 1), "edge").view(np.uint8)
        bits = bits[:, :, :-1] + bits[:, :, 1:] * np.uint8(2)
        bits = bits[:, :-1] + bits[:, 1:] * np.uint8(4)
        self._cell_bits = (bits[:-1] + bits[1:] * np.uint8(16)).ravel()

    def sample(self, frame: Frame, x: Array, y: Array, z: Array) -> Array:
        """Return the fill fraction, from 0 to 1, on the grid of local positions `x`, `y` and `z`."""
        indices = compute_voxel_indices(self._to_index, frame, x, y, z)
        shape = self.mask.shape
        indices.clip(np.float32(0), np.array(shape, "f4")[:, None] - 1, out=indices)
        cells = indices.astype(np.int32)
        bits = self._cell_bits.take((cells[0] * shape[1] + cells[1]) * shape[2] + cells[2])
        fill = (bits == 255).astype("f4")
        surface = np.flatnonzero((bits > 0) & (bits < 255))
        values = _CELL_CORNERS.take(bits.take(surface), axis=1)
        for fraction in indices.take(surface, axis=1) - cells.take(surface, axis=1).astype("f4"):
            low, high = values[: len(values) // 2], values[len(values) // 2 :]
            values = low + fraction * (high - low)
        fill[surface] = values[0]
        return fill.reshape(len(x), len(y), len(z))

    def compute_voxel_step(self, direction: Array) -> float:
        """Return the largest distance along `direction` between adjacent voxels, in millimetres."""
        return float(np.abs(direction @ self.mask.affine[:3, :3]).max())


def compute_voxel_indices(to_index: Array, frame: Frame, x: Array, y: Array, z: Array) -> Array:
    """Return the float32 indices, shape (3, n), of a grid in `frame`. `to_index` is an inverse affine."""
    steps = to_index[:3, :3] @ frame.axes.T
    origin = to_index[:3, :3] @ frame.origin + to_index[:3, 3]
    planes = origin[:, None, None] + steps[:, :1, None] * x[:, None] + steps[:, 1:2, None] * y
    indices = planes.astype("f4").reshape(3, -1, 1) + (steps[:, 2:] * z).astype("f4")[:, None]
    return np.asarray(indices.reshape(3, -1))


def compute_anatomical_axes(volume: Volume) -> Array:
    """Return the right, anterior and superior axes of the grid of `volume`, as rows."""
    right, down, back = compute_scan_axes(volume)
    return np.array([right, -back, -down])


def create_local_sampler(labels: Volume, value: int, frame: Frame, size_mm: ArrayLike) -> MaskSampler | None:
    """Return a sampler of `labels == value` for a box centred in `frame`, or None if it has no such voxel."""
    affine = np.eye(4)
    affine[:3, :3], affine[:3, 3] = frame.axes.T * size_mm, frame.origin
    region = labels.cropped(
        expand_box(compute_covering_box(Grid((1, 1, 1), affine), labels), 1, labels.shape)
    )
    mask = np.equal(region.voxels, value, order="C")
    return MaskSampler(region.with_voxels(mask)) if mask.any() else None


def normalize_vector(vector: Array) -> Array:
    """Return `vector` scaled to unit length."""
    return np.asarray(vector / np.sqrt(vector @ vector))


def make_positions(low: float, high: float, step: float) -> Array:
    """Return the multiples of `step` that cover the interval from `low` to `high`."""
    return np.arange(np.floor(low / step + 1e-6), np.ceil(high / step - 1e-6) + 1) * step


def find_last_edge(fill: Array, positions: Array) -> Array:
    """Return the position at which each ray (the last axis of `fill`) finally leaves the mask.

    The result is NaN for a ray that misses the mask or ends inside it. `positions` may descend.
    """
    envelope = np.maximum.accumulate(fill[..., ::-1], axis=-1)
    is_closed = (envelope[..., -1] > _MIN_PEAK_FILL) & (envelope[..., 0] < _MAX_END_FILL)
    edge = positions[0] + (positions[1] - positions[0]) * (envelope.sum(-1, dtype=float) - 0.5)
    return np.where(is_closed, edge, np.nan)


def find_outer_edges(fill: Array, positions: Array) -> tuple[Array, Array]:
    """Return the lowest and the highest position of the mask on each ray, as in `find_last_edge`."""
    return find_last_edge(fill[..., ::-1], positions[::-1]), find_last_edge(fill, positions)


def find_central_edges(fill: Array, positions: Array) -> tuple[Array, Array]:
    """Return the two ends of the run of mask that contains position 0 on each ray."""
    centre = int(np.abs(positions).argmin())
    low, high = (
        find_last_edge(np.minimum.accumulate(fill[..., side], axis=-1), positions[side])
        for side in (slice(centre, None, -1), slice(centre, None))
    )
    return low, high


def compute_finite_median(values: Array) -> float:
    """Return the median of the finite `values`, or NaN if fewer than a third of them are finite."""
    finite = np.sort(values[np.isfinite(values)])
    count = len(finite)
    return (
        float(finite[(count - 1) // 2] + finite[count // 2]) / 2 if 0 < count >= values.size / 3 else np.nan
    )
