"""A spine of boxes with known labels, and tiny models, for the tests of training."""

from dataclasses import replace

import numpy as np
from nibabel.affines import from_matvec

from spinezoo.imaging.preprocessing import Preprocessing
from spinezoo.imaging.volume import Volume
from spinezoo.models.spec import ModelSpec

SPACING_MM = 4.0
PREPROCESSING = Preprocessing((SPACING_MM,) * 3)
ANATOMY_SPEC = ModelSpec(
    classes=("background", "disc", "vertebra", "canal", "sacrum"),
    foreground=("disc",),
    structure="disc",
    preprocessing=PREPROCESSING,
    widths=(4, 4, 4),
    heads=True,
)
VERTEBRAE, DISCS, SACRUM, CANAL = (24, 23, 22, 21), (124, 123, 122, 121), 26, 61


def make_box_anatomy():
    """Return the anatomy label map of L2 to the sacrum."""
    labels = np.zeros((8, 48, 24), np.uint8)
    for index, (vertebra, disc) in enumerate(zip(VERTEBRAE, DISCS, strict=True)):
        top = 29 - 9 * index
        labels[1:7, top : top + 7, 3:12], labels[1:7, top + 7 : top + 9, 3:12] = vertebra, disc
    labels[1:7, 38:46, 3:12], labels[2:6, :42, 14:18] = SACRUM, CANAL
    return Volume(
        labels, from_matvec(SPACING_MM * np.array([[1, 0, 0], [0, 0, -1], [0, -1, 0]]), (5, 60, 90))
    )


def relabel_anatomy(**values):
    """Return the box anatomy with, for example, `discs=range(1, 5)`. Other structures become 0."""
    anatomy, table = make_box_anatomy(), np.zeros(256, np.uint8)
    labels = {"vertebrae": list(VERTEBRAE), "discs": list(DISCS), "sacrum": SACRUM, "canal": CANAL}
    for name, value in values.items():
        table[labels[name]] = value
    return anatomy.with_voxels(table[anatomy.voxels])


def make_spider_mask():
    return relabel_anatomy(vertebrae=range(1, 5), discs=range(201, 205), canal=100)


def make_box_scan(seed=0):
    """Return an image in which each structure has its own brightness."""
    image = relabel_anatomy(vertebrae=90, discs=160, canal=240, sacrum=20)
    return image.with_voxels(np.random.default_rng(seed).normal(image.voxels + 30.0, 5).astype(np.float32))


def make_pretrained_model(spec, **changes):
    """Return a model with random kernels that counts as trained, since its biases are not zero."""
    from spinezoo.models.building import build_model

    model = build_model(replace(spec, **changes), seed=0)
    for weight in model.weights:
        if weight.name in ("bias", "beta"):
            weight.assign(np.linspace(0.1, 0.01, weight.shape[0]))
    return model
