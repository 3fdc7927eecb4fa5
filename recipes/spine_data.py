"""The training cases of the spine models and their locators, from the packed data sets."""

from dataclasses import replace
from pathlib import Path

import numpy as np

import packed
from common import map_in_parallel
from derived_labels import add_discs_and_canal
from packed import PackedCase, read_packed_case
from painting import FAT_SUPPRESSED, T1, T2, paint_mri
from spinezoo.core.levels import LEVEL_COUNT
from spinezoo.core.levels import T1 as T1_LEVEL
from spinezoo.imaging.volume import Volume, compute_bounding_box
from spinezoo.models.spec import ModelSpec
from spinezoo.postprocessing.orientation import INVERTED_CLASS
from spinezoo.training.cases import NO_LEVEL, Case, Legend, build_case, prepare_case
from spinezoo.training.redundant import INNER_RING, OUTER_RING, redundant_labels

_MAX_PAINTED_SPACING_MM = 2.0


def build_legend(spec: ModelSpec, has_levels: bool) -> Legend:
    """Return the meaning of the packed codes for `spec`. A class that it lacks is background."""
    legend = Legend.create(len(spec.classes))

    def find_classes(*names: str) -> list[int]:
        return [spec.classes.index(name) if name in spec.classes else 0 for name in names]

    background = ("background", "outer ring", "inner ring")
    legend.define([0, packed.FEMUR], [0])
    legend.define(packed.OUTER_RING, find_classes("outer ring"))
    legend.define(packed.INNER_RING, find_classes("inner ring"))
    legend.define(packed.SACRUM, find_classes("sacrum"), is_focus="sacrum" in spec.classes)
    legend.define(packed.CANAL, find_classes("canal"))
    legend.define(packed.POSSIBLE_CANAL, find_classes(*background, "canal"))
    legend.define(packed.NOT_DISC, find_classes(*background, "vertebra", "sacrum", "canal"))
    legend.define(packed.NOT_AN_INSTANCE, find_classes(*background, "sacrum", "canal", "disc"))
    numbers = np.arange(1, packed.T13 + 1)
    levels = np.where(has_levels & (numbers <= LEVEL_COUNT), numbers - 1, NO_LEVEL)
    for name, first_code in (("vertebra", 0), ("disc", packed.DISC)):
        classes = find_classes(name)
        is_focus = name in spec.classes
        legend.define(first_code + numbers, classes, is_instance=spec.heads, levels=levels, is_focus=is_focus)
        legend.define(first_code + packed.VERTEBRA_WITHOUT_INSTANCE, classes, is_focus=is_focus)
    return legend


def read_training_cases(data_directory: Path, modality: str) -> list[PackedCase]:
    return map_in_parallel(read_packed_case, sorted(data_directory.glob(f"packed/{modality}/train/*.npz")))


def make_case(case: PackedCase, spec: ModelSpec, weight: float) -> Case:
    legend = build_legend(spec, case.has_levels)
    return build_case(case.image[..., None], case.codes, case.spacing_mm, legend, spec, weight)


def add_derived_labels(case: PackedCase) -> PackedCase:
    return replace(case, codes=add_discs_and_canal(case.codes, case.spacing_mm))


def add_rings(case: PackedCase, thickness_mm: tuple[float, float]) -> PackedCase:
    """Add the redundant labels, in the background around the vertebrae."""
    codes, is_vertebra = case.codes.copy(), packed.is_vertebra_code(case.codes)
    if box := compute_bounding_box(is_vertebra, np.ceil(sum(thickness_mm) / case.spacing_mm)):
        rings = redundant_labels(is_vertebra[box], case.spacing_mm, thickness_mm)
        for ring, code in ((OUTER_RING, packed.OUTER_RING), (INNER_RING, packed.INNER_RING)):
            codes[box][(rings == ring) & (codes[box] == 0)] = code
    return replace(case, codes=codes)


def make_painted_cases(data_directory: Path, spec: ModelSpec, seed: int) -> list[Case]:
    """Return MRI-like copies of the finer CT cases. Those that show the neck are sampled more often."""

    def paint_case(case: PackedCase) -> list[Case]:
        is_vertebra = packed.is_vertebra_code(case.codes)
        if case.spacing_mm.max() > _MAX_PAINTED_SPACING_MM or not is_vertebra.any():
            return []
        box = compute_bounding_box(is_vertebra, np.array([10, 1000, 55]))
        codes = add_discs_and_canal(case.codes[box], case.spacing_mm)
        hounsfield = case.scan.voxels[box]
        weight = case.weight * (2.5 if (case.codes == T1_LEVEL - 4).any() else 1)
        rng, legend = np.random.default_rng([seed, codes.size]), build_legend(spec, case.has_levels)
        painted = []
        for contrast, frequency in ((T1, 0.8), (T2, 0.6), (T2, 0.6), (FAT_SUPPRESSED, 0.3)):
            scan = Volume(paint_mri(hounsfield, codes, case.spacing_mm, contrast, rng), case.affine)
            prepared = prepare_case([scan], scan.with_voxels(codes), legend, spec)
            painted.append(replace(prepared, weight=weight * frequency))
        return painted

    # VerSe's share-alike licence would extend to the MRI models.
    cases = [case for case in read_training_cases(data_directory, "ct") if not case.name.startswith("verse")]
    groups = map_in_parallel(paint_case, cases)
    return [case for group in groups for case in group]


def make_inverted_cases(cases: list[Case], spec: ModelSpec) -> list[Case]:
    """Return copies of `cases` as a wrong header would show them, labelled as `INVERTED_CLASS`."""
    inverted = []
    for case in cases:
        allowed = np.zeros_like(case.legend.allowed_classes)
        allowed[:, 0] = case.legend.allowed_classes[:, 0]
        allowed[:, spec.classes.index(INVERTED_CLASS)] = case.legend.allowed_classes[:, 1:].any(1)
        allowed[case.legend.allowed_classes.all(1)] = True
        legend = replace(case.legend, allowed_classes=allowed)
        for flipped_axes, order, frequency in (
            ((1,), (0, 1, 2), 3.0),  # The flip from head to foot is the hardest to learn.
            ((2,), (0, 1, 2), 1.0),
            ((1, 2), (0, 1, 2), 0.4),
            ((1,), (0, 2, 1), 0.2),
        ):
            points = np.where(
                np.isin(range(3), flipped_axes), case.codes.shape - case.focus_points - 1, case.focus_points
            )
            inverted.append(
                replace(
                    case,
                    image=np.flip(case.image, flipped_axes).transpose(*order, 3).copy(),
                    codes=np.flip(case.codes, flipped_axes).transpose(order).copy(),
                    spacing_mm=case.spacing_mm[list(order)],
                    legend=legend,
                    focus_points=points[:, order],
                    weight=case.weight * frequency,
                )
            )
    return inverted
