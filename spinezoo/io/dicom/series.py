"""The list of series in a storage. Each series is one stack of parallel slices."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import PurePosixPath

import numpy as np

from spinezoo.core.errors import InputError
from spinezoo.imaging.volume import Array
from spinezoo.io.dicom import geometry
from spinezoo.io.dicom.contrast import get_dixon_component, is_hounsfield, is_magnitude, is_uncorrected
from spinezoo.io.dicom.frames import Contrast, Frame, SeriesKey
from spinezoo.io.dicom.grouping import Stack, group_frames
from spinezoo.io.dicom.headers import DamagedFile, Headers, make_damaged_file_error, read_headers
from spinezoo.io.dicom.storage import ARCHIVE_SUFFIXES, Storage
from spinezoo.io.formats import READABLE_SUFFIXES, get_suffix

HEAD_FOOT_AXIS = 2


@dataclass(frozen=True, eq=False)
class Series:
    """A stack of slices. One SeriesInstanceUID may hold several: echoes, planes, stations.

    Attributes:
        label: What `series=` takes: the series number, or "4.1", "4.2" where several share one.
        source_label: What messages call the storage.
        overlap_count: The number of frames that were omitted where two passes overlap.
        damaged_files: Unreadable files that may be slices of this series.
    """

    label: str
    source_label: str
    storage: Storage = field(repr=False)
    frames: tuple[Frame, ...] = field(repr=False)
    overlap_count: int = 0
    damaged_files: tuple[DamagedFile, ...] = field(default=(), repr=False)

    @property
    def first_frame(self) -> Frame:
        return self.frames[0]

    @property
    def key(self) -> SeriesKey:
        return self.first_frame.key

    @cached_property
    def contrast(self) -> Contrast:
        """The descriptive attributes of most frames."""
        return _get_usual_contrast(self.frames)

    @cached_property
    def normal(self) -> Array | None:
        return geometry.compute_normal(self.first_frame)

    @cached_property
    def slices(self) -> list[list[Frame]]:
        """The frames at each depth, in increasing order. More than one is a duplicate."""
        return geometry.group_by_depth(self.frames)

    @cached_property
    def depths(self) -> Array:
        """The depth (mm) of each slice, or its instance number if it has no position."""
        return geometry.compute_depths([duplicates[0] for duplicates in self.slices], self.first_frame)

    @cached_property
    def bounds_mm(self) -> Array:
        """The lower and upper corner of the bounding box in LPS, or zeros if there are no positions."""
        if self.normal is None:
            return np.zeros((2, 3))
        corners = geometry.compute_corners(self.frames)
        return np.array([corners.min(axis=0), corners.max(axis=0)])

    @property
    def plane(self) -> str | None:
        if not (directions := self.first_frame.directions):
            return None
        return ("sagittal", "coronal", "axial")[np.abs(np.cross(directions[:3], directions[3:])).argmax()]

    @property
    def step_mm(self) -> float:
        if self.normal is None or len(self.slices) == 1:
            return self.first_frame.nominal_step_mm
        average = np.mean if geometry.is_evenly_spaced(self.depths) else np.median
        return float(average(np.diff(self.depths)))

    def __str__(self) -> str:
        contrast, modality = self.contrast, self.key.modality
        size = "x".join(map(str, (*self.key.shape, len(self.slices))))
        bottom_mm, top_mm = self.bounds_mm[:, HEAD_FOOT_AXIS]
        fields = [
            f'"{contrast.description}"' if contrast.description else "",
            f"{modality} {self.plane or 'without orientation'}".strip(),
            f"{size}, {self.step_mm:.3g} mm apart",
            f"TE {contrast.echo_ms:.3g} ms" if contrast.echo_ms else "",
            get_dixon_component(contrast) if modality == "MR" else "",
            "" if is_magnitude(contrast) else "not a magnitude image",
            "uncorrected" if is_uncorrected(contrast) else "",
            f"kernel {contrast.kernel}" if contrast.kernel else "",
            f"in {contrast.rescale_type}" if modality == "CT" and not is_hounsfield(contrast) else "",
            f"z {bottom_mm:.0f} to {top_mm:.0f} mm" if "." in self.label and self.normal is not None else "",
        ]
        return f"{self.label}: {', '.join(filter(None, fields))}"


def list_series(storage: Storage) -> list[Series]:
    """Return every stack of slices, ordered by series number.

    Raises:
        InputError: `storage` contains no readable DICOM image.
    """
    headers = read_headers(storage)
    if not headers.frames:
        raise _make_no_images_error(storage, headers)
    stacks = sorted(group_frames(headers.frames), key=_get_sort_key)
    numbers = [_get_usual_contrast(stack.frames).series_number or "0" for stack in stacks]
    totals, counts = Counter(numbers), Counter[str]()
    all_series = []
    for stack, number in zip(stacks, numbers, strict=True):
        counts[number] += 1
        label = number if totals[number] == 1 else f"{number}.{counts[number]}"
        damaged_files = _find_damaged_files(stack.frames, headers.damaged_files)
        all_series.append(
            Series(
                label, headers.source_label, storage, tuple(stack.frames), stack.overlap_count, damaged_files
            )
        )
    return all_series


def _get_usual_contrast(frames: Sequence[Frame]) -> Contrast:
    counts = Counter(frame.contrast for frame in frames)
    return max(sorted(counts), key=counts.__getitem__)


def _get_sort_key(stack: Stack) -> tuple[object, ...]:
    """Return an order that does not depend on file names, so that labels are stable."""
    first, contrast = stack.frames[0], _get_usual_contrast(stack.frames)
    return (
        contrast.series_number.zfill(12),
        first.key[:3],
        (contrast.description, contrast.image_type, first.key, contrast),
        np.round(first.directions, 2).tolist(),
        min((frame.pass_ids, frame.instance_number, frame.position) for frame in stack.frames),
    )


def _find_damaged_files(frames: list[Frame], damaged_files: list[DamagedFile]) -> tuple[DamagedFile, ...]:
    if not damaged_files:
        return ()
    directories = {PurePosixPath(frame.file).parent for frame in frames}
    return tuple(
        file
        for file in damaged_files
        if file.series_uid == frames[0].key.series_uid != ""
        or (not file.series_uid and PurePosixPath(file.name).parent in directories)
    )


def _make_no_images_error(storage: Storage, headers: Headers) -> InputError:
    source = headers.source_label
    if damaged_files := headers.damaged_files:
        return make_damaged_file_error(source, damaged_files[0].label, len(damaged_files) - 1)
    suffixes = Counter(get_suffix(PurePosixPath(name)) for name in storage.names)
    for suffix, count in suffixes.most_common():
        if suffix in (*READABLE_SUFFIXES, *ARCHIVE_SUFFIXES):
            hint = "Extract it first" if storage.is_archive else "Pass one file, or use `spinezoo cohort`"
            return InputError(f"{source} contains no DICOM images, but {count} {suffix} file(s). {hint}.")
    return InputError(
        f"Found no DICOM images in {source}. A scan is a {', '.join(READABLE_SUFFIXES)} file, "
        "or a DICOM directory, archive or multi-frame file."
    )
