"""The training cases of `femur`: CT, MRI painted from it, one labelled MRI and pseudo-labelled T1 hips."""

from dataclasses import replace
from pathlib import Path

import numpy as np
from scipy import ndimage

import packed
import spinezoo
from common import map_in_parallel
from hfvalid import read_slices
from packed import PackedCase, read_packed_case
from painting import FAT_SUPPRESSED, T1, T1_LIMB, T2, paint_mri
from spine_data import read_training_cases
from spinezoo.imaging.volume import Array, Volume, compute_bounding_box
from spinezoo.models.spec import ModelSpec
from spinezoo.training.cases import Case, Legend, prepare_case

# The first patients of HFValid's training split, and these hips, are left out for validation.
VALIDATION_PATIENT_COUNT = 8
VALIDATION_HIPS = ("012", "031", "044")
# The trunk teaches that vertebrae and organs are not femur.
_CONTEXT_MM = np.array([150, 400, 150])


def make_femur_case(scan: Volume, codes: Array, spec: ModelSpec, weight: float = 1.0) -> Case:
    legend = Legend.create(2)
    legend.define(np.arange(packed.NOT_DISC), [0])
    legend.define(packed.FEMUR, [1], is_focus=True)
    return replace(prepare_case([scan], scan.with_voxels(codes), legend, spec), weight=weight)


def make_ct_and_painted_cases(
    data_directory: Path, spec: ModelSpec, seed: int
) -> tuple[list[Case], list[Case]]:
    """Return the packed CT overviews that show a femur, and four MRI contrasts of each."""

    def make_contrasts(case: PackedCase) -> list[Case]:
        is_femur = case.codes == packed.FEMUR
        volume_ml = is_femur.sum() * case.spacing_mm.prod() / 1000
        if volume_ml < 30 or not case.name.endswith("-3mm"):
            return []
        box = compute_bounding_box(is_femur, np.ceil(_CONTEXT_MM / case.spacing_mm))
        ct, codes = case.scan.cropped(box), case.codes[box]
        rng = np.random.default_rng([seed, codes.size])
        contrasts = (T1_LIMB, T1_LIMB, T1, (T2, FAT_SUPPRESSED)[rng.integers(2)])
        images = [ct.voxels, *(paint_mri(ct.voxels, codes, case.spacing_mm, c, rng) for c in contrasts)]
        return [make_femur_case(ct.with_voxels(image), codes, spec, volume_ml**0.5) for image in images]

    groups = [g for g in map_in_parallel(make_contrasts, read_training_cases(data_directory, "ct")) if g]
    return [group[0] for group in groups], [case for group in groups for case in group[1:]]


def make_slice_cases(data_directory: Path, spec: ModelSpec) -> list[Case]:
    paths = sorted(data_directory.glob("femur/hfvalid/train/*.npz"))[VALIDATION_PATIENT_COUNT:]
    cases = [
        make_femur_case(scan, np.uint8(mask) * packed.FEMUR, spec, 2 if is_at_hip or not mask.any() else 1)
        for path in paths
        for scan, mask, is_at_hip in read_slices(path)
    ]
    # A thick slice labels many planes of a patch, so that its loss is not outweighed by the volumes'.
    return [replace(case, spacing_mm=case.spacing_mm * (1, 12, 1)) for case in cases]


def read_unlabelled_hips(data_directory: Path) -> list[PackedCase]:
    paths = sorted(data_directory.glob("packed/femur-mri/unlabelled/*.npz"))
    return [read_packed_case(path) for path in paths if not path.stem.endswith(VALIDATION_HIPS)]


def make_mri_cases(data_directory: Path, spec: ModelSpec, pseudo_label_directory: str | None) -> list[Case]:
    labelled = map(read_packed_case, data_directory.glob("packed/femur-mri/train/*.npz"))
    cases = [make_femur_case(case.scan, case.codes, spec, 10) for case in labelled]
    for case in read_unlabelled_hips(data_directory) if pseudo_label_directory else ():
        with np.load(Path(pseudo_label_directory, f"{case.name}.npz")) as stored:
            cases.append(make_femur_case(case.scan, stored["codes"], spec))
    return cases


def predict_femur_codes(case: PackedCase, weights: str) -> Array:
    """Label the largest confident component as femur. What may continue it stays unlabelled."""
    probability = spinezoo.segment(case.scan, weights, check=False, probability=True).probability
    components, _ = ndimage.label(probability > 0.7)
    is_femur = components == np.bincount(components[components > 0], minlength=2).argmax()
    is_femur &= components > 0
    distance_mm = ndimage.distance_transform_edt(~is_femur, case.spacing_mm)
    is_open = ((probability > 0.02) & (distance_mm < 40)) | (distance_mm < 4)
    return np.uint8(np.select([is_femur, is_open], [packed.FEMUR, packed.IGNORE], 0))
