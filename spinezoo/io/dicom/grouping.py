"""Grouping frames into stacks, each of which becomes one volume.

Geometry decides what a stack is. Descriptive attributes only separate frames that overlap.
"""

import itertools
import math
from collections import Counter, defaultdict
from collections.abc import Callable, Hashable, Iterable, Iterator
from typing import NamedTuple

import numpy as np

from spinezoo.imaging.volume import Array
from spinezoo.io.dicom import geometry
from spinezoo.io.dicom.contrast import is_localizer, is_same_contrast, is_same_timing
from spinezoo.io.dicom.frames import Frame

_GEOMETRY_TOLERANCE = 2e-3
# Frames overlap if they are closer than this fraction of the slice thickness.
_OVERLAP_FRACTION = 0.75
# A step is too long to interpolate if it exceeds both this length and this multiple of its neighbours.
_MAX_STEP_MM, _MAX_STEP_RATIO = 20, 4.5

type Partition = list[list[Frame]]


class Stack(NamedTuple):
    """Parallel frames on one line.

    Attributes:
        overlap_count: The number of frames that were omitted where two passes overlap.
    """

    frames: list[Frame]
    overlap_count: int = 0


def group_frames(frames: list[Frame]) -> list[Stack]:
    """Return the stacks in `frames`. Each frame is in one stack, or in one `overlap_count`."""
    frame_counts = Counter(frame.key.series_uid for frame in frames)

    def get_series_key(frame: Frame) -> Hashable:
        is_marked_localizer = "LOCALIZER" in frame.contrast.image_type
        if frame_counts[frame.key.series_uid] > 1:
            return frame.key, is_marked_localizer
        # Some anonymizers give every file its own SeriesInstanceUID.
        return frame.key._replace(series_uid=""), frame.contrast.series_number, frame.contrast.description

    stacks = []
    for series_frames in _partition_by_key(frames, get_series_key):
        for parallel_frames in _partition_by_similarity(series_frames, _are_parallel):
            passes = [block for group in _split_overlaps(parallel_frames) for block in _split_blocks(group)]
            stacks += _join_passes(passes)
    return stacks


def _have_same_contrast(first: Frame, second: Frame) -> bool:
    return is_same_contrast(first.contrast, second.contrast)


def _have_same_timing(first: Frame, second: Frame) -> bool:
    return is_same_timing(first.contrast, second.contrast)


def _are_parallel(first: Frame, second: Frame) -> bool:
    values = [(*frame.directions, *frame.pixel_spacing) for frame in (first, second)]
    return (
        len(values[0]) == len(values[1])
        and len(first.position) == len(second.position)
        and math.dist(*values) < _GEOMETRY_TOLERANCE
    )


def _partition_by_key(frames: Iterable[Frame], get_key: Callable[[Frame], Hashable]) -> Partition:
    groups = defaultdict(list)
    for frame in frames:
        groups[get_key(frame)].append(frame)
    return list(groups.values())


def _partition_by_similarity(frames: list[Frame], are_similar: Callable[[Frame, Frame], bool]) -> Partition:
    groups: Partition = []
    for frame in frames:
        if (group := next((group for group in groups if are_similar(group[0], frame)), None)) is None:
            groups.append(group := [])
        group.append(frame)
    return groups


def _split_overlaps(frames: list[Frame]) -> Partition:
    """Recursively separate stations, contrasts and passes that are not one stack."""
    if len(frames) == 1:
        return [frames]
    is_collinear = geometry.is_collinear(frames)
    if not is_collinear and (stations := _partition_by_station(frames)):
        return [stack for station in stations for stack in _split_overlaps(station)]

    if is_collinear and geometry.is_evenly_spaced(np.sort(geometry.compute_depths(frames))):
        # Two sequences can interleave by half a step. Nothing else splits a regular stack.
        sequences = _partition_by_similarity(frames, _have_same_contrast)
        is_interleaved = len(sequences) == 2 and abs(len(sequences[0]) - len(sequences[1])) <= 1
        return (
            sequences if is_interleaved and frames[0].thickness_mm and _has_overlap(sequences) else [frames]
        )

    def is_valid(partition: Partition) -> bool:
        if len(partition) == 1:
            return False
        return _has_overlap(partition) or (not is_collinear and all(map(geometry.is_collinear, partition)))

    for iter_partitions in (_iter_contrast_partitions, _iter_pass_partitions):
        if partitions := list(filter(is_valid, iter_partitions(frames))):
            best = min(partitions, key=lambda partition: (_count_duplicates(partition), len(partition)))
            return [stack for group in best for stack in _split_overlaps(group)]
    return [frames]


def _partition_by_station(frames: list[Frame]) -> Partition:
    """Group by in-plane origin. Return [] unless each group has several slices."""
    normal = geometry.compute_normal(frames[0])
    assert normal is not None
    origins = geometry.get_positions(frames) - np.outer(geometry.compute_depths(frames), normal)
    origin_by_frame = dict(zip(frames, origins.tolist(), strict=True))
    tolerance_mm = geometry.get_offset_tolerance_mm(frames[0])
    stations = _partition_by_similarity(
        frames,
        lambda first, second: math.dist(origin_by_frame[first], origin_by_frame[second]) < tolerance_mm,
    )
    # The slices of a tilted gantry drift sideways, and would give many small groups.
    is_valid = len(stations) > 1 and all(
        len(geometry.group_by_depth(station)) > 1
        and math.dist(origin_by_frame[station[0]], origin_by_frame[station[-1]]) < tolerance_mm / 3
        for station in stations
    )
    return stations if is_valid else []


def _iter_contrast_partitions(frames: list[Frame]) -> Iterator[Partition]:
    """Yield one partition for each descriptive attribute, and for each value of ImageType."""
    keys: list[Callable[[Frame], Hashable]] = [
        *(
            lambda frame, name=name: getattr(frame.contrast, name)  # type: ignore[misc]
            for name in ("series_number", "description", "kernel", "rescale_type", "is_fat_saturated")
        ),
        *(
            lambda frame, index=index: frame.contrast.image_type[index : index + 1]  # type: ignore[misc]
            for index in range(max(len(frame.contrast.image_type) for frame in frames))
        ),
        lambda frame: frame.thickness_mm,
    ]
    partitions = [_partition_by_similarity(frames, _have_same_timing)]
    partitions += (_partition_by_key(frames, get_key) for get_key in keys)
    depth_count = len(geometry.group_by_depth(frames))
    # An attribute that differs in almost every frame describes no stack.
    yield from (groups for groups in partitions if max(map(len, groups)) > min(2, depth_count - 1))


def _iter_pass_partitions(frames: list[Frame]) -> Iterator[Partition]:
    """Yield the partitions by time point, stack, acquisition and slice order.

    A group of one slice is a duplicate and not a pass.
    """
    for index in range(len(frames[0].pass_ids)):
        partition = _partition_by_key(frames, lambda frame, index=index: frame.pass_ids[index])  # type: ignore[misc]
        if len(partition) > 1 and all(len(geometry.group_by_depth(group)) > 1 for group in partition):
            yield partition
    runs = _partition_by_run(frames)
    # Runs that add no depth are duplicates, which are compared when their pixels are read.
    depth_counts = [len(geometry.group_by_depth(run)) for run in runs]
    if min(depth_counts) > 1 and max(depth_counts) < len(geometry.group_by_depth(frames)):
        yield runs


def _partition_by_run(frames: list[Frame]) -> Partition:
    """Group frames into runs in which the depth advances steadily with InstanceNumber.

    The numbering may continue or restart from one run to the next.
    """
    depth_by_frame = dict(zip(frames, geometry.compute_depths(frames).tolist(), strict=True))
    runs: Partition = []
    open_runs: Partition = []
    ordered = sorted(frames, key=lambda frame: (frame.instance_number, depth_by_frame[frame]))

    def compute_error(run: list[Frame], frame: Frame) -> float:
        """Return how far `frame` is from the continuation of `run`, or infinity if it reverses."""
        step = depth_by_frame[frame] - depth_by_frame[run[-1]]
        if frame.instance_number == run[-1].instance_number or abs(step) <= geometry.SAME_DEPTH_MM:
            return math.inf
        if len(run) == 1:
            return abs(step)
        previous_step = depth_by_frame[run[-1]] - depth_by_frame[run[-2]]
        return abs(step - previous_step) if step * previous_step > 0 else math.inf

    for _, same_number in itertools.groupby(ordered, key=lambda frame: frame.instance_number):
        extended_runs = []
        for frame in same_number:
            run = min(open_runs, key=lambda run: compute_error(run, frame), default=None)
            if run is None or compute_error(run, frame) == math.inf:
                runs.append(run := [])
            run.append(frame)
            extended_runs.append(run)
        open_runs = extended_runs
    return runs


def _has_overlap(partition: Partition) -> bool:
    """Return whether two groups have intersecting depth ranges and overlapping slices."""
    reference = partition[0][0]
    max_distance_mm = _OVERLAP_FRACTION * max(group[0].thickness_mm for group in partition) or math.inf
    depths = sorted((np.sort(geometry.compute_depths(group, reference)) for group in partition), key=min)
    return any(
        upper[0] <= lower[-1] + geometry.SAME_DEPTH_MM
        and _compute_min_distance(lower, upper) < max_distance_mm
        for lower, upper in itertools.combinations(depths, 2)
    )


def _compute_min_distance(first: Array, second: Array) -> float:
    """Return the smallest difference between the values of two sorted arrays."""
    indices = np.searchsorted(first, second)
    neighbours = first[np.clip([indices - 1, indices], 0, len(first) - 1)]
    return float(np.abs(neighbours - second).min())


def _count_duplicates(partition: Partition) -> int:
    return sum(len(group) - len(geometry.group_by_depth(group)) for group in partition)


def _split_blocks(frames: list[Frame]) -> Partition:
    """Split at long steps between consecutively numbered slices, where nothing was scanned."""
    slices = geometry.group_by_depth(frames)
    if len(slices) < 4 or geometry.compute_normal(frames[0]) is None:
        return [frames]
    steps = np.diff(geometry.compute_depths([duplicates[0] for duplicates in slices]))
    padded = np.pad(steps, 1, mode="reflect")
    is_long = steps > np.maximum(_MAX_STEP_MM, _MAX_STEP_RATIO * np.maximum(padded[:-2], padded[2:]))
    starts = [
        index + 1 for index in map(int, np.flatnonzero(is_long)) if has_no_missing_slice(slices, index, steps)
    ]
    return [
        [frame for duplicates in slices[start:stop] for frame in duplicates]
        for start, stop in itertools.pairwise([0, *starts, len(slices)])
    ]


def has_no_missing_slice(slices: Partition, index: int, steps: Array) -> bool:
    """Return whether the numbering shows that no slice belongs between `index` and `index + 1`."""
    increments = np.diff([duplicates[0].instance_number for duplicates in slices])
    usual_increment, usual_count = Counter(increments.tolist()).most_common(1)[0]
    if 2 * usual_count <= len(increments) or not 0 < abs(usual_increment) <= np.abs(increments).min():
        return False
    implied_step_count = increments[index] / usual_increment
    if implied_step_count == 1:
        return True
    # A new acquisition may restart the numbering, or skip more numbers than the step has room for.
    is_new_acquisition = slices[index][0].pass_ids != slices[index + 1][0].pass_ids
    return is_new_acquisition and not 0 < implied_step_count <= math.ceil(steps[index] / steps.min())


def _join_passes(passes: Partition) -> list[Stack]:
    """Join collinear passes of equal contrast that overlap by less than half of the shorter one."""
    reference = passes[0][0]
    stacks: list[Stack] = []
    for frames in sorted(passes, key=lambda frames: geometry.compute_depths(frames, reference).min()):
        for index, stack in enumerate(stacks):
            if joined := _join_pass(stack, frames):
                stacks[index] = joined
                break
        else:
            stacks.append(Stack(frames))
    return stacks


def _join_pass(stack: Stack, frames: list[Frame]) -> Stack | None:
    first = stack.frames[0]
    if (
        min(len(stack.frames), len(frames)) < 2
        or geometry.compute_normal(first) is None
        or is_localizer(first.contrast)
        or not _have_same_contrast(first, frames[0])
        or not geometry.is_collinear([*stack.frames, *frames])
    ):
        return None
    lower, upper = (geometry.compute_depths(group, first) for group in (stack.frames, frames))
    step_mm = np.median(np.diff(np.sort(upper)))
    if not -1.25 * step_mm <= lower.max() - upper.min() < min(np.ptp(lower), np.ptp(upper)) / 2:
        return None
    added = list(itertools.compress(frames, upper > lower.max() + step_mm / 4))
    return Stack([*stack.frames, *added], stack.overlap_count + len(frames) - len(added))
