"""Train and score disc-grader on SPIDER's Pfirrmann grades, with the masks of the released ivd-mri.

python recipes/disc_grader.py train --work runs/grader   # writes runs/grader/disc-grader
python recipes/disc_grader.py test --work runs/grader    # for a release candidate only

`train` uses the training and validation patients. `test` scores the released grader through
`segment_anatomy`, and adds the scores to its card.
"""

import csv
import re
import time
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import numpy as np
from scipy.stats import mannwhitneyu

import spinezoo
from common import create_parser
from references import Reference, iter_references, read_packed_reference
from release import update_card
from spinezoo.analysis.anatomy_measurements import measure_anatomy
from spinezoo.analysis.grading import select_grade_index
from spinezoo.core.levels import DISC_OFFSET, L5
from spinezoo.imaging.volume import Array, Volume
from spinezoo.models.backend import keras
from spinezoo.models.grader import DiscGrader
from spinezoo.models.spec import ModelSpec
from spinezoo.weights.directory import write_model_directory
from spinezoo.weights.manifest import get_released_metadata
from spinezoo.weights.metadata import Score

NAME, SEED = "disc-grader", 0
GRADES = ("I", "II", "III", "IV", "V")
GRADE_COLUMN = "Pfirrman grade"
# Findings that are scored by cross-validation only. Each needs an AUC of 0.85 for a release.
FINDING_COLUMNS = ("Disc herniation", "Modic")
FOLD_COUNT, HIDDEN_WIDTH, STEP_COUNT, LEARNING_RATE, L2_FACTOR = 5, 32, 250, 0.02, 0.01
# The standard deviation of the noise in the second copy of each training scan, relative to the fluid.
NOISE_FRACTION = 0.03

type Gradings = dict[tuple[int, int], dict[str, str]]


class Sample(NamedTuple):
    """One disc in one scan. Only discs of unmodified routine T2 scans are scored."""

    patient: int
    features: Array
    grading: dict[str, str]
    is_scored: bool


def read_gradings(data_directory: Path) -> Gradings:
    """Return the radiologist's row for each patient and anatomy label value."""
    with (data_directory / "mri/spider_gradings.csv").open(newline="") as file:
        rows = list(csv.DictReader(file))
    return {(int(row["Patient"]), DISC_OFFSET + L5 + 1 - int(row["IVD label"])): row for row in rows}


def parse_patient(reference: Reference) -> int:
    return int(re.findall(r"\d+", reference.name)[0])


def find_grading(reference: Reference, mask: Array, gradings: Gradings) -> dict[str, str] | None:
    """Return the row of the reference disc that the predicted `mask` overlaps most."""
    overlap = reference.labels[mask]
    overlap = overlap[overlap > DISC_OFFSET]
    return (
        gradings.get((parse_patient(reference), int(np.bincount(overlap).argmax()))) if overlap.size else None
    )


def predict_labels(reference: Reference, cache_directory: Path) -> Array:
    path = cache_directory / f"{reference.name}.npz"
    if not path.exists():
        cache_directory.mkdir(exist_ok=True)
        np.savez_compressed(
            path, labels=spinezoo.segment_anatomy(reference.scan, modality="MR", check=False).labels
        )
    with np.load(path) as arrays:
        return arrays["labels"]


def record_features(labels: Array, scan: Volume) -> tuple[dict[int, Array], float | None]:
    """Return the grader's input for each disc that is graded, and the fluid signal."""
    features = []

    def append_features(vector: Array, /) -> Array:
        features.append(vector)
        return np.ones(1)

    measured = measure_anatomy(scan.with_voxels(labels), scan, grader=append_features)
    graded = [disc.label for disc in measured.discs if disc.pfirrmann_grade]
    return dict(zip(graded, features, strict=True)), measured.fluid_signal


def iter_samples(data_directory: Path, work_directory: Path) -> Iterator[Sample]:
    gradings, random = read_gradings(data_directory), np.random.default_rng(SEED)
    for split in ("train", "validation"):
        for path in sorted(data_directory.glob(f"packed/mri/{split}/spider-*.npz")):
            if path.stem.endswith("_t1"):
                continue
            reference = read_packed_reference(path)
            labels, scan = predict_labels(reference, work_directory / "masks"), reference.scan
            clean, fluid = record_features(labels, scan)
            if not clean:
                continue
            noise = random.standard_normal(scan.shape, np.float32) * NOISE_FRACTION * fluid
            noisy, _ = record_features(labels, scan.with_voxels(np.abs(scan.voxels + noise)))
            for label, features in clean.items():
                if grading := find_grading(reference, labels == label, gradings):
                    patient = parse_patient(reference)
                    yield Sample(patient, features, grading, path.stem.endswith("_t2"))
                    if label in noisy:
                        yield Sample(patient, noisy[label], grading, False)


def train_model(features: Array, targets: Array, classes: tuple[str, ...]) -> DiscGrader:
    spec = ModelSpec(
        architecture="disc_grader",
        classes=classes,
        foreground=(),
        structure="disc",
        modality="MR",
        widths=(HIDDEN_WIDTH,),
        in_channels=features.shape[1],
    )
    model = DiscGrader(spec, seed=SEED)
    model.get_layer("standardization").adapt(features)
    for name in ("hidden", "classifier"):
        model.get_layer(name).kernel.regularizer = keras.regularizers.L2(L2_FACTOR)
    schedule = keras.optimizers.schedules.CosineDecay(LEARNING_RATE, STEP_COUNT)
    model.compile(keras.optimizers.Adam(schedule), "sparse_categorical_crossentropy", jit_compile=False)
    for _ in range(STEP_COUNT):
        model.train_on_batch(features, targets)
    return model


def predict_out_of_fold(features: Array, targets: Array, patients: Array, classes: tuple[str, ...]) -> Array:
    """Return the probabilities of each sample from a model that was not trained on its patient."""
    unique, indices = np.unique(patients, return_inverse=True)
    folds = (np.random.default_rng(SEED).permutation(len(unique)) % FOLD_COUNT)[indices]
    probabilities = np.empty((len(targets), len(classes)))
    for fold in range(FOLD_COUNT):
        model = train_model(features[folds != fold], targets[folds != fold], classes)
        probabilities[folds == fold] = model.predict_on_batch(features[folds == fold])
    return probabilities


def compute_quadratic_kappa(first: Array, second: Array) -> float:
    return float(1 - np.mean((first - second) ** 2) / np.mean(np.subtract.outer(first, second) ** 2))


def compute_auc(scores: Array, is_positive: Array) -> float:
    positive, negative = scores[is_positive], scores[~is_positive]
    return float(mannwhitneyu(positive, negative).statistic / positive.size / negative.size)


def score_grades(
    set_name: str, predicted: Array, expected: Array, patients: Array, **other: float
) -> list[Score]:
    values = {
        "quadratic kappa": compute_quadratic_kappa(predicted, expected),
        "accuracy": np.mean(predicted == expected),
        "accuracy within one grade": np.mean(np.abs(predicted - expected) <= 1),
        "discs graded": len(predicted),
        **other,
    }
    scores = [
        Score(test_set=set_name, metric=metric, value=round(float(value), 3), patients=len(set(patients)))
        for metric, value in values.items()
    ]
    for score in scores:
        print(f"{set_name} ({score.patients} patients): {score.metric} {score.value:g}", flush=True)
    return scores


def run_training(data_directory: Path, work_directory: Path) -> None:
    start, samples = time.process_time(), list(iter_samples(data_directory, work_directory))
    patients, features, gradings, is_scored = map(np.array, zip(*samples, strict=True))
    features = features.astype(np.float32)
    grades = np.array([int(grading[GRADE_COLUMN]) - 1 for grading in gradings])
    probabilities = predict_out_of_fold(features, grades, patients, GRADES)[is_scored]
    predicted = select_grade_index(probabilities)
    scores = score_grades(
        f"SPIDER, {FOLD_COUNT}-fold cross-validation",
        predicted,
        grades[is_scored],
        patients[is_scored],
        **{"mean probability of the grade": np.choose(predicted, probabilities.T).mean()},
    )
    for column in FINDING_COLUMNS:
        is_positive = np.array([grading[column] != "0" for grading in gradings])
        probabilities = predict_out_of_fold(
            features, is_positive.astype(int), patients, ("absent", "present")
        )
        levels = np.array([int(grading["IVD label"]) for grading in gradings])
        network_auc, level_auc = (
            compute_auc(s[is_scored], is_positive[is_scored]) for s in (probabilities[:, 1], -levels)
        )
        print(f"{column}: AUC {network_auc:.3f}; from the level alone {level_auc:.3f}", flush=True)
    model = train_model(features, grades, GRADES)
    write_model_directory(
        work_directory / NAME,
        model.spec,
        model.save_weights,
        summary="Predicts the Pfirrmann grade of a lumbar disc that is segmented in sagittal T2 MRI.",
        licence="CC BY 4.0",
        training_data=[
            {
                "name": f"SPIDER: T2 and T2 SPACE scans of {len(set(patients))} patients",
                "credit": "van der Graaf et al., Sci Data 11:264 (2024), doi:10.5281/zenodo.10159290",
                "licence": "CC BY 4.0",
                "labelled_by": "Grades by SPIDER's radiologist; the masks are model-labelled",
            }
        ],
        training={
            "command": "python recipes/disc_grader.py train --work runs/grader",
            "seed": SEED,
            "minutes": round((time.process_time() - start) / 60, 1),
            "hardware": "One CPU core",
        },
        scores=scores,
        known_failures=[
            "It learnt one radiologist's grades of patients with low back pain, from one data set.",
            "It was not trained on fat-suppressed T2, on children or on discs above T9-T10.",
            "An implant or a fused disc still gets a grade if the disc is segmented.",
        ],
    )


def run_test(data_directory: Path, split: str = "test") -> list[Score]:
    gradings, rows, expected_count = read_gradings(data_directory), [], 0
    for set_name in ("routine MRI", "sparse MRI"):
        for reference in iter_references(data_directory, set_name, split):
            if not reference.name.endswith("_t2"):
                continue
            patient, anatomy = parse_patient(reference), spinezoo.segment_anatomy(reference.scan)
            expected_count += sum((patient, int(label)) in gradings for label in np.unique(reference.labels))
            for disc in anatomy.measurements().discs:
                grading = find_grading(reference, anatomy.labels == disc.label, gradings)
                if grading and disc.pfirrmann_grade:
                    rows.append((disc.pfirrmann_grade, int(grading[GRADE_COLUMN]), patient))
    return score_grades(f"SPIDER {split}", *np.transpose(rows), **{"discs in the reference": expected_count})


def main() -> None:
    parser = create_parser(__doc__)
    parser.add_argument("command", choices=("train", "test"))
    args = parser.parse_args()
    if args.command == "train":
        run_training(args.data, args.work)
    else:
        scores = run_test(args.data)
        kept = [score for score in get_released_metadata(NAME).scores if score.test_set != scores[0].test_set]
        update_card(NAME, scores=[*kept, *scores])


if __name__ == "__main__":
    main()
