"""Classification of a series by its descriptive attributes, in the vendors' spellings."""

import math
import re
from typing import Literal

from spinezoo.io.dicom.frames import Contrast

type DixonComponent = Literal["in-phase", "opposed-phase", "water", "fat"]

_T2_ECHO_RANGE_MS = (60, 400)
_TIMING_TOLERANCE = 0.05
_MAX_T1_ECHO_MS = 30
_MAX_T1_REPETITION_MS = 1200
# STIR has an inversion time below the first value, T1 FLAIR one between them, and T2 FLAIR one above.
_MAX_STIR_INVERSION_MS, _MAX_T1_INVERSION_MS = 400, 1500

_LOCALIZER = re.compile(
    r"\b(locali[sz]er|lokali[sz]er|loc|\w*scout|survey|topogram|surview|scanogram|calibration)\b"
)
_FAT_SUPPRESSION_TERM = (
    r"(?:(?:t ?[12]w?|pdw?|sag|tse|fse)*(?:fs|spair|spir)(?:t ?[12]|sag)*|f s|(?:fat|f) ?(?:sat|sup)\w*)"
)
_FAT_SUPPRESSION = re.compile(rf"\b{_FAT_SUPPRESSION_TERM}\b")
_NEGATED_FAT_SUPPRESSION = re.compile(
    rf"\b(?:non?|not|without|w ?o|ohne|sans|sin|senza|sem) ?(?:{_FAT_SUPPRESSION_TERM}|fat)\b"
    rf"|\b{_FAT_SUPPRESSION_TERM} off\b"
)
# In "C2-T1" or "T1-T12", T1 is a vertebra and not a weighting.
_LEVEL_RANGE = re.compile(r"c\d-t[12](?!\d)|t[12]-(t([3-9]|1[0-2])|[ls]\d)", re.IGNORECASE)
_STIR = re.compile(r"stir|tirm")
_DIXON = re.compile(r"dixon|\b(dix|flex|ideal|wfs|fatsep)\b")
_DIXON_IMAGE_TYPES: dict[DixonComponent, set[str]] = {
    "in-phase": {"IP", "IN_PHASE", "INPHASE"},
    "opposed-phase": {"OP", "OUT_PHASE", "OUT_OF_PHASE", "OUTPHASE", "OPP_PHASE", "OPPOSED_PHASE"},
    "water": {"W", "WATER"},
    "fat": {"F", "FAT"},
}
# For each component: terms that are unambiguous, and abbreviations that count only in a Dixon series.
_DIXON_DESCRIPTIONS: dict[DixonComponent, tuple[str, str]] = {
    "in-phase": ("in ?phase", "in|ip"),
    "opposed-phase": ("(out( of)?|opp(osed)?) ?phase|opp", "op|oop|out"),
    "water": ("water", "w"),
    "fat": ("fat", "f"),
}
_NON_MAGNITUDE_IMAGE_TYPES = {
    *("P", "PHASE", "PHASE MAP", "R", "REAL", "I", "IMAGINARY", "FIELD_MAP", "ADC", "DIFFUSION"),
    *("MIP", "MIP_SAG", "MIP_COR", "MIP_TRA", "MAXIMUM", "PROJECTION IMAGE", "SUB", "SUBTRACTION"),
    *("T1 MAP", "T2 MAP", "T1_MAP", "T2_MAP", "FAT_FRACTION", "FAT_FRAC", "FF", "SCREEN SAVE"),
}
_NON_MAGNITUDE = re.compile(r"\b(mip|minip|adc|dwi|map|fat ?frac\w*|imaginary|real|iodine|z ?eff\w*)\b")
_SHARP_KERNEL = re.compile(
    r"bone|lung|edge|sharp|knochen|\b(y[a-d]|[de]|fc ?[358]\d|[a-z]{1,2}[5-9]\d[a-z]?)\b"
)
_SHARP_DESCRIPTION = re.compile(r"\b(bone|lung|sharp|knochen|lunge)")


def is_localizer(contrast: Contrast) -> bool:
    return "LOCALIZER" in contrast.image_type or bool(
        _LOCALIZER.search(_normalize_text(contrast.description))
    )


def is_magnitude(contrast: Contrast) -> bool:
    """Return False for phase, real and imaginary images, projections and parametric maps."""
    return _NON_MAGNITUDE_IMAGE_TYPES.isdisjoint(contrast.image_type) and not _NON_MAGNITUDE.search(
        _normalize_text(contrast.description)
    )


def is_original(contrast: Contrast) -> bool:
    return "DERIVED" not in contrast.image_type


def is_uncorrected(contrast: Contrast) -> bool:
    """Return whether this is the copy without distortion (Siemens) or intensity (GE) correction."""
    description = _normalize_text(contrast.description)
    return "ND" in contrast.image_type or bool(re.search(r"^orig\b|\bnd$|\buncorrected\b", description))


def is_intensity_normalized(contrast: Contrast) -> bool:
    return "NORM" in contrast.image_type or bool(re.match(r"(pu|sc):", contrast.description.lower()))


def is_hounsfield(contrast: Contrast) -> bool | None:
    """Return whether RescaleType means Hounsfield units, or None if it is "US" (unspecified)."""
    if contrast.rescale_type.upper() in ("US", "UNSPECIFIED"):
        return None
    return bool(re.fullmatch(r"|h\.?u\.?|houn.*", contrast.rescale_type.lower()))


def has_sharp_kernel(contrast: Contrast) -> bool:
    if contrast.kernel:
        return bool(_SHARP_KERNEL.search(_normalize_text(contrast.kernel)))
    return bool(_SHARP_DESCRIPTION.search(_normalize_text(contrast.description)))


def get_dixon_component(contrast: Contrast) -> DixonComponent | None:
    for component, image_types in _DIXON_IMAGE_TYPES.items():
        if not image_types.isdisjoint(contrast.image_type):
            return component
    description = _FAT_SUPPRESSION.sub("", _remove_negations(contrast.description))
    # "T2 W" is T2-weighted, "W/O" is without contrast agent, and "H-F" is head to feet.
    description = re.sub(r"\b(t[12] w|w w?o|h f|f h)\b", "", description)
    is_dixon = bool(_DIXON.search(description)) or "DIXON" in contrast.image_type
    for component, (term, abbreviation) in _DIXON_DESCRIPTIONS.items():
        has_suffix = re.search(rf"_({abbreviation})$", contrast.description.lower())
        pattern = f"{term}|{abbreviation}" if is_dixon or has_suffix else term
        if re.search(rf"\b({pattern})\b", description):
            return component
    return None


def is_stir(contrast: Contrast) -> bool:
    return (
        0 < contrast.inversion_ms <= _MAX_STIR_INVERSION_MS
        or contrast.weighting == "STIR"
        or bool(_STIR.search(contrast.description.lower()))
    )


def is_fat_suppressed(contrast: Contrast) -> bool:
    """Return whether fat is suppressed, or the image is a Dixon component other than in-phase."""
    if component := get_dixon_component(contrast):
        return component != "in-phase"
    return (
        contrast.is_fat_saturated
        or is_stir(contrast)
        or bool(_FAT_SUPPRESSION.search(_remove_negations(contrast.description)))
    )


def classify_sequence(contrast: Contrast) -> Literal["T1", "T2", "other"] | None:
    """Return the weighting of an MR series, or None if the header does not determine it.

    Timing takes precedence over the description. STIR, FLAIR and Dixon fat images are "other".
    """
    description = _normalize_text(_LEVEL_RANGE.sub("", contrast.description))
    stated = {f"T{digit}" for digit in re.findall(r"(?<![a-z])(?:sag|e|s|v)?t([12])(?!\d)", description)}
    if contrast.weighting in ("T1", "T2"):
        stated = {contrast.weighting}
    is_t2_star = bool(re.search(r"t2 ?(\*|star)", contrast.description.lower()))
    if "T1" in stated and "T2" not in stated and contrast.echo_ms <= _MAX_T1_ECHO_MS:
        return "T1"
    if (
        not is_magnitude(contrast)
        or is_stir(contrast)
        or is_t2_star
        or get_dixon_component(contrast) == "fat"
        or contrast.inversion_ms > _MAX_T1_INVERSION_MS
        or "flair" in description
        or contrast.echo_ms > _T2_ECHO_RANGE_MS[1]
    ):
        return "other"
    if contrast.echo_ms >= _T2_ECHO_RANGE_MS[0]:
        return "T2"
    if 0 < contrast.echo_ms <= _MAX_T1_ECHO_MS:
        has_t1_timing = contrast.repetition_ms <= _MAX_T1_REPETITION_MS or contrast.inversion_ms > 0
        return "T1" if has_t1_timing and not stated and not re.search(r"\bpd", description) else "other"
    if len(stated) == 1:
        return "T1" if "T1" in stated else "T2"
    return "other" if contrast.echo_ms else None


def is_same_timing(first: Contrast, second: Contrast) -> bool:
    return all(
        math.isclose(getattr(first, name), getattr(second, name), rel_tol=_TIMING_TOLERANCE)
        for name in ("echo_ms", "repetition_ms", "inversion_ms")
    )


def is_same_contrast(first: Contrast, second: Contrast) -> bool:
    """Return whether slices with these attributes can form one volume, even if their free text differs."""
    classifiers = (
        classify_sequence,
        get_dixon_component,
        is_fat_suppressed,
        is_localizer,
        is_magnitude,
        is_original,
        is_uncorrected,
    )
    return first == second or (
        is_same_timing(first, second)
        and (first.kernel, first.rescale_type) == (second.kernel, second.rescale_type)
        and all(classify(first) == classify(second) for classify in classifiers)
    )


def _normalize_text(text: str) -> str:
    """Return the words of `text` in lower case, separated by single spaces."""
    return " ".join(re.findall(r"[^\W_]+", text.lower()))


def _remove_negations(description: str) -> str:
    return _NEGATED_FAT_SUPPRESSION.sub("", _normalize_text(description))
