"""Selection of the series that suits a task."""

from collections.abc import Callable

import numpy as np

from spinezoo.core.errors import InputError
from spinezoo.io.dicom import contrast
from spinezoo.io.dicom.privacy import compute_digest
from spinezoo.io.dicom.series import HEAD_FOOT_AXIS, Series

_MAX_LISTED_SERIES = 30
_MIN_CT_LENGTH_FRACTION = 0.7
_STEP_RATIO_TOLERANCE = 1.05
_MAX_ISOTROPIC_STEP_MM = 2
_SAME_BOUNDS_MM = 1
_DIXON_PREFERENCE = (None, "in-phase", "water", "opposed-phase", "fat")

type Predicate = Callable[[Series], object]


def select_series(all_series: list[Series], selector: str | int | None, modality: str | None) -> Series:
    """Return the series that `selector` names, or else the one that best suits `modality`.

    Args:
        all_series: The result of `list_series`.
        selector: A label, a series number, a SeriesInstanceUID or a substring of a description.
        modality: "MR", "CT", or None to accept either.

    Raises:
        InputError: No series matches, or several suit equally well. The message lists them.
    """
    if selector is None:
        candidates = [series for series in all_series if not contrast.is_localizer(series.contrast)]
        if not candidates:
            raise _make_selection_error(
                "contains only localisers, but a diagnostic series is expected", all_series
            )
    else:
        candidates = _match_selector(all_series, str(selector).strip())
    candidates = _apply_preferences(candidates, lambda series: series.key.modality in ("MR", "CT"))
    if len({series.key.patient_key for series in candidates}) > 1:
        raise _make_selection_error(
            "contains several patients (`spinezoo cohort` takes them all)", candidates
        )

    candidates = _apply_preferences(
        candidates,
        lambda series: series.key.modality == modality,
        # A series with a malformed element stays, so that it is reported and not silently replaced.
        lambda series: series.normal is not None or series.first_frame.malformed_elements,
        lambda series: not series.key.is_color,
        lambda series: not contrast.is_localizer(series.contrast),
        lambda series: contrast.is_magnitude(series.contrast),
        lambda series: not _has_other_ct_units(series),
        lambda series: len(series.frames) > 2,
    )
    best_mri = _select_mri([series for series in candidates if series.key.modality == "MR"])
    best_ct = _select_ct([series for series in candidates if series.key.modality == "CT"])
    if best_mri and best_ct:
        if any(_is_sagittal(series) or series.step_mm <= _MAX_ISOTROPIC_STEP_MM for series in best_mri):
            problem = "contains both a suitable MR and a suitable CT series, and modality= was not given"
            raise _make_selection_error(problem, [*best_mri, *best_ct])
        best_mri = []
    candidates = _select_reconstruction(best_mri or best_ct or candidates)
    if len(candidates) > 1:
        raise _make_selection_error(f"contains {len(candidates)} series that suit equally well", candidates)
    if selector is None and _has_other_ct_units(candidates[0]):
        problem = (
            f'contains no CT in Hounsfield units: RescaleType is "{candidates[0].contrast.rescale_type}"'
        )
        raise _make_selection_error(problem, all_series)
    return candidates[0]


def have_same_bounds(first: Series, second: Series) -> bool:
    return bool(np.abs(first.bounds_mm - second.bounds_mm).max() <= _SAME_BOUNDS_MM)


def _match_selector(all_series: list[Series], selector: str) -> list[Series]:
    predicates: list[Predicate] = [
        lambda series: selector in (series.label, str(series)),
        lambda series: selector in (series.contrast.series_number, series.key.series_uid),
        lambda series: compute_digest(selector.casefold()) == series.contrast.description_digest,
        # A mistyped number must not match the 2 of "T2".
        lambda series: (
            not selector.isdigit() and selector.casefold() in series.contrast.description.casefold()
        ),
    ]
    for predicate in predicates:
        if matches := list(filter(predicate, all_series)):
            return matches
    raise _make_selection_error(f"has no series {selector!r}", all_series)


def _apply_preferences(candidates: list[Series], *predicates: Predicate) -> list[Series]:
    """Filter by each predicate in turn, skipping those that no remaining candidate satisfies."""
    for predicate in predicates:
        candidates = list(filter(predicate, candidates)) or candidates
    return candidates


def _select_mri(candidates: list[Series]) -> list[Series]:
    candidates = _apply_preferences(
        candidates,
        _is_sagittal,
        lambda series: not contrast.is_fat_suppressed(series.contrast),
        lambda series: contrast.classify_sequence(series.contrast) == "T2",
    )
    if len(candidates) > 1 and all(contrast.is_fat_suppressed(series.contrast) for series in candidates):
        candidates = _apply_preferences(
            candidates,
            *(
                lambda series, component=component: contrast.get_dixon_component(series.contrast) == component  # type: ignore[misc]
                for component in _DIXON_PREFERENCE
            ),
        )
    return _apply_preferences(
        candidates,
        lambda series: (
            not contrast.is_uncorrected(series.contrast) or not _has_corrected_copy(series, candidates)
        ),
        lambda series: contrast.is_original(series.contrast),
    )


def _has_corrected_copy(series: Series, candidates: list[Series]) -> bool:
    return any(
        not contrast.is_uncorrected(other.contrast) and have_same_bounds(series, other)
        for other in candidates
    )


def _select_ct(candidates: list[Series]) -> list[Series]:
    if len({series.key.study_uid for series in candidates}) != 1:
        return candidates
    candidates = _apply_preferences(candidates, lambda series: contrast.is_hounsfield(series.contrast))
    max_length_mm = max(map(_compute_length_mm, candidates))
    candidates = _apply_preferences(
        candidates,
        lambda series: _compute_length_mm(series) >= _MIN_CT_LENGTH_FRACTION * max_length_mm,
        lambda series: contrast.is_original(series.contrast),
        lambda series: series.plane == "axial",
    )
    min_step_mm = min(series.step_mm for series in candidates)
    return _apply_preferences(
        candidates,
        lambda series: series.step_mm <= _STEP_RATIO_TOLERANCE * min_step_mm,
        lambda series: not contrast.has_sharp_kernel(series.contrast),
    )


def _select_reconstruction(candidates: list[Series]) -> list[Series]:
    """Return one candidate if all are different reconstructions of the same slices."""
    first = candidates[0]
    if not all(
        series.key.study_uid == first.key.study_uid and have_same_bounds(first, series)
        for series in candidates
    ):
        return candidates
    candidates = _apply_preferences(
        candidates, lambda series: contrast.is_intensity_normalized(series.contrast)
    )
    reconstructions = {(series.contrast.kernel, series.contrast.image_type) for series in candidates}
    timings = {(series.contrast.echo_ms, series.contrast.repetition_ms) for series in candidates}
    return candidates[:1] if len(reconstructions) == len(candidates) and len(timings) == 1 else candidates


def _is_sagittal(series: Series) -> bool:
    return series.plane == "sagittal" or (
        series.plane is None and bool(series.first_frame.malformed_elements)
    )


def _has_other_ct_units(series: Series) -> bool:
    return series.key.modality == "CT" and contrast.is_hounsfield(series.contrast) is False


def _compute_length_mm(series: Series) -> float:
    if series.normal is None:
        return series.step_mm * len(series.frames)
    if series.plane == "axial":
        return float(np.ptp(series.depths)) + series.step_mm
    return float(np.ptp(series.bounds_mm[:, HEAD_FOOT_AXIS]))


def _make_selection_error(problem: str, candidates: list[Series]) -> InputError:
    lines = [f"  {series}" for series in candidates[:_MAX_LISTED_SERIES]]
    if len(candidates) > _MAX_LISTED_SERIES:
        lines.append(f"  and {len(candidates) - _MAX_LISTED_SERIES} more")
    heading = f"{candidates[0].source_label} {problem}. Select one by its number with series= (--series):"
    return InputError("\n".join([heading, *lines]))
