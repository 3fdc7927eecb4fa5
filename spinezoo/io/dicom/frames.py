"""The record of one 2D image, and its construction from a DICOM header."""

import re
from dataclasses import dataclass
from pathlib import PurePosixPath
from typing import NamedTuple

from pydicom import Dataset, FileDataset, Sequence, uid

from spinezoo.io.dicom.elements import ElementReader
from spinezoo.io.dicom.privacy import Redactor, compute_digest, compute_patient_key

# Added to `Contrast.image_type` for a multi-frame file without per-frame positions.
UNPOSITIONED_FRAMES = "UNPOSITIONED_FRAMES"
_FAT_SUPPRESSION_OPTIONS = {"FS", "SFS"}
_GE_IMAGE_TYPES = {1: "PHASE", 2: "REAL", 3: "IMAGINARY"}


class SeriesKey(NamedTuple):
    """The attributes that all slices of one volume must share.

    Attributes:
        patient_key: A digest of the patient's ID, or "" if the ID is a placeholder.
        shape: Columns and rows.
    """

    patient_key: str
    study_uid: str
    series_uid: str
    modality: str
    shape: tuple[int, int]
    is_color: bool


class Contrast(NamedTuple):
    """Descriptive attributes. They separate images at one position, and may vary within a volume.

    Text is free of patient identifiers. An absent or malformed time is 0.

    Attributes:
        description_digest: Of the original description, so that `series=` can still match it.
        weighting: AcquisitionContrast, such as "T2".
    """

    series_number: str
    description: str
    description_digest: str
    image_type: tuple[str, ...]
    echo_ms: float
    repetition_ms: float
    inversion_ms: float
    weighting: str
    is_fat_saturated: bool
    kernel: str
    rescale_type: str


class PixelEncoding(NamedTuple):
    """What decoding needs from the header, so that the header is parsed only once.

    Attributes:
        offset: The file position of the pixel data element, or None if the dataset is deflated.
        padding_limits: PixelPaddingValue and PixelPaddingRangeLimit, as far as they are present.
    """

    transfer_syntax: str
    is_implicit_vr: bool
    is_little_endian: bool
    offset: int | None
    frame_count: int
    bits_allocated: int
    bits_stored: int
    is_signed: bool
    is_monochrome1: bool
    padding_limits: tuple[int, ...]


class SourceFile(NamedTuple):
    """A DICOM image file: its `name` in the storage, and the `label` that messages use."""

    name: str
    label: str
    encoding: PixelEncoding


@dataclass(frozen=True, eq=False)
class Frame:
    """One 2D image. Positions and directions are in LPS millimetres, and () means absent.

    Attributes:
        index: Its index in a multi-frame file.
        directions: The directions in which the column index and the row index increase.
        pixel_spacing: In the same order.
        thickness_mm: SliceThickness, or 0.
        nominal_step_mm: The header's slice spacing, which is used only where positions give none.
        pass_ids: Temporal position, stack ID and acquisition number.
        malformed_elements: The elements that are needed to read the frame but cannot be parsed.
    """

    source: SourceFile
    index: int
    key: SeriesKey
    contrast: Contrast
    position: tuple[float, ...]
    directions: tuple[float, ...]
    pixel_spacing: tuple[float, ...]
    thickness_mm: float
    nominal_step_mm: float
    slope: float
    intercept: float
    instance_number: float
    pass_ids: tuple[str, str, str]
    malformed_elements: tuple[str, ...]

    @property
    def file(self) -> str:
        return self.source.name

    def __str__(self) -> str:
        return f"frame {self.index + 1} of {self.source.label}" if self.index else self.source.label


def get_patient_identifiers(reader: ElementReader) -> tuple[tuple[str, ...], tuple[str, ...]]:
    """Return the patient's names and IDs, as the arguments of `Redactor`."""
    names = ("PatientName", "OtherPatientNames", "PatientBirthName")
    identifiers = ("PatientID", "OtherPatientIDs", "PatientBirthDate", "AccessionNumber")
    return (
        tuple(str(value) for keyword in names for value in reader.get_values(keyword)),
        tuple(str(value) for keyword in identifiers for value in reader.get_values(keyword)),
    )


def format_file_label(name: str, member_label: str | None, redactor: Redactor) -> str:
    """Return `member_label` for a member of an archive, and otherwise the redacted base name."""
    return member_label or redactor.redact_text(PurePosixPath(name).name)


def build_pixel_encoding(dataset: FileDataset, reader: ElementReader, offset: int) -> PixelEncoding:
    transfer_syntax = dataset.file_meta.get("TransferSyntaxUID") or uid.ImplicitVRLittleEndian
    is_implicit_vr, is_little_endian = dataset.original_encoding
    limits = (reader.get_values(keyword) for keyword in ("PixelPaddingValue", "PixelPaddingRangeLimit"))
    return PixelEncoding(
        transfer_syntax=str(transfer_syntax),
        is_implicit_vr=bool(is_implicit_vr),
        is_little_endian=bool(is_little_endian),
        offset=None if transfer_syntax == uid.DeflatedExplicitVRLittleEndian else offset,
        frame_count=int(reader.get_number("NumberOfFrames")) or 1,
        bits_allocated=int(reader.get_number("BitsAllocated")),
        bits_stored=int(reader.get_number("BitsStored", "BitsAllocated")),
        is_signed=bool(reader.get_number("PixelRepresentation")),
        is_monochrome1=reader.get_text("PhotometricInterpretation") == "MONOCHROME1",
        padding_limits=tuple(values[0] for values in limits if values and isinstance(values[0], int)),
    )


def build_frame(
    source: SourceFile, index: int, dataset: Dataset, reader: ElementReader, redactor: Redactor
) -> Frame:
    """Return frame `index` of `dataset`. `reader` looks in that frame's functional groups first."""
    key = SeriesKey(
        patient_key=compute_patient_key(reader.get_text("PatientID"), reader.get_text("PatientName")) or "",
        study_uid=reader.get_text("StudyInstanceUID"),
        series_uid=reader.get_text("SeriesInstanceUID"),
        modality=_get_modality(reader),
        shape=(int(reader.get_number("Columns")), int(reader.get_number("Rows"))),
        is_color=reader.get_number("SamplesPerPixel") > 1
        or "COLOR" in reader.get_text("PhotometricInterpretation"),
    )
    thickness_mm = abs(reader.get_number("SliceThickness"))
    return Frame(
        source=source,
        index=index,
        key=key,
        contrast=_build_contrast(dataset, reader, redactor),
        position=reader.get_required_numbers("ImagePositionPatient", 3),
        directions=reader.get_required_numbers("ImageOrientationPatient", 6),
        pixel_spacing=reader.get_required_numbers("PixelSpacing", 2)[::-1],
        thickness_mm=thickness_mm,
        nominal_step_mm=abs(reader.get_number("SpacingBetweenSlices")) or thickness_mm or 1.0,
        slope=sum(reader.get_required_numbers("RescaleSlope", 1)) or 1.0,
        intercept=sum(reader.get_required_numbers("RescaleIntercept", 1)),
        instance_number=reader.get_number("InStackPositionNumber", "InstanceNumber"),
        pass_ids=(
            reader.get_text("TemporalPositionIndex", "TemporalPositionIdentifier"),
            reader.get_text("StackID"),
            reader.get_text("AcquisitionNumber"),
        ),
        malformed_elements=tuple(reader.malformed),
    )


def _get_modality(reader: ElementReader) -> str:
    modality = reader.get_text("Modality").upper()
    return modality if re.fullmatch(r"[A-Z]{2,8}", modality) else ""


def _build_contrast(dataset: Dataset, reader: ElementReader, redactor: Redactor) -> Contrast:
    image_type = [*reader.get_values("FrameType", "ImageType"), *reader.get_values("ComplexImageComponent")]
    if reader.get_number("NumberOfFrames") > 1 and "PerFrameFunctionalGroupsSequence" not in dataset:
        image_type.append(UNPOSITIONED_FRAMES)
    suppression = reader.get_text("SpectrallySelectedSuppression")
    if reader.get_text("Modality") == "MR":
        image_type += _get_ge_image_type(dataset)
        suppression = suppression or _get_philips_suppression(dataset)
    description = reader.get_text("SeriesDescription", "ProtocolName")
    series_number = reader.get_text("SeriesNumber")
    return Contrast(
        series_number=series_number if re.fullmatch(r"-?\d+", series_number) else "",
        description=redactor.redact_text(description),
        description_digest=compute_digest(description.casefold()),
        image_type=tuple(str(value).upper() for value in image_type),
        echo_ms=reader.get_number("EffectiveEchoTime", "EchoTime"),
        repetition_ms=reader.get_number("RepetitionTime"),
        inversion_ms=reader.get_number("InversionTimes", "InversionTime"),
        weighting=reader.get_text("AcquisitionContrast"),
        is_fat_saturated="FAT" in suppression
        or not _FAT_SUPPRESSION_OPTIONS.isdisjoint(reader.get_values("ScanOptions")),
        kernel=redactor.redact_text(reader.get_text("ConvolutionKernel")),
        rescale_type=redactor.redact_text(reader.get_text("RescaleType")),
    )


def _get_private_value(dataset: Dataset, group: int, offset: int, creator: str) -> object:
    try:
        return dataset.get_private_item(group, offset, creator).value
    except Exception:  # The element is absent, or an anonymizer damaged it.
        return None


def _get_ge_image_type(dataset: Dataset) -> list[str]:
    """GE states magnitude, phase, real or imaginary in (0043,102F) and not in ImageType."""
    code = _get_private_value(dataset, 0x0043, 0x2F, "GEMS_PARM_01") if 0x0043102F in dataset else None
    return [_GE_IMAGE_TYPES[code]] if isinstance(code, int) and code in _GE_IMAGE_TYPES else []


def _get_philips_suppression(dataset: Dataset) -> str:
    """Philips nests the enhanced MR attributes of a classic file in (2005,140F)."""
    if 0x2005140F not in dataset:
        return ""
    items = _get_private_value(dataset, 0x2005, 0x0F, "Philips MR Imaging DD 005")
    return (
        str(items[0].get("SpectrallySelectedSuppression", ""))
        if isinstance(items, Sequence) and items
        else ""
    )
