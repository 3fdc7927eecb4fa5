"""The packed data sets: one .npz for each scan, with JPEG-compressed sagittal slices."""

import io
import json
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from PIL import Image

from spinezoo.imaging.volume import Array, Provenance, Volume

# Label codes. 1-24 are the vertebrae C1 to L5, and DISC + n is the disc below vertebra n.
L6, T13, VERTEBRA_WITHOUT_INSTANCE = 25, 26, 31
SACRUM, CANAL, FEMUR, DISC = 40, 41, 42, 64
NOT_DISC, NOT_AN_INSTANCE, IGNORE = 253, 254, 255
# Codes that the recipes add. The last allows the background as well.
OUTER_RING, INNER_RING, POSSIBLE_CANAL = 43, 44, 46
HOUNSFIELD_PER_UNIT = 500
_RIP_TO_RAS = np.array([[1.0, 0, 0], [0, 0, -1], [0, -1, 0]])


@dataclass(frozen=True, eq=False)
class PackedCase:
    """One scan. Axes are left-right, head-foot and front-back.

    Attributes:
        image: float32, windowed as a network's input.
        has_levels: Whether the codes are the true levels, and not only instance numbers.
        weight, locator_weight: Relative sampling frequencies for the main network and the locator.
    """

    name: str
    modality: str
    image: Array
    codes: Array
    spacing_mm: Array
    has_levels: bool
    weight: float
    locator_weight: float

    @property
    def affine(self) -> Array:
        affine = np.eye(4)
        affine[:3, :3] = _RIP_TO_RAS * self.spacing_mm
        return affine

    @property
    def scan(self) -> Volume:
        """The image as the public functions take it; CT is in Hounsfield units."""
        voxels = (self.image * HOUNSFIELD_PER_UNIT).round().astype(np.int16)
        return Volume(voxels, self.affine, Provenance(modality=self.modality))


def read_packed_case(path: Path) -> PackedCase:
    with np.load(path) as arrays:
        slices = np.split(arrays["jpeg"], np.cumsum(arrays["jpeg_sizes"])[:-1])
        pixels = np.stack([np.asarray(Image.open(io.BytesIO(data.tobytes()))) for data in slices])
        metadata = json.loads(str(arrays["metadata"]))
        return PackedCase(
            path.stem,
            "CT" if metadata["offset"] < 0 else "MR",
            pixels * np.float32(metadata["scale"]) + np.float32(metadata["offset"]),
            arrays["labels"],
            arrays["spacing_mm"],
            metadata["has_levels"],
            metadata["weight"],
            metadata["locator_weight"],
        )


def is_disc_code(codes: Array) -> Array:
    return (codes > DISC) & (codes <= DISC + VERTEBRA_WITHOUT_INSTANCE)


def is_vertebra_code(codes: Array) -> Array:
    return (codes > 0) & (codes <= VERTEBRA_WITHOUT_INSTANCE)
