"""One scan's files in the output directory, and which of them the cohort may replace."""

import tempfile
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from nibabel.affines import apply_affine

from spinezoo.anatomy import Anatomy
from spinezoo.cohort.backups import back_up_file
from spinezoo.cohort.schema import StoredRecord
from spinezoo.core.errors import InputError
from spinezoo.core.files import write_atomically
from spinezoo.core.hashing import compute_file_sha256
from spinezoo.imaging.volume import is_sheared
from spinezoo.io.reading import read
from spinezoo.result import Segmentation

MASK_DIRECTORY, RECORD_DIRECTORY = "masks", "records"
# The cohort writes the first two. 3D Slicer saves a corrected mask with the last.
MASK_SUFFIXES = (".nii.gz", ".nrrd", ".nii", ".seg.nrrd")
# A version-1 record holds centroids to three decimals, and a NIfTI affine is float32.
_CENTROID_TOLERANCE_MM = 0.002


@dataclass(frozen=True)
class MaskFile:
    path: Path
    sha256: str
    is_edited: bool


@dataclass(frozen=True)
class ScanStore:
    """The paths of one scan's outputs. Each file is written atomically."""

    output_directory: Path
    file_stem: str

    def get_mask_path(self, suffix: str) -> Path:
        return self.output_directory / MASK_DIRECTORY / f"{self.file_stem}{suffix}"

    @property
    def record_path(self) -> Path:
        return self.output_directory / RECORD_DIRECTORY / f"{self.file_stem}.json"

    @property
    def thumbnail_path(self) -> Path:
        return self.record_path.with_suffix(".jpg")

    @property
    def slices_path(self) -> Path:
        return get_slices_path(self.thumbnail_path)

    def read_record(self) -> StoredRecord | None:
        return StoredRecord.read_file(self.record_path)

    def list_mask_paths(self) -> list[Path]:
        """Return the existing masks. A zero-byte file is the remains of an interrupted write, not a mask."""
        paths = map(self.get_mask_path, MASK_SUFFIXES)
        return [path for path in paths if path.is_file() and path.stat().st_size]

    def inspect_masks(self) -> list[MaskFile]:
        """Return the existing masks, the edited ones first. Any that the cohort did not write is edited."""
        digests = {path: compute_file_sha256(path) for path in self.list_mask_paths()}
        # Read after the masks: a concurrent run lists a mask in the record before it writes that mask.
        record = self.read_record()
        masks = [
            MaskFile(path, sha256, is_edited=not _is_generated_mask(path, sha256, record))
            for path, sha256 in digests.items()
        ]
        return sorted(masks, key=lambda mask: not mask.is_edited)

    def find_edited_mask(self) -> Path | None:
        """Return None if there is no edited mask, or if the masks cannot be read."""
        try:
            return next((mask.path for mask in self.inspect_masks() if mask.is_edited), None)
        except OSError:
            return None

    def has_assets(self) -> bool:
        return all(path.is_file() and path.stat().st_size for path in (self.thumbnail_path, self.slices_path))

    def invalidate_record(self) -> None:
        """Mark the result as unfinished before its assets are replaced. The masks keep their ownership."""
        if (record := self.read_record()) and record.mask_sha256:
            record.model_copy(update={"mask_sha256": None}).write_file(self.record_path)

    def save_record(self, record: StoredRecord, mask: MaskFile) -> StoredRecord:
        """Store `record` as the result of `mask`, which need not be at its path yet."""
        masks = self.inspect_masks()
        previous = self.read_record()
        if previous and previous.is_version_1:
            self._back_up_version_1_files(masks)
        generated = {other.sha256 for other in (*masks, mask) if not other.is_edited}
        if mask.is_edited and previous:  # The user may undo the edit by restoring a copy.
            generated.update(previous.generated_sha256)
        digests = {"mask_sha256": mask.sha256, "generated_sha256": tuple(sorted(generated))}
        record = record.model_copy(update=digests)
        record.write_file(self.record_path)
        return record

    def save_generated_mask(
        self, record: StoredRecord, result: Segmentation | Anatomy
    ) -> tuple[StoredRecord, MaskFile] | None:
        """Store `record` and the labels of `result`. Return None, storing neither, if a mask is edited.

        The record is written first and lists the digests of both the old and the new mask. After a kill
        at any point, the mask is therefore still known to be generated.
        """
        # ITK rejects a NIfTI file with a sheared affine, such as that of a CT with gantry tilt.
        path = self.get_mask_path(".nrrd" if is_sheared(result.scan) else ".nii.gz")
        try:
            with write_atomically(path) as staged:
                _write_labels(result, staged)
                mask = MaskFile(path, compute_file_sha256(staged), is_edited=False)
                # The user may have saved a correction since the job began.
                if any(existing.is_edited for existing in self.inspect_masks()):
                    raise _MaskEditedError
                record = self.save_record(record, mask)
        except _MaskEditedError:
            return None
        self.remove_generated_masks(keep=path)
        return record, mask

    def equals_generated_mask(self, mask: MaskFile, result: Segmentation | Anatomy) -> bool:
        """Return whether saving `result` gives the bytes of `mask`."""
        with tempfile.TemporaryDirectory(dir=mask.path.parent, prefix=".spinezoo-") as directory:
            _write_labels(result, path := Path(directory, mask.path.name))
            return compute_file_sha256(path) == mask.sha256

    def remove_generated_masks(self, keep: Path | None = None) -> None:
        """Remove the unedited masks, except `keep`. One from version 1 is backed up first."""
        if self.list_mask_paths() == [keep]:
            return
        record = self.read_record()
        for mask in self.inspect_masks():
            if not mask.is_edited and mask.path != keep:
                if record and record.is_version_1:
                    back_up_file(mask.path, self.output_directory)
                mask.path.unlink(missing_ok=True)

    def _back_up_version_1_files(self, masks: list[MaskFile]) -> None:
        """Copy the record and the unedited `masks`, and move the thumbnail, which format 2 does not use."""
        thumbnail = self.record_path.with_suffix(".png")
        for path in (self.record_path, thumbnail, *(mask.path for mask in masks if not mask.is_edited)):
            if path.is_file():
                back_up_file(path, self.output_directory)
        thumbnail.unlink(missing_ok=True)


class _MaskEditedError(Exception):
    """Leaves `write_atomically` without the rename."""


def _write_labels(result: Segmentation | Anatomy, path: Path) -> None:
    if isinstance(result, Anatomy):
        result.save(path, label_table=False)
    else:
        result.save(path)


def get_slices_path(thumbnail_path: Path) -> Path:
    return thumbnail_path.with_suffix(".js")


def _is_generated_mask(path: Path, sha256: str, record: StoredRecord | None) -> bool:
    if record is None:
        return False
    if record.is_version_1:
        return path.name.endswith(".nii.gz") and _matches_measurements(path, record)
    return sha256 in record.generated_sha256


def _matches_measurements(path: Path, record: StoredRecord) -> bool:
    """Return whether each label has its recorded volume and centroid. Format 1 stores no mask digest."""
    try:
        mask = read(path)
    except InputError:
        return False
    indices = np.argwhere(mask.voxels)
    values = mask.voxels[tuple(indices.T)]
    if set(np.unique(values).tolist()) != {row["label"] for row in record.measurements}:
        return False
    for row in record.measurements:
        selected = indices[values == row["label"]]
        volume_mm3, *centroid_mm = np.array(
            [row["visible_volume_mm3"], *(row[f"centroid_{axis}_mm"] for axis in "xyz")], float
        )
        offset_mm = np.abs(apply_affine(mask.affine, selected.mean(axis=0)) - centroid_mm).max()
        if round(volume_mm3 / mask.voxel_mm3) != len(selected) or offset_mm > _CENTROID_TOLERANCE_MM:
            return False
    return True
