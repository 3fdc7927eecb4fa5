"""The result type of `segment_anatomy` and `load_anatomy`."""

import warnings
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import DTypeLike

from spinezoo.core.errors import InputError
from spinezoo.core.files import PathLike, format_path
from spinezoo.core.flags import Flag
from spinezoo.core.segments import ANATOMY_STRUCTURES, Segment, describe_anatomy_labels, get_level_name
from spinezoo.core.structures import StructureName
from spinezoo.core.tasks import Modality
from spinezoo.imaging.components import extract_components_from_bottom
from spinezoo.imaging.label_map import list_label_values
from spinezoo.imaging.resampling import NETWORK_ORIENTATION
from spinezoo.imaging.volume import Array, Volume, compute_bounding_box
from spinezoo.io.formats import VOLUME_SUFFIXES, get_suffix
from spinezoo.io.review_state import ReviewState, encode_review_state
from spinezoo.io.segments import (
    compute_label_checksum,
    get_label_table_path,
    is_replaceable_label_table,
)
from spinezoo.postprocessing.upsampling import allocate_labels
from spinezoo.result import AnatomySelection, AnatomySource, LabelMapResult, LazyArray, Segmentation

if TYPE_CHECKING:
    from PIL import Image

    from spinezoo.analysis.alignment import Alignment
    from spinezoo.analysis.anatomy_measurements import AnatomyMeasurements


@dataclass(frozen=True, eq=False)
class Anatomy(LabelMapResult):
    """The named vertebrae, discs, spinal canal and sacrum, on the input's grid and in its axis order.

    Everything derived from `labels` is cached. To correct a result, pass the edited array to
    `load_anatomy`.

    Attributes:
        labels: uint8. 1-7, 8-19 and 20-25 are C1-C7, T1-T12 and L1-L6, and 28 is T13; 26 is the sacrum
            and 61 the canal; 100 + n is the disc below vertebra n; 151-199 and 201-249 are the
            vertebrae and discs whose level is withheld, from the bottom.
        scan: The input as it was read.
        modality: "MR" or "CT".
        flags: Reasons to review this result.
        doubt: A score for ranking scans; a higher one needs review more.
        level_confidences: The probability that the level is correct, by value in `labels`.
    """

    labels: Array = field(repr=False)
    scan: Volume = field(repr=False)
    modality: Modality
    flags: tuple[Flag, ...] = ()
    doubt: float = 0.0
    level_confidences: Mapping[int, float] = field(default_factory=dict, repr=False)

    def __post_init__(self) -> None:
        # The measurements and the display window read the modality from the scan.
        if self.scan.provenance.modality != self.modality:
            provenance = replace(self.scan.provenance, modality=self.modality)
            object.__setattr__(self, "scan", replace(self.scan, provenance=provenance))

    @cached_property
    def segments(self) -> tuple[Segment, ...]:
        """The name, structure and colour of each value in `labels`, in ascending order of value."""
        return describe_anatomy_labels(list_label_values(self.labels))

    @property
    def label_names(self) -> dict[int, str]:
        """The name of each value in `labels`, such as {20: "L1", 61: "canal", 120: "L1-L2"}."""
        return {segment.label: segment.name for segment in self.segments}

    @cached_property
    def vertebrae(self) -> Segmentation | None:
        """The vertebrae, labelled 1, 2, ... from the lowest in view; None if there are none."""
        return self._select_if_present("vertebra")

    @cached_property
    def discs(self) -> Segmentation | None:
        """The discs, labelled 1, 2, ... from the lowest in view; None if there are none."""
        return self._select_if_present("disc")

    def get_mask(self, name: str) -> Array:
        """Return a uint8 mask that is 1 on one structure.

        Args:
            name: A value of `label_names`, such as "L1", "L4-L5", "canal" or "sacrum".

        Raises:
            InputError: The result has no such structure: it is out of view, or its level is withheld.
        """
        for segment in self.segments:
            if segment.name.casefold() == str(name).casefold():
                return (self.labels == segment.label).view(np.uint8)
        names = ", ".join(self.label_names.values()) or "no labels"
        raise InputError(
            f"name={name!r} is not in this result, which has {names}. "
            "Check label_names first: a level may be out of view or withheld."
        )

    def measurements(self) -> AnatomyMeasurements:
        """Return the records of the vertebrae and discs, the alignment, and the measured lines.

        The `label` of each record is its value in `labels`.
        """
        return self._source.measurements

    def compute_alignment(self) -> Alignment:
        """Return the lumbar lordosis, thoracic kyphosis and largest Cobb angle. They are supine values."""
        return self.measurements().alignment

    def plot(self, path: PathLike | None = None, *, measurements: bool = False) -> Image.Image:
        """Return sagittal and coronal overlays of all structures, true to scale.

        Args:
            path: If given, the image is also saved there, as .png, .jpg, .tif or .pdf.
            measurements: Also draw the measured lines (millimetres) and angles.
        """
        return self._render_overlay(path, self.measurements().annotations if measurements else ())

    def save(self, path: PathLike, *, label_table: bool = True) -> list[Path]:
        """Write the label map atomically, in the format of the suffix. The input is never overwritten.

        Args:
            path: .nii.gz, .nii, .mha or .mhd; .seg.nrrd, .nrrd or .nhdr, which hold the names and
                colours for 3D Slicer; .dcm for DICOM-SEG, if the input was DICOM; .stl for closed
                surfaces in LPS millimetres.
            label_table: Write the names and colours for ITK-SNAP beside a volume, as
                <stem>.labels.txt. A file of that name that was edited, or that another program wrote,
                is kept, with a warning.

        Returns:
            The label map's path, and the label table's if one was written.

        Raises:
            InputError: The suffix is unknown, or `path` is the input.
            WriteError: A file cannot be written.
        """
        path, state = Path(path), ReviewState(self.modality, self.flags, self.doubt, self.level_confidences)
        self._write_label_map(path, encode_review_state(state, self.label_volume))
        if not label_table or get_suffix(path) not in VOLUME_SUFFIXES:
            return [path]
        table_path = get_label_table_path(path)
        if not is_replaceable_label_table(table_path.expanduser()):
            warnings.warn(
                f"{format_path(table_path)} was edited or is not a spinezoo label table, so it was kept. "
                "To write the table elsewhere, call save_label_table(path) or pass --label-table.",
                stacklevel=2,
            )
            return [path]
        self.save_label_table(table_path)
        return [path, table_path]

    def __array__(self, dtype: DTypeLike | None = None, copy: bool | None = None) -> Array:
        return np.array(self.labels, dtype=dtype, copy=copy)

    @cached_property
    def _source(self) -> AnatomySource:
        return AnatomySource(self.labels, self.scan, self.flags)

    def _select_if_present(self, structure: StructureName) -> Segmentation | None:
        if not any(segment.structure == structure for segment in self.segments):
            return None
        return select_structure(self, structure)


def select_structure(
    anatomy: Anatomy, structure: StructureName, whole_labels: LazyArray | None = None
) -> Segmentation:
    """Return the instances of `structure` in `anatomy`, labelled 1, 2, ... from the bottom.

    Args:
        anatomy: The source of the labels, flags and confidences.
        structure: "disc" or "vertebra". The result is empty if `anatomy` has no instance of it.
        whole_labels: The complete label map, if `anatomy.labels` holds only `structure`. It is
            evaluated on the first call of `measurements()`.
    """
    # Cropping first avoids scanning a large volume through a flipped view, which is several times slower.
    box = compute_bounding_box(anatomy.labels) or (slice(0, 1),) * 3
    components = extract_components_from_bottom(anatomy.label_volume.cropped(box))
    selected = [component for component in components if ANATOMY_STRUCTURES[component.label] == structure]
    labels = anatomy.scan.with_voxels(allocate_labels(anatomy.scan))
    reoriented_view = labels.cropped(box).reoriented(NETWORK_ORIENTATION).voxels
    for label, component in enumerate(selected, 1):
        reoriented_view[component.box][component.mask] = label
    new_labels = {component.label: label for label, component in enumerate(selected, 1)}

    flags = []
    for flag in anatomy.flags:
        concerned = tuple(new_labels[value] for value in flag.labels if value in new_labels)
        if concerned or not flag.labels:
            flags.append(replace(flag, labels=concerned))
    present = {*(component.label for component in components), *anatomy.level_confidences}
    source = (
        anatomy._source if whole_labels is None else AnatomySource(whole_labels, anatomy.scan, anatomy.flags)
    )
    return Segmentation(
        labels.voxels,
        anatomy.scan,
        structure,
        levels=tuple(get_level_name(value, present) for value in new_labels),
        flags=tuple(flags),
        doubt=anatomy.doubt,
        level_confidences=tuple(anatomy.level_confidences.get(value) for value in new_labels),
        _selection=AnatomySelection(source, tuple(new_labels), compute_label_checksum(labels)),
    )
