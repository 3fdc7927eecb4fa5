"""Small volumes and header edits shared by the DICOM tests."""

from pathlib import Path

import numpy as np
import pydicom
from pydicom.dataelem import RawDataElement
from pydicom.tag import Tag

from scan_files import make_noise_volume

SCAN = make_noise_volume((18, 16, 10), (1.5, 1.25, 4))
SIGNED = SCAN.with_voxels(SCAN.voxels - 500)
SAGITTAL = make_noise_volume()
# Linear along the slice axis, so that interpolation is exact.
RAMP = SCAN.with_voxels(SCAN.voxels[..., :1] + 30 * np.arange(10, dtype=np.int16))
PYDICOM_FILES = Path(pydicom.__file__).parent / "data" / "test_files"


def get_flag_codes(volume):
    return [flag.code for flag in volume.provenance.flags]


def translate_slice(dataset, offset_mm):
    dataset.ImagePositionPatient = np.add(dataset.ImagePositionPatient, offset_mm).round(5).tolist()
    return dataset


def renumber_slices(datasets, start=1):
    for number, dataset in enumerate(datasets, start):
        dataset.InstanceNumber = number
    return datasets


def set_raw_decimal(dataset, keyword, text):
    """Store `text` in a DS element without pydicom's validation."""
    value = text.encode() + b" " * (len(text) % 2)
    dataset[keyword] = RawDataElement(Tag(keyword), "DS", len(value), value, 0, False, True)
    dataset.set_original_encoding(False, True, "iso8859")
    return dataset
