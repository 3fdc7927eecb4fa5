"""Painting solids on a voxel grid."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy import sparse

from spinezoo.imaging.resampling import Grid, compute_covering_box
from spinezoo.imaging.volume import Array, Box
from spinezoo.phantom.solids import Triple, transform_points


class Tissue(NamedTuple):
    """A tissue's value in each modality."""

    MR: float  # T2-weighted
    CT: float


AIR = Tissue(0, -1000)
ANNULUS = Tissue(95, 90)
BLOOD = Tissue(130, 45)
BOWEL = Tissue(270, 30)
CORTEX = Tissue(45, 760)
DENSE_MARROW = Tissue(300, 330)
FAT = Tissue(720, -100)
FLUID = Tissue(1000, 10)
KIDNEY = Tissue(470, 35)
LIGAMENT = Tissue(110, 75)
MARROW = Tissue(340, 160)
MUSCLE = Tissue(160, 50)
NERVE = Tissue(340, 35)
NUCLEUS = Tissue(560, 65)
SKIN = Tissue(200, 40)


class Canvas:
    """An image, and the affine from its indices to the skeleton's millimetres."""

    def __init__(self, grid: Grid, modality: str, random: np.random.Generator) -> None:
        self.grid, self.modality, self.random = grid, modality, random
        self.spacing = np.linalg.norm(grid.affine[:3, :3], axis=0)
        self.edge_mm = max(float(np.cbrt(self.spacing.prod())), 0.7)
        self.image = np.full(grid.shape, getattr(AIR, modality), np.float32)

    def select_region(self, frame: Array, low: Array | Triple, high: Array | Triple) -> Region:
        """Return the voxels that the box from `low` to `high` in `frame` covers. There may be none."""
        solid = np.diag([*(np.subtract(high, low) + 2 * self.edge_mm + 2), 1])
        solid[:3, 3] = np.add(low, high) / 2
        box = compute_covering_box(Grid((1, 1, 1), frame @ solid), self.grid)
        indices = np.ix_(*(np.arange(side.start, side.stop, dtype=np.float32) for side in box))
        return Region(self, box, transform_points(np.linalg.inv(frame) @ self.grid.affine, indices))


@dataclass(frozen=True)
class Region:
    """A box of the canvas, and the coordinates of its voxels in a solid's frame."""

    canvas: Canvas
    box: Box
    points: list[Array]

    def paint_tissue(self, distance: Array, tissue: Tissue, texture: Array | float = 0) -> None:
        """Fill where `distance` is negative, with partial volume, and scale the value by 1 + `texture`."""
        image = self.canvas.image[self.box]
        fraction = (0.5 - distance / self.canvas.edge_mm).clip(0, 1)
        change = getattr(tissue, self.canvas.modality) * (1 + texture) - image
        change *= fraction
        image += change

    def generate_texture(self, size_mm: Triple) -> Array:
        """Return a smooth random field of unit variance, with correlation lengths of `size_mm`."""
        kernels = [
            _build_smoothing_kernel(np.arange(side.stop - side.start) * spacing / size)
            for side, spacing, size in zip(self.box, self.canvas.spacing, size_mm, strict=True)
        ]
        field = self.canvas.random.standard_normal([kernel.shape[1] for kernel in kernels], np.float32)
        for kernel in reversed(kernels):
            rest = field.shape[:2]
            field = (kernel @ field.reshape(-1, field.shape[2]).T).reshape(kernel.shape[0], *rest)
        return field


def _build_smoothing_kernel(positions: Array) -> sparse.csr_array:
    """Return weights that interpolate independent values at integer positions smoothly to `positions`."""
    distance = positions[:, None] - np.arange(-1, positions.max(initial=0) + 2)
    weights = np.maximum(1 - distance**2 / 4, 0) ** 4
    return sparse.csr_array(weights / np.linalg.norm(weights, axis=1, keepdims=True), dtype=np.float32)
