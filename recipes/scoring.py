"""Score models through the public functions, on the ground truth's own grid.

Choose by the validation split. Run the test split for a release candidate only: it writes the scores
of a released model to the manifest, and nothing may be tuned on what it prints.
"""

import argparse
import itertools
from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from scipy import ndimage

import spinezoo
from hfvalid import read_slices
from references import FEMUR, Reference, iter_references
from release import update_card
from spinezoo.core.levels import CANAL
from spinezoo.core.segments import ANATOMY_STRUCTURES, get_level_name
from spinezoo.core.structures import STRUCTURES
from spinezoo.evaluation.metrics import compute_dice, match_instances
from spinezoo.imaging.resampling import FRONT_BACK_AXIS, HEAD_FOOT_AXIS
from spinezoo.imaging.volume import Array, Volume
from spinezoo.weights.metadata import Score

MIN_REFERENCE_MM3 = 500
CUT_LENGTH_MM, CUT_STEP_MM = 150, 75
# Crops of the hip that are in no training set.
HELD_OUT_HIPS = ("012", "031", "044")


@dataclass(frozen=True)
class InstanceScore:
    """One structure in one scan.

    Attributes:
        dices: For each reference instance, the Dice of the predicted instance that overlaps it most.
        pooled_dice: The Dice of all instances as one mask.
        names: How many of the reference instances are named "right", "wrong" or "withheld".
        detections: How many instances are "missed" and "false".
    """

    patient: str
    dices: dict[int, float]
    pooled_dice: float
    names: Counter[str]
    detections: Counter[str]


def select_labels(labels: Array, structure: str) -> Array:
    """Return the anatomy label map `labels` with only `structure`."""
    table = [label if ANATOMY_STRUCTURES.get(label) == structure else 0 for label in range(256)]
    return np.array(table, np.uint8)[labels]


def score_instances(
    result: spinezoo.Segmentation | None, reference: Reference, structure: str
) -> InstanceScore:
    truth = select_labels(reference.labels, structure)
    predicted = np.zeros_like(truth) if result is None else result.labels * reference.is_labelled
    if reference.ignores_discs_above:
        top = np.flatnonzero(truth.any((0, 2)))[0]
        for label, box in enumerate(ndimage.find_objects(predicted), 1):
            if box and box[HEAD_FOOT_AXIS].stop <= top:
                predicted[predicted == label] = 0
    is_used = (truth > 0) | (predicted > 0)
    overlap = np.bincount(truth[is_used].astype(int) * 256 + predicted[is_used], minlength=256**2).reshape(
        256, -1
    )
    true_sizes, predicted_sizes = overlap.sum(1), overlap.sum(0)
    present = set(np.flatnonzero(true_sizes).tolist()) - {0}
    dices, names = {}, Counter[str]()
    for label in sorted(present):
        if true_sizes[label] * reference.scan.voxel_mm3 < MIN_REFERENCE_MM3:
            continue
        match = 1 + int(overlap[label, 1:].argmax())
        dices[label] = float(2 * overlap[label, match] / (true_sizes[label] + predicted_sizes[match]))
        if expected := get_level_name(label, present):
            level = result.levels[match - 1] if result and overlap[label, match] else None
            names["withheld" if level is None else "right" if level == expected else "wrong"] += 1
    matching = match_instances(predicted, reference.scan.with_voxels(truth))
    # An instance counts as false only if it lies mostly in the region that is labelled completely.
    scored_sizes = np.bincount(predicted[is_used & reference.is_complete], minlength=256)
    whole_sizes = np.bincount(result.labels[result.labels > 0], minlength=256) if result else scored_sizes
    is_sparse = reference.is_labelled.any((1, 2)).sum() == 1
    false_count = sum(is_sparse or scored_sizes[label] > whole_sizes[label] / 2 for label in matching.false)
    return InstanceScore(
        reference.patient,
        dices,
        compute_dice((predicted > 0) & reference.is_complete, (truth > 0) & reference.is_complete),
        names,
        Counter(missed=len(matching.missed), false=int(false_count)),
    )


def print_score(name: str, structure: str, score: InstanceScore, flags: Iterable[spinezoo.Flag]) -> None:
    dices = list(score.dices.values()) or [np.nan]
    print(
        f"{name} {structure}: Dice {np.mean(dices):.3f}",
        f"lowest {min(dices):.2f}, as one mask {score.pooled_dice:.3f}",
        *(f"{key} {count}" for key, count in (score.names + score.detections).items()),
        *(flag.code for flag in flags),
        sep=", ",
        flush=True,
    )


def make_scores(set_name: str, patients: Iterable[str], values: dict[str, float]) -> list[Score]:
    count = len(set(patients))
    return [
        Score(test_set=set_name, metric=metric, value=round(float(value), 3), patients=count)
        for metric, value in values.items()
    ]


def summarize_instances(set_name: str, structure: str, scores: list[InstanceScore]) -> list[Score]:
    if not scores:
        return []
    noun, detections = STRUCTURES[structure].noun, sum((score.detections for score in scores), Counter[str]())
    values = {
        f"{noun} Dice by instance": np.mean([np.mean(list(s.dices.values())) for s in scores if s.dices]),
        f"{noun} Dice as one mask": np.mean([score.pooled_dice for score in scores]),
        **{f"{STRUCTURES[structure].plural} {key}": detections[key] for key in ("missed", "false")},
    }
    return make_scores(set_name, (score.patient for score in scores), values)


def summarize_names(set_name: str, scores: list[InstanceScore]) -> list[Score]:
    names = sum((score.names for score in scores), Counter[str]())
    values = {
        f"names {key} (%)": round(100 * names[key] / names.total(), 1) for key in ("right", "wrong") if names
    }
    return make_scores(set_name, (score.patient for score in scores), values)


def iter_cuts(reference: Reference) -> Iterator[Reference]:
    """Yield the scan cut to `CUT_LENGTH_MM` at every `CUT_STEP_MM`; all of it if it is shorter."""
    row_mm, row_count = reference.scan.spacing[HEAD_FOOT_AXIS], reference.scan.shape[HEAD_FOOT_AXIS]
    for start_mm in np.arange(0, max(row_count * row_mm - CUT_LENGTH_MM, 0) + 1, CUT_STEP_MM):
        yield reference.crop_rows(round(start_mm / row_mm), round((start_mm + CUT_LENGTH_MM) / row_mm))


def flip_header(scan: Volume, axis: int) -> Volume:
    """Return the voxels of `scan` with an affine that reverses the direction of `axis`."""
    affine = scan.affine.copy()
    affine[:3, axis] *= -1
    return Volume(scan.voxels, affine)


def score_flips(set_name: str, references: list[Reference], weights: str) -> list[Score]:
    is_detected = []
    for reference, axis in itertools.product(references, (FRONT_BACK_AXIS, HEAD_FOOT_AXIS)):
        codes = [flag.code for flag in spinezoo.segment(flip_header(reference.scan, axis), weights).flags]
        is_detected.append(any("orientation" in code for code in codes))
        if not is_detected[-1]:
            print(f"{reference.name}: the flip of axis {axis} is not detected; flags {codes}")
    values = {"flagged for orientation (%)": round(100 * np.mean(is_detected), 1)}
    return make_scores(
        f"{set_name}, flipped headers", (reference.patient for reference in references), values
    )


def score_mri(data_directory: Path, split: str, weights: str) -> Iterator[Score]:
    named, whole_scans = [], []
    for set_name in ("routine MRI", "sparse MRI", "spider-slabs", "ribeirao", "spider-slices"):
        scores: dict[str, list[InstanceScore]] = {"disc": [], "vertebra": []}
        canal_dices = []
        for reference in iter_references(data_directory, set_name, split):
            anatomy = spinezoo.segment_anatomy(reference.scan, weights)
            results = {"disc": anatomy.discs}
            if set_name == "routine MRI":
                results["vertebra"] = anatomy.vertebrae
                canal = (anatomy.labels == CANAL) & reference.is_labelled
                canal_dices.append(compute_dice(canal, reference.labels == CANAL))
            for structure, result in results.items():
                scores[structure].append(score_instances(result, reference, structure))
                print_score(reference.name, structure, scores[structure][-1], anatomy.flags)
            if set_name in ("routine MRI", "sparse MRI"):
                named += [scores[structure][-1] for structure in results]
                whole_scans.append(reference)
        for structure, structure_scores in scores.items():
            yield from summarize_instances(set_name, structure, structure_scores)
        if canal_dices:
            yield from make_scores(
                set_name, (s.patient for s in scores["disc"]), {"canal Dice": np.mean(canal_dices)}
            )
    yield from summarize_names("routine and sparse MRI", named)
    yield from score_flips("routine and sparse MRI", whole_scans, weights)


def score_vertebrae(references: Iterable[Reference], weights: str) -> list[InstanceScore]:
    scores = []
    for reference in references:
        result = spinezoo.segment_spine(reference.scan, weights)
        scores.append(score_instances(result, reference, "vertebra"))
        print_score(reference.name, "vertebra", scores[-1], result.flags)
    return scores


def score_ct(data_directory: Path, split: str, weights: str) -> Iterator[Score]:
    references = list(iter_references(data_directory, "CT", split))
    scores = score_vertebrae(references, weights)
    yield from summarize_instances("CT", "vertebra", scores)
    yield from summarize_names("CT", scores)
    cuts = (cut for reference in references for cut in iter_cuts(reference))
    yield from summarize_names(f"CT cut to {CUT_LENGTH_MM} mm", score_vertebrae(cuts, weights))
    yield from score_flips("CT", references, weights)
    hips = [
        spinezoo.segment_spine(data_directory / f"ct/hips/unlabelled/STS_{case}_image.nii.gz", weights)
        for case in HELD_OUT_HIPS
    ]
    is_empty = [not hip.mask.any() and "nothing_found" in [flag.code for flag in hip.flags] for hip in hips]
    yield from make_scores(
        "hips", HELD_OUT_HIPS, {"empty and flagged (%)": round(100 * np.mean(is_empty), 1)}
    )


def score_patch_model(data_directory: Path, split: str, weights: str) -> Iterator[Score]:
    set_name = "verse and totalsegmentator" if split == "test" else "CT"
    scores = score_vertebrae(iter_references(data_directory, set_name, split), weights)
    values = {"vertebra Dice as one mask": np.mean([score.pooled_dice for score in scores])}
    yield from make_scores(set_name, (score.patient for score in scores), values)


def score_femur(data_directory: Path, split: str, weights: str) -> Iterator[Score]:
    set_name = "hip MRI" if split == "test" else "CT"
    dices: dict[str, dict[str, float]] = {set_name: {}, "hfvalid": {}, "hfvalid, hip end": {}}
    for reference in iter_references(data_directory, set_name, split):
        if (truth := reference.labels == FEMUR).any():
            dices[set_name][reference.patient] = compute_dice(
                spinezoo.segment(reference.scan, weights).mask, truth
            )
    for path in sorted(data_directory.glob(f"femur/hfvalid/{split}/*.npz")):
        slices = read_slices(path)
        predicted = np.stack([spinezoo.segment(item.scan, weights).mask for item in slices])
        truth, at_hip = np.stack([item.mask for item in slices]), [item.is_at_hip for item in slices]
        dices["hfvalid"][path.stem] = compute_dice(predicted, truth)
        dices["hfvalid, hip end"][path.stem] = compute_dice(predicted[at_hip], truth[at_hip])
    for name, by_patient in dices.items():
        if by_patient:
            yield from make_scores(name, by_patient, {"Dice": np.mean(list(by_patient.values()))})


SCORERS = {
    "ivd-mri": score_mri,
    "spine-ct": score_ct,
    "spine-ct-patch": score_patch_model,
    "femur": score_femur,
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("split", choices=("validation", "test"))
    parser.add_argument("names", nargs="+", choices=SCORERS, help="released models")
    parser.add_argument("--data", type=Path, default=Path("../shared/data"))
    parser.add_argument(
        "--weights",
        type=Path,
        help="score the directories WEIGHTS/NAME, with the released locators, and write nothing",
    )
    args = parser.parse_args()
    for name in args.names:
        weights = str(args.weights.resolve() / name) if args.weights else name
        scores = list(SCORERS[name](args.data, args.split, weights))
        if args.split == "test" and not args.weights:
            update_card(name, scores=scores)
        for score in scores:
            print(f"{name}: {score.test_set}: {score.metric} {score.value:g}")


if __name__ == "__main__":
    main()
