"""Lookup of DICOM element values that tolerates the malformed values of real exports."""

import math
import re
import threading
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from typing import Any, BinaryIO

import pydicom
from pydicom import Dataset
from pydicom.datadict import dictionary_VR
from pydicom.dataelem import RawDataElement
from pydicom.tag import BaseTag, Tag

# The functional groups in which an enhanced file keeps what a classic one has at the top level.
_FUNCTIONAL_GROUPS = [
    Tag(f"{name}Sequence")
    for name in (
        *("PlanePosition", "PlaneOrientation", "PixelMeasures", "PixelValueTransformation", "FrameContent"),
        *("MREcho", "MRModifier", "MRTimingAndRelatedParameters", "MRImageFrameType", "CTImageFrameType"),
        "CTReconstruction",
    )
]
_WARNINGS_LOCK = threading.RLock()

type ValueCache = dict[object, list[Any]]


def read_dataset(file: BinaryIO, with_pixels: bool) -> pydicom.FileDataset:
    file.seek(0)
    return pydicom.dcmread(file, stop_before_pixels=not with_pixels, force=True)


@contextmanager
def suppress_pydicom_warnings() -> Iterator[None]:
    """Ignore the warning that pydicom gives for each non-conformant value."""
    with _WARNINGS_LOCK, warnings.catch_warnings():
        warnings.filterwarnings("ignore", module="pydicom|highdicom")
        yield


def get_functional_groups(item: Dataset) -> list[Dataset]:
    """Return the known functional groups in an item of a functional groups sequence."""
    return [item[tag][0] for tag in _FUNCTIONAL_GROUPS if tag in item and item[tag].value]


def parse_decimal(text: str) -> float:
    """Return the value of a decimal string, which may have a decimal comma, or NaN if it is malformed."""
    try:
        value = float(text.replace(",", "."))
    except ValueError:
        return math.nan
    return value if math.isfinite(value) else math.nan


@cache
def _get_tag(keyword: str) -> tuple[BaseTag, bool]:
    """Return the tag of `keyword`, and whether its value representation is a numeric string."""
    return Tag(keyword), dictionary_VR(keyword) in ("DS", "IS")


class ElementReader:
    """Reads each element from the first of `datasets` that has a value for it.

    Attributes:
        malformed: The elements for which `get_required_numbers` found an unusable value.
    """

    def __init__(self, datasets: list[Dataset], value_cache: ValueCache) -> None:
        self._datasets = datasets
        self._value_cache = value_cache
        self.malformed: list[str] = []

    def get_values(self, *keywords: str) -> list[Any]:
        """Return the values of the first of `keywords` that has any. Numeric strings stay strings."""
        for keyword in keywords:
            tag, is_numeric_string = _get_tag(keyword)
            for dataset in self._datasets:
                if values := self._decode_element(dataset, tag, is_numeric_string):
                    return values
        return []

    def get_text(self, *keywords: str) -> str:
        text = " ".join(map(str, self.get_values(*keywords)))
        return (text if text.isprintable() else "".join(filter(str.isprintable, text))).strip()

    def get_number(self, *keywords: str) -> float:
        """Return the first value, or 0 if it is absent or malformed."""
        values = self.get_values(*keywords)
        number = parse_decimal(str(values[0])) if values else 0.0
        return 0.0 if math.isnan(number) else number

    def get_required_numbers(self, keyword: str, count: int) -> tuple[float, ...]:
        """Return `count` numbers, or () if the element is absent. A malformed one is recorded."""
        texts = [str(value) for value in self.get_values(keyword)]
        if not texts:
            return ()
        if len(texts) == 1 < count and "." in texts[0]:
            texts = texts[0].split(",")  # Commas in place of backslashes.
        numbers = tuple(map(parse_decimal, texts))
        # An intercept of "-1,024" may be -1024 or -1.024.
        is_ambiguous = keyword == "RescaleIntercept" and re.fullmatch(r"-?[1-9]\d?,(?!000)\d{3}", texts[0])
        if len(numbers) == count and not any(map(math.isnan, numbers)) and not is_ambiguous:
            return numbers
        # Only numeric characters are quoted, so that misplaced text cannot identify the patient.
        value = re.sub(r"[^-+.,\d\\]", "?", "\\".join(texts))[:100]
        self.malformed.append(f'{keyword} {_get_tag(keyword)[0]} = "{value}"')
        return ()

    def _decode_element(self, dataset: Dataset, tag: BaseTag, is_numeric_string: bool) -> list[Any]:
        element = dataset.get_item(tag, keep_deferred=True)
        if element is None:
            return []
        if not isinstance(element, RawDataElement):
            return _list_values(element)
        # Decoding takes longer than reading, and most values are the same in every slice.
        key = (int(tag), element.is_little_endian, element.value)
        if (values := self._value_cache.get(key)) is None:
            if is_numeric_string and element.VR in (None, "DS", "IS", "UN"):
                text = (element.value or b"").decode("latin-1").strip("\0 ")
                values = [value.strip() for value in text.split("\\")] if text.strip("\\ ") else []
            else:
                values = _list_values(dataset[tag])
            self._value_cache[key] = values
        return values


def _list_values(element: pydicom.DataElement) -> list[Any]:
    return list(element.value) if element.VM > 1 else [element.value] * element.VM
