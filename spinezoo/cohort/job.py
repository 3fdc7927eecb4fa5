"""The work for one scan, which is the same in a local thread and on a cluster's worker."""

import hashlib
import re
import threading
from collections.abc import Mapping
from contextlib import nullcontext, suppress
from dataclasses import dataclass, replace

import numpy as np

from spinezoo.anatomy import Anatomy
from spinezoo.cohort.discovery import FoundScan
from spinezoo.cohort.kinds import CohortKind
from spinezoo.cohort.models import CohortModel
from spinezoo.cohort.records import ScanRecord
from spinezoo.cohort.results import MeasuredResult, measure_edited_mask, measure_result
from spinezoo.cohort.schema import Fingerprint, Override, StoredRecord
from spinezoo.cohort.slices import encode_slices
from spinezoo.cohort.store import MaskFile, ScanStore
from spinezoo.cohort.thumbnail import encode_thumbnail
from spinezoo.core.errors import InputError, SpinezooError, WeightsError
from spinezoo.core.files import WriteError, format_path, write_atomically
from spinezoo.core.tasks import Modality
from spinezoo.imaging.checks import detect_modality
from spinezoo.imaging.label_map import is_label_map
from spinezoo.imaging.volume import Volume
from spinezoo.io.masks import is_label_map_file
from spinezoo.pipeline import segment, segment_anatomy
from spinezoo.result import Segmentation

EXCLUDED_REASON = "Excluded in overrides.csv."
_MASK_REASON = "Its voxels are a label map, not a scan."
# Scans above this size are segmented one at a time, since each concurrent call adds its peak memory.
_LARGE_SCAN_VOXELS = 40_000_000
_large_scan_lock = threading.Lock()


@dataclass(frozen=True)
class Job:
    """Brings the outputs of `scan` in `store` up to date."""

    name: str
    scan: FoundScan
    store: ScanStore
    kind: CohortKind
    models: Mapping[Modality, CohortModel]
    override: Override

    def run(self) -> ScanRecord:
        """Return the scan's record, failed if need be. Raise only errors that would fail every scan."""
        try:
            if self.override.exclude:
                return self.build_empty_record(skip_reason=EXCLUDED_REASON)
            return self._update_outputs()
        except WeightsError, WriteError:
            raise
        except Exception as error:
            with suppress(OSError):  # The input or the output path may be what failed.
                self._remove_outdated_masks()
            return self.build_empty_record(error=self._format_error(error))

    def build_empty_record(self, error: str | None = None, skip_reason: str | None = None) -> ScanRecord:
        """Return a record without a result, which still points to an edited mask."""
        mask = self.store.find_edited_mask()
        return ScanRecord(self.name, error, mask, edited=mask is not None, skip_reason=skip_reason)

    def _update_outputs(self) -> ScanRecord:
        previous, masks = self.store.read_record(), self.store.inspect_masks()
        try:
            # Computed before reading, so that a file that changes during the read is read again next time.
            fingerprint = Fingerprint.from_files(self.scan.files, previous.input if previous else None)
        except OSError as error:
            raise InputError(f"The scan's files cannot be read: {error.strerror}. Restore them.") from error
        if previous and masks and self._is_current(previous, fingerprint, masks[0]):
            if fingerprint != previous.input:  # The input was copied or touched.
                previous.model_copy(update={"input": fingerprint}).write_file(self.store.record_path)
            return self._build_record(previous, masks[0], reused=True)

        volume = self._read_scan()
        if volume is None:
            return self.build_empty_record(skip_reason=_MASK_REASON)
        modality = self._select_modality(volume)
        prediction = self._segment_scan(volume, modality)
        self.models[modality].verify_settings()
        template = StoredRecord(
            name=self.name,
            settings=self.models[modality].settings,
            input=fingerprint,
            series=volume.provenance.series,
            flags=(),
            doubt=0,
            measurements=(),
            override=self.override,
            modality=modality,
            voxel_sha256=_compute_voxel_sha256(volume),
        )
        if not any(mask.is_edited for mask in masks):
            record = self._write_assets(measure_result(prediction), template)
            if saved := self.store.save_generated_mask(record, prediction):
                return self._build_record(*saved)
        return self._measure_edited_mask(prediction, template, previous)

    def _is_current(self, record: StoredRecord, fingerprint: Fingerprint, mask: MaskFile) -> bool:
        return (
            any(record.settings == model.settings for model in self.models.values())
            and (record.name, record.override) == (self.name, self.override)
            and (record.input.content, record.mask_sha256) == (fingerprint.content, mask.sha256)
            and self.store.has_assets()
        )

    def _read_scan(self) -> Volume | None:
        """Return None if the input is a label map."""
        modality = next(iter(self.models)) if len(self.models) == 1 else None
        try:
            volume = self.scan.read_volume(modality, self.override.series)
        except InputError:
            # A label map can have layers, or no geometry, for which a scan is refused.
            with suppress(InputError):
                if self.scan.study is None and is_label_map_file(self.scan.files[0]):
                    return None
            raise
        return None if self.scan.study is None and is_label_map(volume.voxels) else volume

    def _select_modality(self, volume: Volume) -> Modality:
        modality = next(iter(self.models)) if len(self.models) == 1 else detect_modality(volume)
        if modality is None:
            raise InputError(
                "The modality cannot be detected, where an MRI or a CT in Hounsfield units was expected. "
                "Run such scans in a cohort of their own, with weights='ivd-mri' or weights='spine-ct'."
            )
        return modality

    def _segment_scan(self, volume: Volume, modality: Modality) -> Segmentation | Anatomy:
        model = self.models[modality]
        check, lowest_level = model.settings.check, self.override.lowest_level
        with _large_scan_lock if volume.voxels.size > _LARGE_SCAN_VOXELS else nullcontext():
            if self.kind.is_anatomy:
                return segment_anatomy(
                    volume, model.weights, modality=modality, check=check, lowest_level=lowest_level
                )
            return segment(volume, model.weights, check=check, lowest_level=lowest_level)

    def _measure_edited_mask(
        self, prediction: Segmentation | Anatomy, template: StoredRecord, previous: StoredRecord | None
    ) -> ScanRecord:
        edited = [mask for mask in self.store.inspect_masks() if mask.is_edited]
        names = " and ".join(mask.path.relative_to(self.store.output_directory).as_posix() for mask in edited)
        if len(edited) > 1:
            raise InputError(f"The scan has several edited masks: {names}. Move all but one elsewhere.")
        if previous and not _is_same_scan(previous, template):
            raise InputError(
                f"{names} was edited, but the scan or its series has changed since it was segmented. Move "
                "the mask elsewhere and run again; if it still fits the scan, then put it back."
            )
        mask = edited[0]
        if self.store.equals_generated_mask(mask, prediction):  # Only its record was lost.
            mask, measured = replace(mask, is_edited=False), measure_result(prediction)
        else:
            try:
                measured = measure_edited_mask(mask.path, prediction, self.override.lowest_level)
            except InputError as error:
                raise InputError(f"The edited mask {names} cannot be measured. {error}") from error
        record = self._write_assets(measured, template)
        return self._build_record(self.store.save_record(record, mask), mask)

    def _write_assets(self, measured: MeasuredResult, template: StoredRecord) -> StoredRecord:
        """Write the thumbnail and the slices, and return `template` with the values of `measured`."""
        result = measured.result
        self.store.invalidate_record()
        with write_atomically(self.store.thumbnail_path) as temporary:
            temporary.write_bytes(encode_thumbnail(result))
        with write_atomically(self.store.slices_path) as temporary:
            temporary.write_bytes(
                encode_slices(
                    result.scan,
                    result.labels,
                    template.modality == "CT",
                    result.segments,
                    measured.annotations,
                )
            )
        values = {
            "flags": result.flags,
            "doubt": float(result.doubt),
            "measurements": measured.rows,
            "sequence": measured.sequence,
            "alignment": measured.alignment,
        }
        return template.model_copy(update=values)

    def _build_record(self, stored: StoredRecord, mask: MaskFile, reused: bool = False) -> ScanRecord:
        return ScanRecord(
            self.name,
            mask=mask.path,
            thumbnail=self.store.thumbnail_path,
            series=stored.series,
            flags=stored.flags,
            doubt=stored.doubt,
            measurements=stored.measurements,
            reused=reused,
            edited=mask.is_edited,
            modality=stored.modality,
            sequence=stored.sequence,
            alignment=stored.alignment,
        )

    def _remove_outdated_masks(self) -> None:
        """Remove the generated masks of a failed scan, but only if its content is known to have changed."""
        record = self.store.read_record()
        if record and Fingerprint.from_files(self.scan.files, record.input).content != record.input.content:
            self.store.remove_generated_masks()

    def _format_error(self, error: Exception) -> str:
        """Return the message of `error`, with each absolute path reduced to its last component."""
        if isinstance(error, MemoryError):
            return "There was not enough memory for this scan. Close other programs, and run again."
        text = str(error) if isinstance(error, SpinezooError) else f"{type(error).__name__}: {error}"
        # Known directories come first, because the pattern cannot find the end of a path with spaces.
        directories = {self.store.output_directory, *(file.parent for file in self.scan.files)}
        for directory in sorted(filter(lambda path: path.name, directories), key=str, reverse=True):
            text = text.replace(str(directory / "_")[:-1], "").replace(str(directory), directory.name)
        return re.sub(r"""(?<![^\s'"(=])(/|[A-Z]:\\)[^\s'")]+""", lambda match: format_path(match[0]), text)


def _is_same_scan(first: StoredRecord, second: StoredRecord) -> bool:
    if first.voxel_sha256 == second.voxel_sha256:
        return True
    return (first.input.content, first.override.series) == (second.input.content, second.override.series)


def _compute_voxel_sha256(volume: Volume) -> str:
    """Return a digest of a regular sample of the voxels, whatever their axis order and data type."""
    sample = volume.reoriented("RAS").voxels[::3, ::7, ::7]
    return hashlib.sha256(np.ascontiguousarray(sample, np.float32).data).hexdigest()
