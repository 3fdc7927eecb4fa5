"""The inputs of the speed benchmark. Each function makes one in a temporary directory, or finds it.

Only times and the agreement between engines are measured, so a scan's split does not matter.
"""

import shutil
from pathlib import Path

import nibabel
import numpy as np
from scipy import ndimage
from speed_cases import COHORT_SCAN_COUNT

CT_SHAPE, CT_SPACING_MM = (512, 512, 300), (0.7, 0.7, 1.0)


def make_mri(data_directory: Path, output_directory: Path) -> Path:
    """A routine T2, 15x509x509."""
    return data_directory / "mri/spider-whole/test/250_t2_image.nii.gz"


def make_large_mri(data_directory: Path, output_directory: Path) -> Path:
    """The DSMS-FCN paper's size, 39x305x305."""
    return data_directory / "mri/chu/test/03_image.nii.gz"


def make_mri_slice(data_directory: Path, output_directory: Path) -> Path:
    """One sagittal slice."""
    return min(data_directory.glob("mri/spider-slices/validation/*_t2_image.nii.gz"))


def make_small_ct(data_directory: Path, output_directory: Path) -> Path:
    return data_directory / "ct/totalsegmentator/train/s0002_image.nii.gz"


def make_small_ct_labels(data_directory: Path, output_directory: Path) -> Path:
    return data_directory / "ct/totalsegmentator/train/s0002_label.nii.gz"


def make_small_ct_prediction(data_directory: Path, output_directory: Path) -> Path:
    return Path(
        shutil.copyfile(
            make_small_ct_labels(data_directory, output_directory), output_directory / "prediction.nii.gz"
        )
    )


def make_hip(data_directory: Path, output_directory: Path) -> Path:
    return data_directory / "ct/hips/unlabelled/STS_044_image.nii.gz"


def make_dicom(data_directory: Path, output_directory: Path) -> Path:
    return data_directory / "dicom/ct-abdomen"


def make_ct(data_directory: Path, output_directory: Path) -> Path:
    """A real abdomen, upsampled to 512x512x300 and mirrored where it is a little too short."""
    path = output_directory / "ct.nii"
    if not path.exists():
        image = nibabel.load(data_directory / "ct/tcia/unlabelled/HCC_007_image.nii.gz")
        steps = np.divide(CT_SPACING_MM, image.header.get_zooms())
        voxels = np.empty(CT_SHAPE, np.int16, order="F")
        # Transposed, so that the output is filled in memory order.
        ndimage.affine_transform(image.get_fdata().T, steps[::-1], output=voxels.T, order=1, mode="mirror")
        nibabel.Nifti1Image(voxels, image.affine @ np.diag([*steps, 1])).to_filename(path)
    return path


def make_compressed_ct(data_directory: Path, output_directory: Path) -> Path:
    return _write_ct_slices(data_directory, output_directory, "compressed.nii.gz", np.arange(CT_SHAPE[2]))


def make_long_ct(data_directory: Path, output_directory: Path) -> Path:
    """512x512x1000: the same scan, mirrored end to end."""
    slices = np.arange(CT_SHAPE[2])
    return _write_ct_slices(
        data_directory, output_directory, "long.nii", np.pad(slices, (0, 1000 - len(slices)), "symmetric")
    )


def make_ct_slices(data_directory: Path, output_directory: Path) -> Path:
    """Few enough slices for every pixel to be classified."""
    return _write_ct_slices(data_directory, output_directory, "slices.nii", np.arange(140, 152))


def make_small_cohort(data_directory: Path, output_directory: Path) -> Path:
    return _copy_mri(data_directory, output_directory, 8)


def make_large_cohort(data_directory: Path, output_directory: Path) -> Path:
    return _copy_mri(data_directory, output_directory, COHORT_SCAN_COUNT)


def _copy_mri(data_directory: Path, output_directory: Path, scan_count: int) -> Path:
    """Copies with different gzip timestamps, so that no two files have the same hash."""
    directory = output_directory / f"cohort-{scan_count}"
    directory.mkdir(exist_ok=True)
    content = bytearray(make_mri(data_directory, output_directory).read_bytes())
    for index in range(scan_count):
        content[4:8] = index.to_bytes(4, "little")
        (directory / f"{index}.nii.gz").write_bytes(content)
    return directory


def make_images(data_directory: Path, output_directory: Path) -> Path:
    """Scans to fine-tune on. Only the time is kept."""
    return _copy_slabs(data_directory, output_directory, "image")


def make_masks(data_directory: Path, output_directory: Path) -> Path:
    return _copy_slabs(data_directory, output_directory, "label")


def _copy_slabs(data_directory: Path, output_directory: Path, kind: str) -> Path:
    directory = output_directory / f"{kind}s"
    directory.mkdir(exist_ok=True)
    for path in sorted(data_directory.glob(f"mri/spider-slabs/train/*_{kind}.nii.gz"))[:5]:
        shutil.copyfile(path, directory / path.name.replace(f"_{kind}", ""))
    return directory


def _write_ct_slices(data_directory: Path, output_directory: Path, name: str, slices: np.ndarray) -> Path:
    image = nibabel.load(make_ct(data_directory, output_directory))
    nibabel.Nifti1Image(np.asarray(image.dataobj).T[slices].T, image.affine).to_filename(
        output_directory / name
    )
    return output_directory / name
