"""Decoding the pixel data of DICOM frames."""

from collections import defaultdict
from collections.abc import Iterator
from typing import Any, BinaryIO, cast

import numpy as np
from pydicom import uid
from pydicom.datadict import keyword_for_tag
from pydicom.dataelem import DataElement, RawDataElement
from pydicom.filereader import data_element_generator

from spinezoo.core.errors import InputError
from spinezoo.imaging.volume import Array
from spinezoo.io.dicom.decoders import get_pixel_decoder
from spinezoo.io.dicom.elements import read_dataset, suppress_pydicom_warnings
from spinezoo.io.dicom.frames import Frame, PixelEncoding
from spinezoo.io.dicom.headers import make_damaged_file_error
from spinezoo.io.dicom.series import Series
from spinezoo.io.voxels import rescale_voxels

_AIR_HU = -1024
# Padding is above the data if at most this fraction of the other pixels, such as metal, exceeds it.
_MAX_BRIGHTER_FRACTION = 0.01


def read_planes(series: Series) -> Iterator[tuple[Frame, Array]]:
    """Yield each frame with its rescaled values as (column, row). One file is in memory at a time."""
    frames_by_file = defaultdict(list)
    for frame in series.frames:
        frames_by_file[frame.file].append(frame)
    for name, open_file in series.storage.iter_files(frames_by_file):
        frames = frames_by_file[name]
        try:
            with open_file() as file, suppress_pydicom_warnings():
                element = _read_pixel_element(file, frames[0].source.encoding)
            for frame in frames:
                with suppress_pydicom_warnings():
                    stored = _decode_pixels(element, frame)
                yield frame, _convert_pixels(stored, frame).T
        except MemoryError, InputError:
            raise
        except Exception:  # pydicom raises many exception types, whose messages may quote paths.
            raise make_damaged_file_error(series.source_label, frames[0].source.label) from None


def _read_pixel_element(file: BinaryIO, encoding: PixelEncoding) -> DataElement | RawDataElement:
    if encoding.offset is None:
        return read_dataset(file, with_pixels=True)["PixelData"]
    file.seek(encoding.offset)
    return next(data_element_generator(file, encoding.is_implicit_vr, encoding.is_little_endian))


def _decode_pixels(element: DataElement | RawDataElement, frame: Frame) -> Array:
    encoding = frame.source.encoding
    transfer_syntax = uid.UID(encoding.transfer_syntax)
    try:
        decoder = get_pixel_decoder(transfer_syntax)
    except NotImplementedError:
        raise InputError(
            f"The DICOM slice {frame} has the unsupported transfer syntax {transfer_syntax.name}. "
            "Export the series uncompressed, or with JPEG, JPEG-LS, JPEG 2000 or RLE compression."
        ) from None
    options: dict[str, Any] = {
        "pixel_keyword": keyword_for_tag(element.tag),
        "pixel_vr": element.VR or "OW",
        "columns": frame.key.shape[0],
        "rows": frame.key.shape[1],
        "number_of_frames": encoding.frame_count,
        "samples_per_pixel": 1,
        "photometric_interpretation": "MONOCHROME2",
        "bits_allocated": encoding.bits_allocated,
        "bits_stored": encoding.bits_stored,
        "pixel_representation": int(encoding.is_signed),
    }
    return decoder.as_array(cast(bytes, element.value), index=frame.index, **options)[0]


def _convert_pixels(stored: Array, frame: Frame) -> Array:
    """Apply the rescale, invert MONOCHROME1, and replace bright padding with background."""
    slope, intercept, encoding = frame.slope, frame.intercept, frame.source.encoding
    is_ct = frame.key.modality == "CT"
    # Hounsfield units do not depend on how they are displayed.
    if encoding.is_monochrome1 and not is_ct:
        max_value = 2**encoding.bits_stored - 1 if stored.dtype.kind == "u" else 0
        slope, intercept = -slope, max_value - intercept
    values = rescale_voxels(stored, slope, intercept)

    is_padding = _find_padding(stored, encoding)
    if is_padding is None or not is_padding.any():
        return values
    padding_value = values[is_padding].min()
    data = values[~is_padding]
    if not data.size:
        background = _AIR_HU if is_ct else 0
        return np.full(values.shape, min(background, int(padding_value)), np.result_type(values, np.int16))
    if np.count_nonzero(data > padding_value) > _MAX_BRIGHTER_FRACTION * data.size:
        return values
    return np.where(is_padding, data.min(), values)


def _find_padding(stored: Array, encoding: PixelEncoding) -> Array | None:
    """Return the mask of the pixels in the padding range, or None if the header states none."""
    if stored.dtype.kind == "f" or not encoding.padding_limits:
        return None
    # The elements are often written as US for signed pixels, or with bits above BitsStored.
    unused_bits = 8 * stored.itemsize - encoding.bits_stored
    wrapped = np.array(encoding.padding_limits).astype(stored.dtype) << unused_bits >> unused_bits
    return np.asarray((stored >= wrapped.min()) & (stored <= wrapped.max()))
