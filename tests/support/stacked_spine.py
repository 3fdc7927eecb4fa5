"""Label maps of a straight spine made of cylinders, for tests that need no network."""

from dataclasses import replace

import numpy as np

from spinezoo import Anatomy, Segmentation, Volume
from spinezoo.core.levels import CANAL, DISC_OFFSET, SACRUM

SPACING_MM = (3.0, 1.5, 1.5)


def make_spine_labels(vertebrae=(22, 23, 24), heights_mm=27.0, disc_mm=9.0, radius_mm=18.0):
    """Return an RAS anatomy label map: `vertebrae` from the top, a disc below each, the canal and sacrum."""
    heights_mm = np.broadcast_to(heights_mm, len(vertebrae))
    shape = (20, 60, int((heights_mm.sum() + disc_mm * len(vertebrae) + 39) / SPACING_MM[2]))
    x, y, z = (index * step for index, step in zip(np.indices(shape, sparse=True), SPACING_MM, strict=True))
    body = np.hypot(x - 28.5, y - 60) <= radius_mm
    labels = np.zeros(shape, np.uint8)
    labels[body & (z >= 6) & (z < 30)] = SACRUM
    top = 30.0
    for label, height_mm in zip(vertebrae[::-1], heights_mm[::-1], strict=True):
        labels[body & (z >= top) & (z < top + disc_mm)] = DISC_OFFSET + label if label > 1 else 0
        top += disc_mm + height_mm
        labels[body & (z >= top - height_mm) & (z < top)] = label
    labels[(np.hypot(x - 28.5, y - 50 + radius_mm) <= 7.5) & (z >= 18) & (z < top)] = CANAL
    affine = np.diag([*SPACING_MM, 1.0])
    affine[:3, 3] = (-30, -45, 12)
    return Volume(labels, affine)


def make_anatomy(labels=None, **fields):
    """Return an `Anatomy` of `labels` whose scan is a noisy T2 MRI."""
    labels = make_spine_labels() if labels is None else labels
    values = labels.voxels
    signal = np.select([values == CANAL, values > DISC_OFFSET, values > 0], [900, 450, 300], 150)
    image = signal + np.random.default_rng(0).normal(0, 15, values.shape)
    return Anatomy(values, labels.with_voxels(image.astype(np.int16)), "MR", **fields)


def make_segmentation(labels, spacing=(1, 1, 1), structure="other", **fields):
    """Return a `Segmentation` of RAS `labels` on a noise image."""
    image = np.random.default_rng(0).random(labels.shape)
    return Segmentation(labels.astype(np.uint8), Volume(image, np.diag([*spacing, 1.0])), structure, **fields)


def reorient_result(result, orientation):
    """Return `result` with the same content in another axis order."""
    labels = result.scan.with_voxels(result.labels).reoriented(orientation).voxels
    return replace(result, labels=labels, scan=result.scan.reoriented(orientation))
