"""Grouping scans by patient, from their paths and DICOM headers, and splitting the groups."""

import itertools
import re
from collections import Counter
from collections.abc import Hashable, Sequence
from pathlib import Path
from unicodedata import normalize

import numpy as np
from scipy.cluster.hierarchy import DisjointSet

from spinezoo.core.errors import InputError
from spinezoo.io.formats import get_stem

PATIENTS_HINT = "Name each scan's patient with patients= or with a patient column in a CSV file of pairs."

_START, _END = r"(?<![^\W_])", r"(?![^\W_])"
# A prefix that states that its number identifies a patient.
_SUBJECT = re.compile(
    rf"{_START}(?:(?:p|pt|pat|patient|sub|subj|subject|participant)[ _-]?(\d+)|sub-([a-z0-9]+))"
)
# Sessions, sites, BIDS entities and nnU-Net's channel index, none of which identifies a patient.
_QUALIFIER = re.compile(
    rf"{_START}(?:(?:ses|session|visit|tp|timepoint|run|echo|site|center|centre|fold|batch|week|month|year|day)"
    rf"[ _-]?\d+|(?:ses|acq|rec|ce|dir|part|chunk|desc)-[a-z0-9]+){_END}|(?<=\d)_000\d$"
)
_DATE = re.compile(r"(?<![\d.])(?:19|20)\d\d[_.-]?(?:0[1-9]|1[0-2])[_.-]?(?:[0-2]\d|3[01])(?!\d)")
_DESCRIPTOR = re.compile(
    r"(?:t[12]w?i?|pd|space|stir|tirm|flair|dixon|water|fat|fs|tse|fse|frfse|se|[23]d|sag|sagittal|ax|axial|tra"
    r"|cor|coronal|ct|mri?|images?(?:tr|ts)?|imgs?|scans?|series|study|exam|anat|dicom|dcm|nifti|raw|rawdata"
    r"|pre|post|op|baseline|followup|follow|up|fu|contrast|rescan|repeat|retest|train|training|val|validation"
    r"|test)+"
)
# A dot separates tokens except between digits, as in a DICOM UID.
_TOKEN = re.compile(r"(?:[^\W_]|(?<=\d)\.(?=\d))+")
_NUMBER = re.compile(r"([^\W\d]*)(\d+)([^\W\d]*|t[12]w?)")
_YEAR = re.compile(r"(?:19|20)\d\d")
# A number with fewer digits may count the series of one patient.
_MIN_ID_DIGITS = 3


def group_by_patient(paths: Sequence[Path | None], dicom_keys: Sequence[str | None]) -> list[int]:
    """Return a patient index for each scan, counted from 0 in order of first appearance.

    Two scans are of one patient if their paths or their DICOM patient IDs say so. A scan with
    neither is a patient of its own.

    Args:
        paths: The file or directory of each scan, or None for a scan in memory.
        dicom_keys: A digest of each scan's DICOM patient ID, or None.

    Raises:
        InputError: The paths can be read in two ways, and DICOM IDs do not decide.
    """
    stored = {index: path for index, path in enumerate(paths) if path is not None}
    has_all_ids = all(dicom_keys)
    try:
        path_keys = dict(zip(stored, _infer_path_keys(list(stored.values())), strict=True))
    except InputError:
        if not has_all_ids:
            raise
        path_keys = {}
    if has_all_ids and len(set(path_keys.values())) == 1:
        path_keys = {}

    groups = DisjointSet(range(len(paths)))
    for keys in (path_keys, {index: key for index, key in enumerate(dicom_keys) if key}):
        first_indices: dict[Hashable, int] = {}
        for index, key in keys.items():
            groups.merge(first_indices.setdefault(key, index), index)
    return enumerate_keys([groups[index] for index in range(len(paths))])


def enumerate_keys(keys: Sequence[Hashable]) -> list[int]:
    """Replace each key with an index, counted from 0 in order of first appearance."""
    indices: dict[Hashable, int] = {}
    return [indices.setdefault(key, len(indices)) for key in keys]


def select_validation_patients(patient_count: int, validation_share: float, seed: int) -> set[int]:
    """Return the indices of the held-out patients: at least one, and never all."""
    if patient_count < 2:
        raise InputError(
            "By their paths or DICOM patient IDs, all the scans are of one patient, but one patient must be "
            f"held out for validation. Add scans of another patient. If they are of several: {PATIENTS_HINT}"
        )
    count = min(max(round(validation_share * patient_count), 1), patient_count - 1)
    return set(np.random.default_rng(seed).permutation(patient_count)[:count].tolist())


def count_shared_directories(paths: Sequence[Path]) -> int:
    """Return the number of leading directories that all absolute `paths` have in common."""
    columns = zip(*(path.parent.parts for path in paths), strict=False)
    return len(list(itertools.takewhile(lambda names: len(set(names)) == 1, columns)))


def _infer_path_keys(paths: Sequence[Path]) -> Sequence[Hashable]:
    """Return a key for each path that is equal for the scans of one patient."""
    if not paths:
        return []
    components = [[*path.absolute().parent.parts, get_stem(path)] for path in paths]
    shared_count = count_shared_directories([path.absolute() for path in paths])
    components = [[normalize("NFC", name).casefold() for name in names] for names in components]
    relative = [names[shared_count:] for names in components]
    subjects = [_find_subject(names) for names in relative]
    if all(subjects):
        return subjects
    if not any(subjects) and any(map(_is_subject_directory, components[0][:shared_count][-3:])):
        return [0] * len(paths)

    identifiers = _strip_shared_tokens([_extract_identifiers(names) for names in relative])
    keys = [tuple(_normalize_token(token) for _, token in tokens) for tokens in identifiers]
    counts = Counter(token for key in set(keys) for token in set(key))
    if max(counts.values(), default=0) <= 1:
        return keys
    numbers = [_select_patient_number(tokens) for tokens in identifiers]
    # With a prefix that varies, a repeated number could be one patient or two.
    prefixes = {
        (number, key[: key.index(number)]) for number, key in zip(numbers, keys, strict=True) if number
    }
    if all(numbers) and len(prefixes) == len(set(numbers)):
        return numbers

    token = counts.most_common(1)[0][0]
    examples = {key: path for key, path in zip(keys, paths, strict=True) if token in key}
    first, second = (Path(*path.absolute().parts[shared_count:]) for path in list(examples.values())[:2])
    raise InputError(
        f"The paths do not show whether {first} and {second} are scans of one patient or of two, and a "
        f"patient in both training and validation would inflate the validation score. {PATIENTS_HINT}"
    )


def _find_subject(names: Sequence[str]) -> str | None:
    """Return the first patient number or BIDS subject label, unless another number precedes it."""
    text = "/".join(names)
    if not (match := _SUBJECT.search(text)):
        return None
    preceding = _extract_identifiers(text[: match.start()].split("/"))
    if len(match[0]) - len(match[1] or "") == 1 and any(token.isdecimal() for _, token in preceding):
        return None  # As in 001_p2, where "p" may stand for "part" or "phase".
    return _normalize_token(match[1] or match[2])


def _is_subject_directory(name: str) -> bool:
    return bool(_SUBJECT.fullmatch(name)) and _has_digit(name)


def _extract_identifiers(names: Sequence[str]) -> list[tuple[int, str]]:
    """Return (index in `names`, token) for each token that may identify a patient."""
    identifiers: list[tuple[int, str]] = []
    dates = []
    for depth, name in enumerate(names):
        dates += [(depth, date) for date in _DATE.findall(name)]
        follows_descriptor = False
        for token in _split_tokens(_QUALIFIER.sub(" ", _DATE.sub(" ", name))):
            is_series_counter = follows_descriptor and token.isdecimal() and len(token) < _MIN_ID_DIGITS
            follows_descriptor = bool(_DESCRIPTOR.fullmatch(token))
            if not follows_descriptor and not (is_series_counter and _has_patient(identifiers, depth)):
                identifiers.append((depth, token))
    return identifiers or dates


def _has_patient(identifiers: Sequence[tuple[int, str]], depth: int) -> bool:
    """Whether a number, or a directory above `depth`, already identifies the patient."""
    return any(_has_digit(token) or token_depth < depth for token_depth, token in identifiers)


def _split_tokens(name: str) -> list[str]:
    """Split at separators, and detach a number from a descriptor before it and from letters after it."""
    tokens = []
    for token in _TOKEN.findall(name):
        if _DESCRIPTOR.fullmatch(token) or not (match := _NUMBER.fullmatch(token)):
            tokens.append(token)
            continue
        prefix, digits, suffix = match.groups()
        tokens += [prefix, digits, suffix] if _DESCRIPTOR.fullmatch(prefix) else [prefix + digits, suffix]
    return list(filter(None, tokens))


def _strip_shared_tokens(identifiers: list[list[tuple[int, str]]]) -> list[list[tuple[int, str]]]:
    """Remove the leading words and the trailing tokens that all paths share, leaving each at least one."""
    while all(len(tokens) > 1 for tokens in identifiers):
        first, last = ({tokens[index][1] for tokens in identifiers} for index in (0, -1))
        if len(first) == 1 and not _is_patient_number(*first):
            identifiers = [tokens[1:] for tokens in identifiers]
        elif len(last) == 1:
            identifiers = [tokens[:-1] for tokens in identifiers]
        else:
            break
    return identifiers


def _select_patient_number(identifiers: Sequence[tuple[int, str]]) -> str | None:
    """Return the token that is clearly the patient's number, or None."""
    prefix = list(itertools.takewhile(lambda item: not _has_digit(item[1]), identifiers))
    if len(prefix) == len(identifiers):
        return None
    (depth, number), *suffix = identifiers[len(prefix) :]
    other_numbers = [token for _, token in suffix if _has_digit(token)]
    # A directory with another name may itself be the patient.
    if _YEAR.fullmatch(number) or any(word_depth != depth for word_depth, _ in prefix):
        return None
    if (prefix or other_numbers) and (
        not _is_long_number(number) or any(map(_is_long_number, other_numbers))
    ):
        return None
    return _normalize_token(number)


def _is_patient_number(token: str) -> bool:
    return token.isdecimal() and not _YEAR.fullmatch(token)


def _is_long_number(token: str) -> bool:
    return sum(map(str.isdecimal, token)) >= _MIN_ID_DIGITS


def _has_digit(token: str) -> bool:
    return any(map(str.isdecimal, token))


def _normalize_token(token: str) -> str:
    """Remove leading zeros, so that p01 equals p1."""
    return re.sub(r"(?<!\d)0+(?=\d)", "", token)
