"""The scoring sets, with their ground truth converted to the values of an anatomy label map."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
from scipy import ndimage

import packed
import spinezoo
from spinezoo.core.levels import C2, CANAL, DISC_OFFSET, L5, L6, SACRUM, T13, UNNAMED_DISC_LABELS
from spinezoo.imaging.resampling import HEAD_FOOT_AXIS, NETWORK_ORIENTATION
from spinezoo.imaging.volume import Array, Volume

# The label of the femurs, which an anatomy label map does not have.
FEMUR = 31
# The files of each set under the data directory. The validation split has only some of the sets.
SETS = {
    "routine MRI": ("mri/spider-routine/{split}/*_image.nii.gz", "packed/mri/{split}/spider-[0-9]*.npz"),
    "sparse MRI": ("packed/mri/{split}/spider-sparse-*.npz",),
    "spider-slabs": ("mri/spider-slabs/{split}/*_image.nii.gz",),
    "ribeirao": ("mri/ribeirao/{split}/*_image.nii.gz",),
    "spider-slices": ("mri/spider-slices/{split}/*_image.nii.gz",),
    "CT": ("ct/*/{split}/*_image.nii.gz", "packed/ct/{split}/*.npz"),
    "verse and totalsegmentator": (
        "ct/verse/{split}/*_image.nii.gz",
        "ct/totalsegmentator/{split}/*_image.nii.gz",
    ),
    "hip MRI": ("femur/mri/{split}/*_image.nii.gz",),
}


@dataclass(frozen=True)
class Reference:
    """A scan and its ground truth, both in the networks' orientation.

    Attributes:
        is_labelled: Where the ground truth is defined. Predictions elsewhere are not scored.
        is_complete: Where every instance is labelled, so that any other prediction is an error.
        ignores_discs_above: Whether predicted discs wholly above the labelled ones are not scored.
    """

    name: str
    scan: Volume
    labels: Array
    is_labelled: Array
    is_complete: Array
    ignores_discs_above: bool = False

    @property
    def patient(self) -> str:
        return re.sub(r"^spider-(sparse-)?|_t[12]$", "", self.name)

    def crop_rows(self, start: int, stop: int) -> Reference:
        """Return the axial slices from `start` to `stop`."""
        box = np.s_[:, start:stop, :]
        return replace(
            self,
            scan=self.scan.cropped(box),
            labels=self.labels[box],
            is_labelled=self.is_labelled[box],
            is_complete=self.is_complete[box],
        )


def iter_references(data_directory: Path, set_name: str, split: str) -> Iterator[Reference]:
    for pattern in SETS[set_name]:
        for path in sorted(data_directory.glob(pattern.format(split=split))):
            yield read_packed_reference(path) if path.suffix == ".npz" else read_nifti_reference(path)


def read_packed_reference(path: Path) -> Reference:
    case, table = packed.read_packed_case(path), np.zeros(256, np.uint8)
    for code, label in {**{n: n for n in range(1, L6 + 1)}, packed.T13: T13}.items():
        table[[code, packed.DISC + code]] = label, DISC_OFFSET + label
    table[[packed.SACRUM, packed.CANAL, packed.FEMUR]] = SACRUM, CANAL, FEMUR
    is_labelled = case.codes != packed.IGNORE
    # Without its modality, as a NIfTI file would be.
    return Reference(case.name, Volume(case.scan.voxels, case.affine), table[case.codes], *[is_labelled] * 2)


def read_nifti_reference(path: Path) -> Reference:
    scan = spinezoo.read(path).reoriented(NETWORK_ORIENTATION)
    label_map = spinezoo.read(path.with_name(path.name.replace("_image", "_label")))
    values = label_map.reoriented(NETWORK_ORIENTATION).voxels.astype(np.uint8)
    set_name, table = path.parts[-3], np.zeros(256, np.uint8)
    from_bottom = np.arange(L5, C2 - 1, -1)
    counts = np.arange(1, len(from_bottom) + 1)
    if set_name == "spider-routine":
        table[counts], table[200 + counts], table[100] = from_bottom, DISC_OFFSET + from_bottom, CANAL
    elif set_name in ("ribeirao", "spider-slices"):
        table[counts] = DISC_OFFSET + from_bottom
    elif set_name == "spider-slabs":
        # The discs are one mask. A fragment beside a disc belongs to it.
        values = ndimage.label(ndimage.maximum_filter(values == 3, (3, 3, 9)))[0] * (values == 3)
        table[1 : len(UNNAMED_DISC_LABELS) + 1] = UNNAMED_DISC_LABELS
    else:
        table[: L6 + 1], table[[26, 27]], table[[31, 32]] = np.arange(L6 + 1), SACRUM, FEMUR
    labels = table[values]

    is_complete = np.ones(labels.shape, bool)
    if set_name == "verse":
        vertebrae = [label for label in np.unique(labels) if 0 < label <= L6]
        rows = np.array(ndimage.center_of_mass(labels > 0, labels, vertebrae))[:, HEAD_FOOT_AXIS]
        is_complete[:, : int(np.ceil(rows.min()))] = is_complete[:, int(rows.max()) + 1 :] = False
    name = path.name.removesuffix("_image.nii.gz")
    return Reference(name, scan, labels, np.ones(labels.shape, bool), is_complete, set_name == "ribeirao")
