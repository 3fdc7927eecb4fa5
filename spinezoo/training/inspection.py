"""Checking every pair before training, and summarising what its mask holds. It does not import Keras."""

import hashlib
import itertools
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from scipy import ndimage

from spinezoo.core.errors import InputError
from spinezoo.core.files import format_path
from spinezoo.imaging.checks import check_scan
from spinezoo.imaging.components import Component, extract_components_from_bottom
from spinezoo.imaging.label_map import list_label_values
from spinezoo.imaging.resampling import HEAD_FOOT_AXIS, compute_covering_box
from spinezoo.imaging.volume import Volume
from spinezoo.io.numbering import Numbering, detect_numbering
from spinezoo.models.spec import ModelSpec
from spinezoo.training.pairs import Pair, is_path

_MAX_ERRORS_SHOWN = 10
# The largest standard deviation, from head to foot, of the voxels of one vertebra or disc.
_MAX_INSTANCE_SPREAD_MM = 22.0
# The largest ratio between the volumes of adjacent instances, other than the first and the last.
_MAX_VOLUME_RATIO = 3.0
_MIN_CONNECTED_FRACTION = 0.9
_MIN_CHANNEL_COVERAGE = 0.5


@dataclass(frozen=True)
class PairSummary:
    """What one pass over a pair found.

    Attributes:
        values: The mask values above 0, among those that the user selected.
        is_column: Whether the values are compact instances that lie one above another.
        is_connected: Whether each value is one connected component, as far as `is_column` is false.
        numbering: The anatomical numbering that the values fit, if no values were selected.
        path: The scan's file or directory, if it has one.
        dicom_key: The digest of its DICOM patient ID.
        digest: The digest of the voxels, which identifies the run that a checkpoint belongs to.
    """

    pair: Pair
    values: tuple[int, ...]
    is_column: bool
    is_connected: bool
    numbering: Numbering | None
    path: Path | None
    dicom_key: str | None
    digest: str


def inspect_pairs(
    pairs: Iterable[Pair], spec: ModelSpec, values: Collection[int] | None = None, check: bool = True
) -> list[PairSummary]:
    """Read every pair, keeping only the mask `values` if any are given.

    Raises:
        InputError: Some pairs cannot be used. The message lists them all.
    """
    summaries, errors = [], []
    for pair in pairs:
        try:
            summaries.append(_inspect_pair(pair, spec, values, check))
        except InputError as error:
            errors.append(f"{pair.short_name}: {error}")
    if errors:
        omitted = [f"and {len(errors) - _MAX_ERRORS_SHOWN} more"] if len(errors) > _MAX_ERRORS_SHOWN else []
        lines = [f"{len(errors)} of the pairs cannot be used:", *errors[:_MAX_ERRORS_SHOWN], *omitted]
        raise InputError("\n  ".join(lines))
    return summaries


def is_column(components: Sequence[Component]) -> bool:
    """Return whether `components`, ordered from the bottom, are similar and lie one above another."""
    spreads = [c.indices[:, HEAD_FOOT_AXIS].std() * c.label_map.spacing[HEAD_FOOT_AXIS] for c in components]
    gaps = -np.diff([component.position_mm[HEAD_FOOT_AXIS] for component in components])
    volume_ratios = [
        max(a, b) / min(a, b) for a, b in itertools.pairwise(c.volume_mm3 for c in components[1:-1])
    ]
    return (
        max(spreads, default=0) <= _MAX_INSTANCE_SPREAD_MM
        and all(gap > (a + b) / 2 for gap, (a, b) in zip(gaps, itertools.pairwise(spreads), strict=True))
        # One collapsed disc or vertebra gives two large ratios; alternating structures give more.
        and sum(ratio > _MAX_VOLUME_RATIO for ratio in volume_ratios) <= 2
    )


def _inspect_pair(pair: Pair, spec: ModelSpec, values: Collection[int] | None, check: bool) -> PairSummary:
    channels, mask = pair.load(spec.modality, values)
    scan = channels[0]
    # Part of the TotalSegmentator data set shows no spine; those scans are negative examples.
    if not (mask.voxels.any() or pair.has_structure_files):
        raise _make_empty_mask_error(pair, spec, values)
    for channel in channels:
        spec.preprocessing.prepare_scan(channel)
    _check_channels_overlap(channels)
    if check:
        check_scan(scan, spec.modality)

    components = extract_components_from_bottom(mask)
    has_instances = len(components) > 1 and is_column(components)
    digest = hashlib.sha256()
    for volume in (*channels, mask):
        digest.update(volume.affine.tobytes() + volume.voxels.tobytes("A"))
    first_image, files = pair.images[0], scan.provenance.files
    return PairSummary(
        pair,
        values=tuple(sorted(component.label for component in components)),
        is_column=has_instances,
        is_connected=has_instances or len(components) < 2 or all(map(_is_connected, components)),
        numbering=detect_numbering(mask) if values is None and len(components) > 1 else None,
        path=Path(first_image).expanduser() if is_path(first_image) else _get_volume_path(files, scan),
        dicom_key=scan.provenance.patient_key,
        digest=digest.hexdigest(),
    )


def _make_empty_mask_error(pair: Pair, spec: ModelSpec, values: Collection[int] | None) -> InputError:
    name = format_path(pair.mask) if is_path(pair.mask) else "The mask"
    present = list_label_values(pair.load(spec.modality)[1].voxels) if values else []
    problem = f"holds only {present[:20]}, none of which is selected" if present else "is empty"
    return InputError(f"{name} {problem}. Correct it, or leave the pair out.")


def _check_channels_overlap(channels: Sequence[Volume]) -> None:
    for number, channel in enumerate(channels[1:], 2):
        covered = channels[0].voxels[compute_covering_box(channel, channels[0])]
        if covered.size < _MIN_CHANNEL_COVERAGE * channels[0].voxels.size:
            raise InputError(
                f"Image {number} covers {covered.size / channels[0].voxels.size:.0%} of image 1 in patient "
                "space. The channels of one input must be aligned; register them first."
            )


def _is_connected(component: Component) -> bool:
    sizes = np.bincount(ndimage.label(component.mask, np.ones((3, 3, 3)))[0].ravel())[1:]
    return bool(sizes.max() >= _MIN_CONNECTED_FRACTION * sizes.sum())


def _get_volume_path(files: Sequence[Path], scan: Volume) -> Path | None:
    """Return the file that a volume was read from. A DICOM file's name says nothing of the patient."""
    return files[0] if files and scan.provenance.dicom is None else None
