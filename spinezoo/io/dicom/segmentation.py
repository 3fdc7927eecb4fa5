"""Writing a label map as a DICOM Segmentation that references its source slices."""

import re
from collections.abc import Sequence
from importlib.util import find_spec
from typing import TYPE_CHECKING

import numpy as np
from nibabel import affines
from pydicom import Dataset
from pydicom.valuerep import format_number_as_ds

from spinezoo.core.errors import InputError
from spinezoo.core.files import PathLike, write_atomically
from spinezoo.core.segments import Segment
from spinezoo.core.terminology import ANATOMICAL_STRUCTURE, get_snomed_code
from spinezoo.imaging.volume import LPS_TO_RAS, Array, Volume
from spinezoo.io.dicom.elements import read_dataset, suppress_pydicom_warnings
from spinezoo.io.dicom.geometry import is_evenly_spaced
from spinezoo.io.dicom.series import Series
from spinezoo.version import __version__

if TYPE_CHECKING:
    from highdicom.seg import SegmentDescription

# A segmentation must copy these from its source, and anonymizers delete them.
_TYPE_2_KEYWORDS = (
    *("PatientID", "PatientName", "PatientBirthDate", "PatientSex"),
    *("AccessionNumber", "StudyID", "StudyDate", "StudyTime"),
)
_SERIES_NUMBER = 9001
_MAX_LABEL_LENGTH = 64
# The standard requires at least one segment, even if it is empty.
_EMPTY_SEGMENT = Segment(1, "Nothing found", "other", None, (255, 255, 255))


def check_dicom_seg(from_dicom: bool) -> None:
    if not from_dicom:
        raise InputError(
            "A DICOM segmentation (.dcm) references the slices of a DICOM series, and this scan was not "
            "read from one. Segment the DICOM directory itself, or save as .nii.gz."
        )
    if find_spec("highdicom") is None:
        raise InputError('Saving as .dcm requires highdicom. Run: pip install "spinezoo[dicom-seg]"')


def write_dicom_segmentation(labels: Volume, segments: Sequence[Segment], path: PathLike) -> None:
    """Write one binary segment for each of `segments`, numbered from 1. Other values are omitted.

    The file joins the source's study, so it contains the patient's name and ID. The caller
    validates `path` with `check_output`.
    """
    series = labels.provenance.dicom
    check_dicom_seg(from_dicom=isinstance(series, Series))
    assert isinstance(series, Series)
    import highdicom

    planes = _sample_source_planes(labels, segments, series)
    with suppress_pydicom_warnings():
        try:
            segmentation = highdicom.seg.Segmentation(
                source_images=_read_source_headers(series),
                pixel_array=planes,
                plane_positions=[
                    highdicom.PlanePositionSequence("PATIENT", frames[0].position) for frames in series.slices
                ],
                segmentation_type="BINARY",
                segment_descriptions=[
                    _describe_segment(number, segment)
                    for number, segment in enumerate(segments or [_EMPTY_SEGMENT], 1)
                ],
                series_instance_uid=highdicom.UID(),
                series_number=_SERIES_NUMBER,
                sop_instance_uid=highdicom.UID(),
                instance_number=1,
                manufacturer="spinezoo",
                manufacturer_model_name="spinezoo",
                software_versions=__version__,
                device_serial_number="none",
                series_description="spinezoo segmentation (research use)",
                omit_empty_frames=bool(planes.any()),
            )
        except FileNotFoundError:
            raise InputError(
                f"A DICOM segmentation references its source files, but series {series.label} of "
                f"{series.source_label} no longer exists. Restore it, or save as .nii.gz."
            ) from None
        except (AttributeError, TypeError, ValueError) as error:
            # A quoted value may be the patient's name or ID.
            reason = re.sub(r"""(['"])(?!\w+UID\1).*?\1""", "...", str(error))
            raise InputError(
                f"A DICOM segmentation cannot reference series {series.label} of {series.source_label} "
                f"({reason}). Save as .nii.gz instead."
            ) from None
        with write_atomically(path) as temporary_path:
            segmentation.save_as(temporary_path)


def _read_source_headers(series: Series) -> list[Dataset]:
    """Return the source headers in slice order, with the geometry that the volume was read with.

    highdicom copies Pixel Measures from its source even when given others, and requires equal
    values in all slices. Source headers often have a wrong or negative SpacingBetweenSlices.
    """
    first = series.first_frame
    step = format_number_as_ds(round(series.step_mm, 6))
    orientation, measures = Dataset(), Dataset()
    orientation.ImageOrientationPatient = list(map(format_number_as_ds, first.directions))
    measures.PixelSpacing = list(map(format_number_as_ds, first.pixel_spacing[::-1]))
    measures.SliceThickness = step
    if is_evenly_spaced(series.depths):
        measures.SpacingBetweenSlices = step

    frame_by_file = {frames[0].file: frames[0] for frames in series.slices}
    sources = {}
    for name, open_file in series.storage.iter_files(frame_by_file):
        with open_file() as file:
            sources[name] = source = read_dataset(file, with_pixels=False)
        for keyword in _TYPE_2_KEYWORDS:
            source.setdefault(keyword, "")
        if "PerFrameFunctionalGroupsSequence" in source:
            source.SharedFunctionalGroupsSequence = source.get("SharedFunctionalGroupsSequence") or [
                Dataset()
            ]
            source.SharedFunctionalGroupsSequence[0].PixelMeasuresSequence = [measures]
            source.SharedFunctionalGroupsSequence[0].PlaneOrientationSequence = [orientation]
        else:
            position = Dataset()
            position.ImagePositionPatient = list(map(format_number_as_ds, frame_by_file[name].position))
            source.pop("SpacingBetweenSlices", None)
            for replacements in (orientation, measures, position):
                source.update(replacements)
    return [sources[name] for name in frame_by_file]


def _sample_source_planes(labels: Volume, segments: Sequence[Segment], series: Series) -> Array:
    """Return the segment numbers as (slice, row, column), from the nearest plane of `labels`."""
    error = InputError(
        "The labels do not lie on the DICOM slices, as after spacing=, orientation= or affine=. "
        "Save as .nii.gz instead."
    )
    first = series.first_frame
    if series.normal is None or not first.pixel_spacing or labels.shape[:2] != series.key.shape:
        raise error
    to_index = np.linalg.inv(LPS_TO_RAS @ labels.affine)
    indices = affines.apply_affine(to_index, [frames[0].position for frames in series.slices])
    in_plane = to_index[:3, :3] @ (np.reshape(first.directions, (2, 3)).T * first.pixel_spacing)
    end_offsets = [indices[0, 2], indices[-1, 2] + 1 - labels.shape[2]]
    is_shifted = np.abs([*indices[:, :2].flat, *end_offsets]).max() > 1
    if is_shifted or not np.allclose(in_plane, np.eye(3, 2), atol=1e-3):
        raise error

    values = [segment.label for segment in segments]
    numbers = np.zeros(max([int(labels.voxels.max()), *values]) + 1, np.min_scalar_type(len(segments)))
    numbers[values] = range(1, len(segments) + 1)
    return np.stack([numbers[labels.voxels[..., round(index)].T] for index in indices[:, 2]])


def _describe_segment(number: int, segment: Segment) -> SegmentDescription:
    import highdicom
    from pydicom.sr.codedict import codes
    from pydicom.sr.coding import Code

    category, property_type = (
        Code(value, "SCT", meaning) for value, meaning in (ANATOMICAL_STRUCTURE, get_snomed_code(segment))
    )
    return highdicom.seg.SegmentDescription(
        segment_number=number,
        segment_label=segment.name[:_MAX_LABEL_LENGTH],
        segmented_property_category=category,
        segmented_property_type=property_type,
        algorithm_type="AUTOMATIC",
        algorithm_identification=highdicom.AlgorithmIdentificationSequence(
            name="spinezoo", family=codes.DCM.ArtificialIntelligence, version=__version__
        ),
        display_color=highdicom.color.CIELabColor.from_rgb(*segment.color),
    )
