"""Finding and loading a user's pairs of scan and mask. It does not import Keras."""

import os
from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeIs

import numpy as np

from spinezoo.core.errors import InputError
from spinezoo.core.files import PathLike, format_path
from spinezoo.core.levels import VERTEBRA_NAMES
from spinezoo.imaging.volume import Volume
from spinezoo.io.masks import read_label_map
from spinezoo.io.numbering import get_value_mapping
from spinezoo.io.pairing import find_channel_files, pair_directories
from spinezoo.io.reading import read
from spinezoo.io.sources import MaskSource, ScanSource
from spinezoo.training.pair_table import read_pair_table
from spinezoo.training.patients import count_shared_directories

# An item that is itself a tuple holds the aligned scans of a multi-channel input.
type Images = ScanSource | Iterable[ScanSource | Sequence[ScanSource]]
type Masks = MaskSource | Iterable[MaskSource]

# The TotalSegmentator data set has a binary file for each structure. These are the spine's, with their
# values in its multi-label output.
_STRUCTURE_FILES = {
    f"vertebrae_{VERTEBRA_NAMES[label]}.nii.gz": value
    for value, label in get_value_mapping("totalsegmentator").items()
    if label in VERTEBRA_NAMES
} | {"sacrum.nii.gz": 25, "vertebrae_S1.nii.gz": 26}


@dataclass(frozen=True)
class Pair:
    """A scan and its mask.

    Attributes:
        images: One scan for each input channel. The mask is on the grid of the first.
        name: The first scan's path, or "scan 3" for the third if it is in memory.
        short_name: For messages, `name` without the directories that all the scans share.
        patient: The patient, if the user named one.
    """

    images: tuple[ScanSource, ...]
    mask: MaskSource
    name: str
    short_name: str
    patient: str | None = None

    @property
    def has_structure_files(self) -> bool:
        """Whether the mask is a directory in the layout of the TotalSegmentator data set."""
        return is_path(self.mask) and any(Path(self.mask, name).is_file() for name in _STRUCTURE_FILES)

    def load(
        self, modality: str | None, values: Collection[int] | None = None
    ) -> tuple[list[Volume], Volume]:
        """Return the channels, and the mask on the first one's grid. Only `values` are kept, if given."""
        channels = [read(image, modality=modality) for image in self.images]
        if not (is_path(self.mask) and self.has_structure_files):
            return channels, read_label_map(self.mask, channels[0], values=values)
        labels = np.zeros(channels[0].shape, np.uint8)
        for name, value in _STRUCTURE_FILES.items():
            if (path := Path(self.mask, name)).is_file() and (values is None or value in values):
                labels[read_label_map(path, channels[0]).voxels > 0] = value
        return channels, channels[0].with_voxels(labels)


def find_pairs(images: Images, masks: Masks | None, patients: Sequence[str] | None = None) -> list[Pair]:
    """Return the pairs that the `images` and `masks` arguments of `finetune` describe."""
    rows = _list_rows(images, masks)
    if patients is not None and (isinstance(patients, str) or len(patients) != len(rows)):
        raise InputError(f"There are {len(rows)} scans, so patients must be a list of {len(rows)} names.")
    if len(counts := {len(channels) for channels, _, _ in rows}) > 1 or 0 in counts:
        raise InputError(
            f"The scans have {sorted(counts)} channels. Pass the same number of images for each."
        )
    paths = [Path(channels[0]).expanduser().absolute() for channels, _, _ in rows if is_path(channels[0])]
    shared_count = count_shared_directories(paths)
    short_names = (str(Path(*path.parts[shared_count:])) for path in paths)
    pairs = []
    for index, (channels, mask, patient) in enumerate(rows):
        name = str(channels[0]) if is_path(channels[0]) else f"scan {index + 1}"
        short_name = next(short_names) if is_path(channels[0]) else name
        pairs.append(
            Pair(channels, mask, name, short_name, patient if patients is None else str(patients[index]))
        )
    return pairs


def is_path(source: object) -> TypeIs[PathLike]:
    return isinstance(source, str | os.PathLike)


def _list_rows(images: Any, masks: Any) -> Sequence[tuple[tuple[Any, ...], Any, str | None]]:
    """Return (channels, mask, patient) for each pair."""
    if masks is None:
        return _list_rows_in_path(images)
    images = _convert_to_list(images)
    if is_path(masks) and Path(masks).expanduser().is_dir() and all(map(is_path, images)):
        # Each directory adds channels, and is paired with the masks in the same order.
        columns = [pair_directories(directory, masks, multichannel=True) for directory in images]
        return [
            (tuple(file for image, _ in row for file in find_channel_files(image)), row[0][1], None)
            for row in zip(*columns, strict=True)
        ]
    masks = _convert_to_list(masks)
    if len(images) != len(masks) or not images:
        raise InputError(
            f"There are {len(images)} scans and {len(masks)} masks. Pass one mask for each scan."
        )
    return [(tuple(_convert_to_list(image)), mask, None) for image, mask in zip(images, masks, strict=True)]


def _list_rows_in_path(images: object) -> Sequence[tuple[tuple[Path, ...], Path, str | None]]:
    """Read a CSV file of pairs, or list a directory in the layout of the TotalSegmentator data set."""
    if is_path(images):
        path = Path(images).expanduser()
        if path.is_file():
            return read_pair_table(path)
        if scans := sorted(path.glob("*/ct.nii.gz")):
            return [((scan,), scan.with_name("segmentations"), scan.parent.name) for scan in scans]
        if not path.exists():
            raise InputError(f"{format_path(path)} does not exist. Check the path.")
    raise InputError("No masks were given. Pass scans and masks, or a CSV file that lists both.")


def _convert_to_list(sources: object) -> list[Any]:
    """Strings, arrays and SimpleITK images are iterable too, and so is an open file, but each is one scan."""
    is_collection = isinstance(sources, list | tuple | Iterator) and not hasattr(sources, "read")
    return list(sources) if is_collection else [sources]  # type: ignore[call-overload]
