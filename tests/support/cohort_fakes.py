"""Small scans, and a threshold in place of the network, so that a cohort runs in milliseconds."""

import csv
import os
import signal
from pathlib import Path

import h5py
import nibabel
import numpy as np

from scan_files import make_slices, save_slices
from spinezoo import Flag, Segmentation, Volume, segment_cohort
from spinezoo.cohort import job
from spinezoo.models.spec import ModelSpec
from spinezoo.weights.directory import write_model_directory

DISC_SPEC = ModelSpec(structure="disc", modality="MR")
AFFINE = nibabel.affines.from_matvec(np.diag([4.0, 2, 2]), [10, 20, 0])


def save_disc_model(directory, seed=0):
    """Save a model directory whose weights are never loaded."""

    def save_weights(path):
        with h5py.File(path, "w") as file:
            file["seed"] = seed

    write_model_directory(directory, DISC_SPEC, save_weights)
    return directory


def make_numbered_volume(number, affine=AFFINE):
    """Return two bright discs. The first voxel holds `number`, from 0 to 99, which identifies the scan."""
    random = np.random.default_rng(number)
    voxels = random.integers(1, 99, (16, 24, 30)).astype(np.int16)
    for heights in (slice(5, 9), slice(18, 22)):
        voxels[3:13, 6:18, heights] += 400
    voxels[0, 0, 0] = number
    return Volume(voxels, affine)


def save_numbered_scan(path, number, affine=AFFINE):
    path.parent.mkdir(parents=True, exist_ok=True)
    nibabel.save(nibabel.Nifti1Image(make_numbered_volume(number).voxels, affine), path)
    return path


def save_numbered_study(directory, number, prefix="", **tags):
    """Save the scan with this `number` as the DICOM study of its own patient."""
    slices = make_slices(
        make_numbered_volume(number), PatientID=f"id{number}", StudyInstanceUID=f"1.{number}", **tags
    )
    return save_slices(slices, directory, prefix + "{:03}.dcm")


def get_scan_number(scan):
    return int(scan.reoriented("RAS").voxels[0, 0, 0])


def segment_by_threshold(scan, weights, *, check, lowest_level):
    """The doubt is the scan's number divided by 100, and a number of 50 or more gives a flag."""
    labels = (scan.voxels > 100).astype(np.uint8)
    scan.with_voxels(labels).reoriented("RAS").voxels[:, :, 15:] *= 2
    number = get_scan_number(scan)
    flags = (Flag("uncertain", "<i>Look</i> at it.", (2,)),) * (number >= 50)
    return Segmentation(labels, scan, "disc", (lowest_level or "L5-S1", None), flags, doubt=number / 100)


def install_threshold(kill_once_at=None, kill_always_at=None, kill_marker=None):
    """Use the threshold in this process, which kills itself at the scans with these numbers."""

    def segment_or_kill(scan, weights, **options):
        if get_scan_number(scan) == kill_once_at and not Path(kill_marker).exists():
            Path(kill_marker).touch()
            os.kill(os.getpid(), signal.SIGKILL)
        if get_scan_number(scan) == kill_always_at:
            os.kill(os.getpid(), signal.SIGKILL)
        return segment_by_threshold(scan, weights, **options)

    job.segment = segment_or_kill


def read_table(path):
    with path.open(newline="", encoding="utf-8") as file:
        return list(csv.DictReader(file))


def edit_mask(path, edit, target=None):
    """Apply `edit` to the voxels of a NIfTI mask in place, and return the saved bytes."""
    image = nibabel.load(path)
    voxels = np.asarray(image.dataobj).copy()
    edit(voxels)
    nibabel.save(nibabel.Nifti1Image(voxels, image.affine), target or path)
    return (target or path).read_bytes()


class FakeCohort:
    """An input and an output directory. `segmented` has the numbers of the scans of the last run."""

    def __init__(self, root):
        self.input, self.output = root / "in", root / "out"
        self.weights = save_disc_model(root / "model")
        self.segmented = []

    def add_scans(self, *names):
        return [save_numbered_scan(self.input / name, number) for number, name in enumerate(names)]

    def segment_scan(self, scan, weights, **options):
        self.segmented.append(get_scan_number(scan))
        return segment_by_threshold(scan, weights, **options)

    def run_cohort(self, **options):
        self.segmented.clear()
        cohort = segment_cohort("ivd", self.input, self.output, weights=self.weights, **options)
        self.segmented.sort()
        return cohort

    def read_rows(self, name="scans.csv"):
        return read_table(self.output / name)

    def read_outputs(self):
        """Return the content of every output file, by relative path."""
        files = filter(Path.is_file, self.output.rglob("*"))
        return {path.relative_to(self.output).as_posix(): path.read_bytes() for path in files}
