"""The result type of `segment`, and the output methods that it shares with `Anatomy`."""

import warnings
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import DTypeLike

from spinezoo.core.errors import InputError
from spinezoo.core.files import PathLike, format_path
from spinezoo.core.flags import Flag
from spinezoo.core.segments import Segment, describe_classes, describe_instances
from spinezoo.core.structures import STRUCTURES
from spinezoo.imaging.volume import Array, Volume, is_sheared
from spinezoo.io import writing
from spinezoo.io.formats import NIFTI_SUFFIXES, VOLUME_SUFFIXES, get_suffix
from spinezoo.io.segments import build_slicer_metadata, compute_label_checksum, write_label_table

if TYPE_CHECKING:
    import nibabel
    import SimpleITK
    from PIL import Image

    from spinezoo.analysis.anatomy_measurements import AnatomyMeasurements
    from spinezoo.analysis.annotations import Annotation

SAVE_SUFFIXES = (*VOLUME_SUFFIXES, ".dcm", ".stl")
_NRRD_SUFFIXES = (".nrrd", ".nhdr")

# An array, or a picklable function that computes it on first use.
type LazyArray = Array | Callable[[], Array]


class LabelMapResult(ABC):
    """The output methods of a label map on the grid of a scan."""

    labels: Array
    scan: Volume

    @property
    @abstractmethod
    def segments(self) -> tuple[Segment, ...]:
        """The name, structure and colour of each value in `label_volume`."""

    @property
    def affine(self) -> Array:
        """The 4x4 matrix that maps an index of `labels` to RAS millimetres."""
        return self.scan.affine

    @property
    def label_volume(self) -> Volume:
        """The label map that is saved and plotted, with the geometry of the scan."""
        return self.scan.with_voxels(self.labels)

    def save_surfaces(self, directory: PathLike) -> list[Path]:
        """Write one STL file for each segment, such as L1.stl, in LPS millimetres.

        Returns:
            The files that were written.

        Raises:
            InputError: The result is empty.
        """
        from spinezoo.io.stl import write_stl_directory

        return write_stl_directory(self.label_volume, self.segments, directory)

    def save_label_table(self, path: PathLike) -> None:
        """Write the names and colours as an ITK-SNAP label description file."""
        writing.check_output(path, self.scan)
        write_label_table(self.segments, path)

    def to_sitk(self) -> SimpleITK.Image:
        """Return the label map as a SimpleITK image with the geometry of the input."""
        return writing.to_sitk(self.label_volume)

    def to_nibabel(self) -> nibabel.Nifti1Image:
        """Return the label map as a nibabel image with the geometry of the input."""
        return writing.to_nibabel(self.label_volume)

    def _write_label_map(self, path: PathLike, metadata: Mapping[str, str]) -> None:
        writing.check_output(path, self.scan)
        suffix, volume = get_suffix(Path(path)), self.label_volume
        if suffix == ".stl":
            from spinezoo.io.stl import write_stl

            write_stl(volume, self.segments, path)
        elif suffix == ".dcm":
            from spinezoo.io.dicom.segmentation import write_dicom_segmentation

            write_dicom_segmentation(volume, self.segments, path)
        elif suffix in VOLUME_SUFFIXES:
            if suffix in _NRRD_SUFFIXES:
                metadata = {**metadata, **build_slicer_metadata(volume, self.segments)}
            writing.write_volume(volume, path, metadata)
            if suffix in NIFTI_SUFFIXES and is_sheared(volume):
                warnings.warn(
                    f"{format_path(path)} has a sheared grid, as the scan of a tilted gantry does. nibabel "
                    "reads it, but SimpleITK and other ITK-based programs do not. For those, save as .nrrd.",
                    stacklevel=3,
                )
        else:
            raise InputError(
                f"The suffix of {format_path(path)} is not a label map format. "
                f"Use one of {', '.join(SAVE_SUFFIXES)}; for an overlay image, call plot()."
            )

    def _render_overlay(self, path: PathLike | None, annotations: Sequence[Annotation]) -> Image.Image:
        from spinezoo.visualization.overlay import render_overlay, write_overlay

        overlay = render_overlay(self, annotations=annotations)
        if path is not None:
            writing.check_output(path, self.scan)
            write_overlay(overlay, path)
        return overlay

    def _repr_png_(self) -> bytes:
        from spinezoo.visualization.overlay import render_overlay_png

        return render_overlay_png(self)


@dataclass(frozen=True, eq=False)
class AnatomySource:
    """A whole anatomy label map and its measurements, each computed once, on first use.

    An `Anatomy` shares one with the results that are selected from it.
    """

    lazy_labels: LazyArray = field(repr=False)
    scan: Volume = field(repr=False)
    flags: tuple[Flag, ...] = ()

    @cached_property
    def labels(self) -> Array:
        return _resolve_array(self.lazy_labels)

    @cached_property
    def measurements(self) -> AnatomyMeasurements:
        from spinezoo.analysis.anatomy_measurements import measure_anatomy
        from spinezoo.inference.grader_engine import run_released_grader

        return measure_anatomy(
            self.scan.with_voxels(self.labels), self.scan, self.flags, grader=run_released_grader
        )


@dataclass(frozen=True)
class AnatomySelection:
    """The link from a `Segmentation` to the anatomy label map that it was selected from.

    Attributes:
        values: The value in the anatomy label map of labels 1, 2, ...
        checksum: That of the segmentation's labels. If they are edited, the link no longer applies.
    """

    source: AnatomySource
    values: tuple[int, ...]
    checksum: str


@dataclass(frozen=True, eq=False)
class Segmentation(LabelMapResult):
    """Discs, vertebrae or another structure, on the input's grid and in its axis order.

    Attributes:
        labels: uint8, one value for each instance; 1 is the lowest in view.
        scan: The input as it was read.
        structure: "disc", "vertebra" or "other".
        levels: The level name of labels 1, 2, ..., or None where it is withheld.
        flags: Reasons to review this result.
        doubt: A score for ranking scans; a higher one needs review more.
        fluid_signal: The signal of the spinal fluid in the scan's units, for a result without a canal.
        level_confidences: The probability that each level is correct; empty if the model gives none.
        class_names: The names of the values of `class_labels`, starting with "background".
        is_multiclass: Whether the model has several foreground classes. If so, `class_labels` is
            saved and plotted instead of `labels`.
    """

    labels: Array = field(repr=False)
    scan: Volume = field(repr=False)
    structure: str
    levels: tuple[str | None, ...] = ()
    flags: tuple[Flag, ...] = ()
    doubt: float = 0.0
    fluid_signal: float | None = field(default=None, repr=False)
    _probability: Array | None = field(default=None, repr=False)
    level_confidences: tuple[float | None, ...] = field(default=(), repr=False)
    class_names: tuple[str, ...] = field(default=(), repr=False)
    is_multiclass: bool = field(default=False, repr=False)
    _class_labels: LazyArray | None = field(default=None, repr=False)
    _class_probabilities: LazyArray | None = field(default=None, repr=False)
    _selection: AnatomySelection | None = field(default=None, repr=False)

    def __post_init__(self) -> None:
        if not self.class_names:
            object.__setattr__(self, "class_names", ("background", STRUCTURES[self.structure].noun))

    @cached_property
    def mask(self) -> Array:
        """uint8, 1 on the structure and 0 elsewhere."""
        return (self.labels > 0).view(np.uint8)

    @property
    def probability(self) -> Array | None:
        """The float32 probability of the mask before post-processing; None without `probability=True`."""
        return self._probability

    @cached_property
    def class_labels(self) -> Array:
        """uint8, the index in `class_names` of each voxel's class; 0 is the background."""
        return self.mask if self._class_labels is None else _resolve_array(self._class_labels)

    @cached_property
    def class_probabilities(self) -> Array | None:
        """float32, with a last axis in the order of `class_names`; None without `probability=True`."""
        return None if self._class_probabilities is None else _resolve_array(self._class_probabilities)

    @property
    def segments(self) -> tuple[Segment, ...]:
        """The name, structure and colour of each value in `label_volume`."""
        if self.is_multiclass:
            return describe_classes(self.class_names)
        return describe_instances(int(self.labels.max()), self.structure, self.levels)

    @property
    def label_volume(self) -> Volume:
        """`labels`, or the `class_labels` of a multi-class model, with the geometry of the scan."""
        return self.scan.with_voxels(self.class_labels if self.is_multiclass else self.labels)

    def measurements(self) -> list[Any]:
        """Return one record for each label, the lowest first. What the scan cannot support is None.

        The records are `DiscMeasurements`, `VertebraMeasurements` or plain `Measurements`.

        Example:
            >>> pandas.DataFrame(discs.measurements())  # doctest: +SKIP
        """
        from spinezoo.analysis.measurements import measure

        labels, selection = self.scan.with_voxels(self.labels), self._selection
        if selection is None or selection.checksum != compute_label_checksum(labels):
            return measure(
                labels,
                self.scan,
                self.structure,
                levels=self.levels,
                fluid_signal=self.fluid_signal,
                flags=self.flags,
            )
        measured = selection.source.measurements
        records = {record.label: record for record in (*measured.vertebrae, *measured.discs)}
        levels = dict(enumerate(self.levels, 1))
        return [
            replace(records[value], label=label, level=levels.get(label))
            for label, value in enumerate(selection.values, 1)
        ]

    def plot(self, path: PathLike | None = None) -> Image.Image:
        """Return sagittal and coronal overlays, true to scale.

        Args:
            path: If given, the image is also saved there, as .png, .jpg, .tif or .pdf.
        """
        return self._render_overlay(path, ())

    def save(self, path: PathLike) -> list[Path]:
        """Write the label map atomically, in the format of the suffix. The input is never overwritten.

        Args:
            path: .nii.gz, .nii, .mha or .mhd for the values alone; .seg.nrrd, .nrrd or .nhdr to add
                the names and colours for 3D Slicer; .dcm for DICOM-SEG, if the input was DICOM; .stl
                for closed surfaces in LPS millimetres.

        Returns:
            A list that contains `path`.

        Raises:
            InputError: The suffix is unknown, or `path` is the input.
            WriteError: The file cannot be written.

        Warns:
            UserWarning: The grid is sheared and the format is NIfTI, which ITK cannot read.
        """
        self._write_label_map(path, {})
        return [Path(path)]

    def __array__(self, dtype: DTypeLike | None = None, copy: bool | None = None) -> Array:
        return np.array(self.mask, dtype=dtype, copy=copy)


def _resolve_array(array: LazyArray) -> Array:
    return array() if callable(array) else array
