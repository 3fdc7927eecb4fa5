"""MRI-like images, painted from a CT and its labels."""

from typing import NamedTuple

import numpy as np
from numpy.random import Generator
from scipy import ndimage

from packed import CANAL, DISC, FEMUR, SACRUM, is_disc_code, is_vertebra_code
from spinezoo.core.levels import L1
from spinezoo.imaging.volume import Array


class Contrast(NamedTuple):
    """The typical signal of each tissue in one sequence."""

    fat: float
    muscle: float
    marrow: float
    fluid: float
    cord: float
    nucleus: float
    annulus: float


T1 = Contrast(fat=1.0, muscle=0.27, marrow=0.5, fluid=0.14, cord=0.36, nucleus=0.3, annulus=0.24)
T2 = Contrast(fat=0.9, muscle=0.17, marrow=0.36, fluid=1.05, cord=0.33, nucleus=0.42, annulus=0.1)
FAT_SUPPRESSED = Contrast(fat=0.17, muscle=0.3, marrow=0.2, fluid=1.2, cord=0.5, nucleus=0.6, annulus=0.2)
# The marrow of an adult's limbs is mostly fat.
T1_LIMB = T1._replace(marrow=0.8)


def draw_smooth_noise(shape: tuple[int, ...], period_voxels: Array, rng: Generator) -> Array:
    """Return a random field of about unit variance that varies over `period_voxels`."""
    field = rng.standard_normal(np.ceil(shape / period_voxels).astype(int) + 1, np.float32)
    for axis, size in enumerate(shape):
        distances = np.abs(
            np.linspace(0, field.shape[axis] - 1, size)[:, None] - np.arange(field.shape[axis])
        )
        field = np.moveaxis(np.tensordot(np.float32(np.maximum(1 - distances, 0)), field, (1, axis)), 0, axis)
    return 1.6 * field


def paint_mri(
    hounsfield: Array, codes: Array, spacing_mm: Array, contrast: Contrast, rng: Generator
) -> Array:
    """Return a float32 image on the grid of `hounsfield`, with signals varied around those of `contrast`."""
    signal = Contrast(*np.float32(contrast * np.exp(rng.normal(0, 0.18, len(contrast)))))
    hounsfield = ndimage.gaussian_filter(hounsfield, 0.5, output=np.float32)

    def draw_noise(*period_mm: float) -> Array:
        return draw_smooth_noise(codes.shape, np.array(period_mm) / spacing_mm, rng)

    vessel = rng.uniform(0.05, 0.4)
    soft_tissue = (0.02, 0.03, signal.fat, signal.fat, signal.muscle, signal.muscle, vessel)
    image = np.interp(hounsfield, (-1000, -500, -130, rng.uniform(-95, -60), 25, 80, 200), soft_tissue)
    # Partial volume of air and skin has the attenuation of fat.
    image[ndimage.minimum_filter(hounsfield, 3) < -500] *= 0.4

    is_labelled_bone = is_vertebra_code(codes) | (codes == SACRUM) | (codes == FEMUR)
    is_bone = is_labelled_bone | _find_other_bone(hounsfield, is_labelled_bone)
    interior = ndimage.gaussian_filter(np.float32(is_bone), rng.uniform(0.8, 1.3) / spacing_mm)
    is_labelled_rim = ndimage.binary_dilation(is_labelled_bone) & ~is_labelled_bone
    dense_from = np.percentile(hounsfield[is_bone], 55) + rng.uniform(30, 200) if is_bone.any() else 0
    marrow = signal.marrow * (1 + 0.08 * draw_noise(9, 9, 9) + 0.1 * draw_noise(60, 40, 60))
    marrow_fraction = np.interp(hounsfield, (dense_from, dense_from + rng.uniform(350, 700)), (1, 0))
    marrow_fraction *= np.interp(interior, (0.45, rng.uniform(0.75, 0.98)), (0.15, 1))
    image = np.where(is_bone, 0.04 + marrow * marrow_fraction, image)
    image[is_labelled_rim] *= rng.uniform(0.45, 0.95)

    is_disc, is_canal = is_disc_code(codes), codes == CANAL
    if is_disc.any():
        depth = ndimage.gaussian_filter(np.float32(is_disc), np.array([3.5, 0.8, 3.5]) / spacing_mm)[is_disc]
        disc_codes = codes[is_disc]
        peaks = np.array(ndimage.maximum(depth, disc_codes, np.arange(256)))[disc_codes]
        hydration = rng.triangular(0, 1, 1.2, 256)[disc_codes] * np.interp(depth / peaks, (0.55, 0.9), (0, 1))
        image[is_disc] = signal.annulus + (signal.nucleus - signal.annulus) * hydration
    if is_canal.any():
        depth = ndimage.distance_transform_edt(is_canal, spacing_mm) + 0.5 * draw_noise(8, 40, 8)
        lumbar_rows = np.flatnonzero(((codes >= L1) & (codes < SACRUM) | (codes == DISC + L1)).any((0, 2)))
        conus_mm = (lumbar_rows[0] if lumbar_rows.size else 1e4) * spacing_mm[1] + rng.uniform(-10, 40)
        above_conus = np.interp(np.arange(codes.shape[1]) * spacing_mm[1] - conus_mm, (-30, 10), (1, 0))[
            :, None
        ]
        cord = above_conus * (depth - rng.uniform(2.2, 3.8)).clip(0, 1)
        roots = (1 - above_conus) * (0.3 + 0.3 * draw_noise(3, 60, 3)).clip(0, 1)
        image[is_canal] = (signal.fluid + (signal.cord - signal.fluid) * (cord + roots))[is_canal]

    # A surface coil lies behind the patient.
    coil = np.exp(np.linspace(-1, 0, codes.shape[2]) * codes.shape[2] * spacing_mm[2] * rng.uniform(0, 0.005))
    return np.float32(np.abs(image * coil * (1 + 0.05 * draw_noise(4, 4, 4)) + 0.012 * draw_noise(1, 1, 1)))


def _find_other_bone(hounsfield: Array, is_labelled_bone: Array) -> Array:
    """Return the unlabelled bones, by threshold, with the marrow that each axial section encloses."""
    is_dense = (hounsfield > 190) & ~ndimage.binary_dilation(is_labelled_bone)
    axial = ndimage.generate_binary_structure(2, 1)[:, None]
    filled = ndimage.binary_fill_holes(ndimage.binary_closing(is_dense, axial), axial)
    return filled & (hounsfield > -80) & ~ndimage.binary_dilation(is_labelled_bone)
