"""Pairing the files of two directories by name: scans with masks, or predictions with references."""

import itertools
from collections import defaultdict
from collections.abc import Collection
from pathlib import Path

from spinezoo.core.errors import InputError
from spinezoo.core.files import PathLike, format_path, iter_visible_files
from spinezoo.io import naming
from spinezoo.io.formats import READABLE_SUFFIXES, UNSUPPORTED_FORMATS, get_stem, get_suffix

_MAX_LISTED_NAMES = 5


def pair_directories(
    first: PathLike, second: PathLike, *, both_masks: bool = False, multichannel: bool = False
) -> list[tuple[Path, Path]]:
    """Return each scan below `first` with its mask below `second`, in order of case name.

    Files pair when their relative paths agree except for the format, an ending such as `_image` or
    `_label`, nnU-Net's `_0000`, and a BIDS suffix. Scans and masks with such endings may share a directory.

    Args:
        first: The directory of scans.
        second: The directory of masks.
        both_masks: `first` holds masks too.
        multichannel: Omit nnU-Net's further channels, which `find_channel_files` returns.

    Raises:
        InputError: A file has no partner. Dropping it would silently change a score or a training set.
    """
    first, second = Path(first).expanduser(), Path(second).expanduser()
    masks = _index_cases(second, first, select_masks=True)
    files = _index_cases(first, second, select_masks=both_masks)
    further_channels = {c for path in files.values() if multichannel for c in find_channel_files(path)[1:]}
    scans: dict[str, Path] = {}
    for case, path in files.items():
        if path not in further_channels:
            case = _find_mask_case(case, path, masks)
            if case in scans:
                raise _make_duplicate_error(case, scans[case], path)
            scans[case] = path

    unpaired = [_format_member(path, first) for case, path in scans.items() if case not in masks]
    unpaired += [_format_member(path, second) for case, path in masks.items() if case not in scans]
    identical = [_format_member(p, first) for case, p in scans.items() if _is_same_file(p, masks.get(case))]
    if identical and both_masks:
        raise InputError(
            f"The prediction and the reference are the same file for {_join_names(identical)}. "
            "Pass two different directories."
        )
    if unpaired or identical:
        raise InputError(
            f"No partner was found for {_join_names(unpaired + identical)}. "
            f"Each file in {format_path(first)} "
            f"needs one of the same name in {format_path(second)}, and the reverse; only the format and "
            "endings such as _0000, _image, _label, _mask and _seg may differ. Rename, add or remove files."
        )
    return [(scans[case], masks[case]) for case in sorted(masks)]


def find_channel_files(path: Path) -> list[Path]:
    """Return `path` and, if it is nnU-Net's `case_0000`, the files `case_0001`, ... beside it."""
    stem = get_stem(path)
    if not stem.endswith(naming.FIRST_CHANNEL_ENDING):
        return [path]
    case, suffix = stem.removesuffix(naming.FIRST_CHANNEL_ENDING), path.name[len(stem) :]
    candidates = (path.with_name(f"{case}_{index:04}{suffix}") for index in itertools.count(1))
    return [path, *itertools.takewhile(Path.is_file, candidates)]


def _index_cases(directory: Path, other: Path, *, select_masks: bool) -> dict[str, Path]:
    """Return the file of each case below `directory`, excluding `other` if that is a subdirectory."""
    if not directory.is_dir():
        raise InputError(
            f"{format_path(directory)} is not a directory. Give two directories with matching file names."
        )
    is_other_nested = directory.resolve() in other.resolve().parents
    candidates, unsupported = defaultdict(list), {}
    for path in iter_visible_files(directory):
        if is_other_nested and path.parent.resolve().is_relative_to(other.resolve()):
            continue
        case = (path.parent.relative_to(directory) / naming.get_case_name(path)).as_posix()
        if get_suffix(path) in READABLE_SUFFIXES:
            mask_score = naming.has_mask_ending(path) - naming.has_scan_name(path)
            candidates[case].append((-mask_score if select_masks else mask_score, path))
        elif get_suffix(path) in UNSUPPORTED_FORMATS:
            unsupported[path] = UNSUPPORTED_FORMATS[get_suffix(path)]
    if not candidates:
        found = "".join(
            f" {path.name} is {name}, which is not supported." for path, name in list(unsupported.items())[:1]
        )
        raise InputError(
            f"{format_path(directory)} holds no NIfTI, MetaImage or NRRD file.{found} Check the path."
        )

    cases = {}
    for case, ranked in candidates.items():
        (best_rank, path), *others = sorted(ranked)
        if others and others[0][0] == best_rank:
            raise _make_duplicate_error(case, path, others[0][1])
        cases[case] = path
    # If scans and masks share this directory, a file with a scan's name is a scan without its mask.
    is_shared = any(len(ranked) > 1 for ranked in candidates.values())
    scans = [_format_member(path, directory) for path in cases.values() if naming.has_scan_name(path)]
    if select_masks and is_shared and scans:
        raise InputError(f"No mask was found beside {_join_names(scans)}. Add the mask, or remove the scan.")
    return cases


def _find_mask_case(case: str, path: Path, mask_cases: Collection[str]) -> str:
    """Return `case`, without its channel ending or BIDS suffix if the mask's name lacks that."""
    shortened = case.rpartition("_")[0]
    has_optional_ending = case.endswith(naming.FIRST_CHANNEL_ENDING) or naming.get_bids_modality(path)
    return shortened if case not in mask_cases and has_optional_ending and shortened in mask_cases else case


def _is_same_file(path: Path, other: Path | None) -> bool:
    return other is not None and path.exists() and other.exists() and path.samefile(other)


def _format_member(path: Path, directory: Path) -> str:
    return str(format_path(directory) / path.relative_to(directory))


def _join_names(names: list[str]) -> str:
    more = f" and {len(names) - _MAX_LISTED_NAMES} more" if len(names) > _MAX_LISTED_NAMES else ""
    return ", ".join(names[:_MAX_LISTED_NAMES]) + more


def _make_duplicate_error(case: str, path: Path, other: Path) -> InputError:
    return InputError(f"{path.name} and {other.name} both name the case {case!r}. Remove or rename one.")
